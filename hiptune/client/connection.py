"""The service's HTTP routes as typed calls."""

import logging
import re
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, TypeVar

import httpx
from pydantic import TypeAdapter, ValidationError

from hiptune.model.device import DeviceId
from hiptune.model.errors import HiptuneError, from_validation, invalid
from hiptune.model.job import Job, TuneRequest
from hiptune.model.miss import Fallback, Miss
from hiptune.model.page import Page, all_items
from hiptune.model.problem import Problem, brief_fields
from hiptune.model.queries import MAX_LOOKUPS, NEWEST_FORMAT, JobQuery, Listing, MissQuery, ResultQuery
from hiptune.model.result import Result
from hiptune.model.task import Artifact

WAIT_SECONDS = 20.0  # short enough for any proxy on the way
PROGRESS_SECONDS = 0.25
OUTAGE_SECONDS = 600.0
RETRY_SECONDS = 1.0
TOKEN_REFUSALS = ("unauthorized", "forbidden")
_OUTAGES = ("unreachable", "storage", "bad_response")  # the last is how a proxy's 502 reads
_SERVE_ADVICE = " `hiptune serve` starts one."
_TOKEN_ADVICE = " Set HIPTUNE_TOKEN to the token that this program is to send."
_MAX_PORT = 65535  # the resolver wraps a larger one round to some other port
_TIMEOUT = httpx.Timeout(WAIT_SECONDS + 40, connect=10)

Answer = TypeVar("Answer")

log = logging.getLogger(__name__)


