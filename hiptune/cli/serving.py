"""The commands for those who run a service."""

import gc
import logging
import sys
from collections import Counter
from contextlib import ExitStack, closing, suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any

import typer

from hiptune.cli import output
from hiptune.cli.app import app
from hiptune.cli.options import Backend, Db, LogFormat, LogLevel, option
from hiptune.cli.signals import Terminated
from hiptune.model.errors import invalid
from hiptune.model.job import DEFAULT_MAX_QUEUED
from hiptune.version import VERSION

# A look-up takes the GIL several times, and by default would wait 5 ms each time for a thread that stores a report.
SWITCH_SECONDS = 1e-4

log = logging.getLogger(__name__)


def _token(kind: str, rights: str) -> Any:
    return option(f"{kind}-token", f"Its bearer may {rights}. Repeatable.", metavar="TOKEN")


@app.command()
def serve(
    host: Annotated[str, option("host", "The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, option("port", "0 takes any free port.", min=0, max=65535)] = 8000,
    db: Db = None,
    backend: Backend = "auto",
    broker: Annotated[
        str | None, option("broker", "Leave tuning to a fleet of workers, called through this Redis.", metavar="URL")
    ] = None,
    read_token: Annotated[list[str] | None, _token("read", "read")] = None,
    tune_token: Annotated[list[str] | None, _token("tune", "read, and start and cancel jobs")] = None,
    worker_token: Annotated[list[str] | None, _token("worker", "read, and store results")] = None,
    no_auth: Annotated[bool, option("no-auth", "Let anyone who can reach the address read and tune.")] = False,
    max_queued: Annotated[
        int, option("max-queued", "Jobs that may wait for one device model.", min=1)
    ] = DEFAULT_MAX_QUEUED,
    log_format: LogFormat = "text",
    log_level: LogLevel = "info",
) -> None:
    """Run the service, with a worker for each local device unless it has a fleet."""
    from hiptune.cli.logs import Logs
    from hiptune.db.database import Database
    from hiptune.devices.backends import discover
    from hiptune.service.core import Service
    from hiptune.service.fallback.child_planner import ChildPlanner
    from hiptune.service.http.access import Access
    from hiptune.service.http.server import Server, listen, url_of
    from hiptune.service.workers.crew import Crew

    Logs(log_format, log_level).start()
    with output.reported_errors(), ExitStack() as stack:
        access = Access(
            {"read": read_token or [], "tune": tune_token or [], "worker": worker_token or []}, no_auth, host
        )
        if broker and not (access.private or worker_token):
            raise invalid("worker-token", "is needed with --broker, or no worker could join")
        listener = stack.enter_context(listen(host, port))
        if access.private and not ip_address(listener.getsockname()[0]).is_loopback:
            fix = "set HIPTUNE_TUNE_TOKEN to what `openssl rand -hex 32` prints, or go without by --no-auth"
            raise invalid("host", f"other machines can reach this address, so {fix}")
        planner = stack.enter_context(closing(ChildPlanner()))
        service = Service(stack.enter_context(closing(Database(db))), bool(broker), max_queued, planner)
        server = Server(service, access)
        if broker:
            from hiptune.service.fleet.broker import Broker
            from hiptune.service.fleet.courier import Courier

            redis = Broker(broker)
            stack.enter_context(Courier(service, redis))
            typer.echo(f"Broker:   {redis.name}")
        else:
            devices = discover(backend)
            stack.enter_context(Crew(service, devices)).start()
            for key, count in Counter(device.key for device in devices).items():
                typer.echo(f"Device:   {key}" + (f" × {count}" if count > 1 else ""))
        typer.echo(f"Database: {service.database.name}")
        typer.echo(f"Serving:  {url_of(listener)} (the dashboard; routes at /docs)")
        about = {"version": VERSION, "url": url_of(listener), "database": service.database.name}
        log.info("Service started", extra=about | {"tokens": sorted(access.kinds)})
        if no_auth:
            log.warning("Anyone who can reach this address can read results, and start and cancel jobs.")
        sys.setswitchinterval(SWITCH_SECONDS)
        gc.freeze()  # a full collection of all that is imported would stop every request for a tenth of a second
        with suppress(KeyboardInterrupt, Terminated):  # uvicorn stops, then passes the signal on
            server.run([listener])
    log.info("Service stopped")


@app.command()
def worker(
    broker: Annotated[str, option("broker", "The Redis that the service was given.", metavar="URL")],
    url: Annotated[str, option("url", "The service.", metavar="URL")],
    token: Annotated[str | None, option("token", "One of the service's worker tokens.")] = None,
    backend: Backend = "auto",
    ordinal: Annotated[list[int] | None, option("ordinal", "Only this GPU. Repeatable.", min=0)] = None,
    log_format: LogFormat = "text",
    log_level: LogLevel = "info",
) -> None:
    """Tune for a service on another machine, with a worker for each local device."""
    from hiptune.cli.logs import Logs
    from hiptune.devices.backends import discover

    with output.reported_errors():
        from hiptune.cli.workers import Fleet, work

        fleet, devices = Fleet(broker, url, token, Logs(log_format, log_level)), discover(backend)
        if ordinal and max(ordinal) >= len(devices):
            raise invalid("ordinal", f"must be below {len(devices)}, the number of devices")
        work(fleet, devices, ordinal or range(len(devices)))


@app.command()
def backup(file: Annotated[Path, typer.Argument(help="The copy, which must not exist yet.")], db: Db = None) -> None:
    """Copy a SQLite database, even while it is in use."""
    from hiptune.db.database import database_path
    from hiptune.db.sqlite import back_up

    with output.reported_errors():
        path = database_path(db)
        if path is None:
            raise invalid("db", "is in PostgreSQL, whose own tool backs it up: pg_dump --format=custom --file=FILE URL")
        back_up(path, file)
        typer.echo(f"Copied {path} to {file}.")
