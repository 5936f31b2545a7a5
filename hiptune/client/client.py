"""`Client`, the package's public face."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from hiptune.client.connection import Connection
from hiptune.client.kernel import Kernel
from hiptune.client.loading import load_best
from hiptune.model.job import TuneRequest
from hiptune.model.miss import Fallback
from hiptune.model.ops import parse_problem
from hiptune.model.problem import Problem
from hiptune.model.queries import parse_problems
from hiptune.model.result import Result
from hiptune.model.task import SamplerName

DEFAULT_URL = "http://127.0.0.1:8000"


class Client:
    """Talks to a hiptune service. `url` and `token` default to `HIPTUNE_URL` and `HIPTUNE_TOKEN`.

    A problem is a mapping of its fields, or the `problem` of a result. Failures raise `HiptuneError`.
    """

    def __init__(self, url: str | None = None, *, token: str | None = None) -> None:
        url = url or os.environ.get("HIPTUNE_URL") or DEFAULT_URL
        self._connection = Connection(url, token or os.environ.get("HIPTUNE_TOKEN"))

    def tune(
        self,
        problem: Mapping[str, Any] | Problem,
        *,
        budget: Mapping[str, float] | None = None,
        device: str | None = None,
        templates: Sequence[str] | None = None,
        seed: int | None = None,
        sampler: SamplerName | None = None,
        force: bool = False,
        compare: bool = False,
    ) -> Result:
        """The stored result or, with none or with `force`, that of a search, however long it takes.

        `budget` has `trials`, `seconds` or both. With `compare`, the worker also times the vendor's library, and
        `timing.vendor_us` has its time. An interrupt leaves the job running on the service.
        """
        settings = {
            "budget": budget,
            "device": device,
            "templates": templates,
            "seed": seed,
            "sampler": sampler,
            "force": force,
            "compare": compare,
        }
        fields = problem if isinstance(problem, Mapping) else parse_problem(problem).model_dump()
        given = {name: value for name, value in settings.items() if value is not None and value is not False}
        return self._connection.tune(TuneRequest.parse({**fields, **given}))

    def best(
        self,
        problem: Mapping[str, Any] | Problem,
        *,
        device: str | None = None,
        fallback: Fallback | None = None,
        tune: bool = False,
    ) -> Result | None:
        """The stored best, or None if the problem has not been tuned.

        With `fallback="nearest"`, a miss gives an unverified plan from the nearest tuned problem, or else the
        default. With `tune`, a miss also queues a search, for which this does not wait.
        """
        return self._connection.best(parse_problem(problem), device, fallback, tune)

    def best_many(
        self, problems: Iterable[Mapping[str, Any] | Problem], *, device: str | None = None
    ) -> list[Result | None]:
        """The stored best for each problem, or None for one that has not been tuned, in one request for each 1,000."""
        return self._connection.best_many(parse_problems(problems), device)

    def kernel(
        self,
        problem: Mapping[str, Any] | Problem,
        *,
        fallback: Fallback | None = None,
        backend: str = "auto",
        ordinal: int | None = None,
    ) -> Kernel:
        """The stored best for this machine's device, loaded and ready to call.

        With `fallback="nearest"`, a miss gives the plan that `best` would, compiled and verified on this machine.
        `auto` takes this machine's GPU if the service knows its model, and otherwise its CPU. `ordinal` picks
        among several GPUs; it defaults to PyTorch's current one.
        """
        return load_best(self._connection, parse_problem(problem), backend, ordinal, fallback)

    def close(self) -> None:
        """Close the connections. Loaded kernels go on working."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
