"""Gives one search's entries their binaries. A source that several of them need is compiled once.

A trial may run from a program's pieces, which compile sooner. Only the binary of its whole source is served.
"""

from collections.abc import Iterable
from concurrent.futures import Future
from itertools import islice

from hiptune.devices.base import CompileError
from hiptune.devices.compile_pool import CompilePool
from hiptune.model.plan import Program
from hiptune.tuner.entry import Entry
from hiptune.tuner.sandbox import Failure

FINALISTS = 4


class Compiles:
    def __init__(self, pool: CompilePool) -> None:
        self._pool = pool
        self._futures: dict[str, Future[bytes]] = {}

    def start(self, source: str) -> Future[bytes]:
        """A compile that was abandoned or has failed starts again, since its compiler may only have been killed."""
        future = self._futures.get(source)
        if future is None or future.cancelled() or (future.done() and future.exception()):
            future = self._futures[source] = self._pool.submit(source)
        return future

    def for_trial(self, program: Program) -> list[Future[bytes]]:
        """The binary of each launch."""
        return [self.start(piece) for piece in program.pieces] or self.whole(program)

    def whole(self, program: Program) -> list[Future[bytes]]:
        return [self.start(program.source)] * len(program.plan.launches)

    def prepare_finalists(self, leaders: Iterable[Entry]) -> None:
        """Side by side, or a row of winners that fail their last checks would wait for one compile after another."""
        for entry in islice((entry for entry in leaders if not entry.failure), FINALISTS):
            self.whole(entry.candidate.program)


def binaries_of(compiles: Iterable[Future[bytes]]) -> list[bytes]:
    try:
        return [compiled.result() for compiled in compiles]
    except CompileError as error:
        raise Failure("compile_error", str(error)) from None
