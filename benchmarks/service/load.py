"""An HTTP client that costs far less than the server that it measures. Any answer but a 200 is an error."""

import select
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import httptools

CONNECTIONS = 16
_PATIENCE_SECONDS = 60


class Line:
    """A connection that is kept alive."""

    def __init__(self, url: str) -> None:
        address = urlsplit(url)
        self.socket = socket.create_connection((address.hostname, address.port), _PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._parser = httptools.HttpResponseParser(self)
        self._ending = f" HTTP/1.1\r\nHost: {address.netloc}\r\n\r\n"

    def send(self, path: str) -> None:
        self._path, self._complete = path, False
        self.socket.sendall(f"GET {path}{self._ending}".encode())

    def receive(self) -> bool:
        """Whether the answer is now complete."""
        if not (data := self.socket.recv(65536)):
            raise ConnectionError(f"no answer to {self._path}")
        self._parser.feed_data(data)
        if self._complete and (status := self._parser.get_status_code()) != 200:
            raise RuntimeError(f"{status} for {self._path}: {data[-300:]!r}")
        return self._complete

    def get(self, path: str) -> float:
        """The seconds that it took."""
        started = time.perf_counter()
        self.send(path)
        while not self.receive():
            pass
        return time.perf_counter() - started

    def on_message_complete(self) -> None:
        self._complete = True

    def close(self) -> None:
        self.socket.close()


def flood(url: str, paths: Iterator[str], seconds: float) -> int:
    """Keep every connection busy for this long, and count the answers."""
    with ExitStack() as stack:
        poll, lines = stack.enter_context(select.epoll()), {}
        for _ in range(CONNECTIONS):
            line = stack.enter_context(closing(Line(url)))
            lines[line.socket.fileno()] = line
            poll.register(line.socket, select.EPOLLIN)
            line.send(next(paths))
        answers, deadline = 0, time.perf_counter() + seconds
        while (left := deadline - time.perf_counter()) > 0:
            for descriptor, _ in poll.poll(left):
                if lines[descriptor].receive():
                    answers += 1
                    lines[descriptor].send(next(paths))
        return answers