class Connection:
    """Every failure is a `HiptuneError`. Threads may share one."""

    def __init__(self, url: str, token: str | None) -> None:
        try:
            base = httpx.URL(url)
        except httpx.InvalidURL:
            base = httpx.URL()
        if base.scheme not in ("http", "https") or not base.host or (base.port or 0) > _MAX_PORT:
            shown = re.sub("(?<=//).*@", "", url)  # a broker's or a database's URL, given by mistake, holds a password
            raise invalid("url", f"expected an address like http://127.0.0.1:8000, got {shown!r:.60}")
        if token and not re.fullmatch("[!-~]+", token):
            raise invalid("token", "must be printable ASCII, with no spaces or line ends")
        self._url = base.copy_with(userinfo=b"")  # as errors show it
        self._http = httpx.Client(
            base_url=base,
            headers={"Authorization": f"Bearer {token}"} if token else None,
            timeout=_TIMEOUT,
            trust_env=base.host not in ("127.0.0.1", "::1", "localhost"),  # a proxy has its own loopback
        )

    def tune(self, request: TuneRequest, on_job: Callable[[Job], None] | None = None) -> Result:
        """`on_job` is called at least once, unless a stored result answers."""
        response = self.send("POST", "/tune", params={"wait": 0}, json=request.body)  # the job's id outlasts an outage
        if response.status_code == httpx.codes.OK:
            return read_answer(response, Result)
        job = read_answer(response, Job)
        while not job.finished:
            if on_job:
                on_job(job)
            job = self.job(job.id, PROGRESS_SECONDS if on_job else WAIT_SECONDS)
        return job.outcome()

    def job(self, job_id: str, wait: float) -> Job:
        """A job goes on while its service restarts or has lost its database, so this keeps asking."""
        deadline = None
        while True:
            try:
                response = self.send("GET", f"/jobs/{job_id}", params={"wait": wait})
            except HiptuneError as error:
                if error.code not in _OUTAGES:
                    raise
                cause = error.detail.removesuffix(_SERVE_ADVICE)
                if deadline is None:
                    deadline = time.monotonic() + OUTAGE_SECONDS
                    log.warning("%s Job %s goes on, so this waits for up to %g s.", cause, job_id, OUTAGE_SECONDS)
                if time.monotonic() >= deadline:
                    advice = f"Job {job_id} may still finish; the same request will join it, or get its result."
                    raise HiptuneError(f"{cause} {advice}", error.code) from error
                time.sleep(RETRY_SECONDS)
            else:
                return read_answer(response, Job)

    def best(
        self, problem: Problem, device: str | None, fallback: Fallback | None = None, tune: bool = False
    ) -> Result | None:
        fields = brief_fields(problem)
        query = {name: "x".join(map(str, it)) if isinstance(it, list) else it for name, it in fields.items()}
        query |= _given(device=device or None, fallback=fallback, tune=tune or None)
        try:
            return read_answer(self.send("GET", "/best", params=query), Result)
        except HiptuneError as error:
            if error.code in ("not_tuned", "queue_full") and fallback is None:  # a full queue is met only on a miss
                return None
            raise

    def best_many(self, problems: Sequence[Problem], device: str | None) -> list[Result | None]:
        found: list[Result | None] = []
        for start in range(0, len(problems), MAX_LOOKUPS):
            body = [brief_fields(problem) for problem in problems[start : start + MAX_LOOKUPS]]
            response = self.send("POST", "/best", params=_given(device=device or None), json=body)
            found += read_answer(response, list[Result | None])
        return found

    def misses(self, device: str | None, limit: int) -> list[Miss]:
        return self._list("/misses", MissQuery(device=device, limit=limit), list[Miss])

    def results(self, query: ResultQuery) -> Page[Result]:
        return self._list("/results", query, Page[Result])

    def jobs(self, query: JobQuery) -> Page[Job]:
        return self._list("/jobs", query, Page[Job])

    def stale(self, device: str | None) -> Iterator[Result]:
        """The best results that are stale, or older than a template that serves them."""
        return all_items(lambda cursor: self.results(ResultQuery(best=True, due=True, device=device, cursor=cursor)))

    def source(self, result: Result) -> str:
        source = self.send("GET", f"/results/{result.id}/source").text
        if result.damaged_part(source=source):
            raise HiptuneError(f"The source of result {result.id} does not match its hash.", "bad_response")
        return source

    def binary(self, result: Result) -> bytes:
        binary = self.send("GET", f"/results/{result.id}/binary").content
        if result.damaged_part(binary=binary):
            raise HiptuneError(f"The binary of result {result.id} does not match its hash.", "damaged")
        return binary

    def artifact(self, result: Result) -> Artifact:
        return Artifact(result=result, source=self.source(result), binary=self.binary(result))

    def devices(self) -> list[DeviceId]:
        return read_answer(self.send("GET", "/devices"), list[DeviceId])

    def close(self) -> None:
        self._http.close()

    def send(self, method: str, path: str, **content: Any) -> httpx.Response:
        try:
            response = self._http.request(method, path, **content)
        except httpx.RequestError as error:
            raise self._unreachable(error) from error
        if not response.is_success:
            raise self._refusal(response)
        return response

    def download(self, path: str, media_type: str, **content: Any) -> Iterator[bytes]:
        """An answer of any size, in chunks."""
        try:
            with self._http.stream("GET", path, **content) as response:
                if not response.is_success or not response.headers.get("content-type", "").startswith(media_type):
                    response.read()
                    raise self._refusal(response)
                yield from response.iter_bytes()
        except httpx.RequestError as error:
            raise self._unreachable(error) from error

    def _list(self, path: str, query: Listing, kind: type[Answer]) -> Answer:
        parameters = query.model_dump(mode="json", exclude_defaults=True) | {"format": NEWEST_FORMAT}
        return read_answer(self.send("GET", path, params=parameters), kind)

    def _unreachable(self, error: httpx.RequestError) -> HiptuneError:
        cause = str(error).rstrip(".") or type(error).__name__
        return HiptuneError(f"Cannot reach a service at {self._url}: {cause}.{_SERVE_ADVICE}", "unreachable")

    def _refusal(self, response: httpx.Response) -> HiptuneError:
        try:
            body = response.json()
            advice = _TOKEN_ADVICE if body["code"] in TOKEN_REFUSALS else ""
            return HiptuneError(body["detail"] + advice, body["code"], body["field"])
        except (ValueError, LookupError, TypeError):
            detail = f"{self._url} answered {response.status_code} {response.reason_phrase}, not as hiptune does."
            return HiptuneError(detail, "bad_response")


def _given(**parameters: Any) -> dict[str, Any]:
    return {name: value for name, value in parameters.items() if value is not None}


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def read_answer(response: httpx.Response, kind: type[Answer]) -> Answer:
    try:
        answer: Answer = _adapter(kind).validate_json(response.content)
    except ValidationError as error:  # such as a plan format or an argument kind from a later release
        cause = from_validation(error).detail
        detail = f"This release of hiptune cannot read the answer to {response.url.path}. {cause}"
        raise HiptuneError(detail, "bad_response") from None
    return answer
