"""Serving the application with uvicorn."""

import asyncio
import socket

import uvicorn

from hiptune.model.errors import HiptuneError
from hiptune.service.core import Service
from hiptune.service.http.access import Access
from hiptune.service.http.app import create_app
from hiptune.service.jobs.waiting import WaitingRoom

SHUTDOWN_SECONDS = 5  # for connections that are still sending or receiving
FLUSH_SECONDS = 5.0
MAX_HEAD_BYTES = 64 * 1024


class Server(uvicorn.Server):
    def __init__(self, service: Service, access: Access | None = None) -> None:
        self.room = WaitingRoom(service.database)
        self._miss_counter = service.miss_counter
        app = create_app(service, self.room, access or Access())
        config = uvicorn.Config(
            app,
            http="h11",  # uvicorn's other parser would gather headers without end
            h11_max_incomplete_event_size=MAX_HEAD_BYTES,
            ws="none",
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
        super().__init__(config)

    async def main_loop(self) -> None:
        flusher = asyncio.create_task(self._flush_misses())
        try:
            await super().main_loop()
        finally:
            flusher.cancel()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.room.close()  # waiting requests get their 202, and their jobs resume at the next start
        await super().shutdown(sockets)
        await asyncio.to_thread(self._miss_counter.flush)

    async def _flush_misses(self) -> None:
        while True:
            await asyncio.sleep(FLUSH_SECONDS)
            await asyncio.to_thread(self._miss_counter.flush)


def listen(host: str, port: int) -> socket.socket:
    """Bind before anything else starts, so that a taken port is one clear error and port 0 can be shown."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = f"Cannot listen on {host} port {port}: {error.strerror}. Choose another --host or --port."
        raise HiptuneError(cause, "unavailable") from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
