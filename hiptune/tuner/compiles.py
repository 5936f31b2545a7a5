"""Gives one search's entries their binaries. A source that several of them need is compiled once."""

from concurrent.futures import Future

from hiptune.devices.base import CompileError
from hiptune.devices.compile_pool import CompilePool
from hiptune.tuner.entry import Entry
from hiptune.tuner.sandbox import Failure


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

    def make_whole(self, entry: Entry) -> None:
        """Replace an entry's pieces with the binary of its whole source, which has yet to be verified."""
        entry.binary, entry.pieces = binary_of(self.start(entry.candidate.program.source)), ()


def binary_of(compiled: Future[bytes]) -> bytes:
    try:
        return compiled.result()
    except CompileError as error:
        raise Failure("compile_error", str(error)) from None
