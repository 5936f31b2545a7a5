"""Celery on Redis, with a queue for each device model.

A message says only "there is work for this model". The database says which job, and its leases say whose it is. So a
message that is repeated costs one empty claim, a lost one is simply sent again, and none needs acknowledging, timing
out or revoking.
"""

import re
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qs, parse_qsl, urlsplit

from hiptune.model.errors import HiptuneError, invalid

try:
    from celery import Celery
    from kombu import Queue
    from kombu.exceptions import KombuError
    from redis import AuthenticationError, RedisError
except ImportError:
    raise HiptuneError("--broker needs Celery; install the `fleet` extra of hiptune.", "unavailable") from None

_TASK = "hiptune.work"
_TIMEOUT_SECONDS = 5
_TLS_FILES = {"ssl_ca_certs", "ssl_certfile", "ssl_keyfile"}  # all that a URL's query may name


class Broker:
    """No error here repeats the URL, which may hold a password."""

    def __init__(self, url: str) -> None:
        self.name = _shown(url)
        url, _, files = url.partition("?")  # a query would replace all the settings for TLS
        tls = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True, **dict(parse_qsl(files))}
        self._app = Celery("hiptune", set_as_current=False, fixups=[])
        self._app.conf.update(
            broker_read_url=url,  # CELERY_BROKER_URL, set for some other program, would override `broker_url`
            broker_write_url=url,
            broker_use_ssl=url.startswith("rediss:") and tls,
            broker_transport_options={
                "socket_timeout": _TIMEOUT_SECONDS,
                "socket_connect_timeout": _TIMEOUT_SECONDS,
                "socket_keepalive": True,
            },
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            broker_channel_error_retry=True,
            accept_content=["json"],
            task_serializer="json",
            task_ignore_result=True,
            worker_enable_remote_control=False,
            worker_cancel_long_running_tasks_on_connection_loss=True,  # cancels none of ours, but ends a warning
        )

    def check(self) -> None:
        with self._connection():
            pass

    def top_up(self, wanted: Mapping[str, int]) -> None:
        """See that each device key's queue holds at least so many messages."""
        with self._connection() as connection:
            for device_key, count in wanted.items():
                queue = _queue(device_key)
                for _ in range(count - connection.default_channel.queue_declare(queue.name).message_count):
                    self._app.send_task(_TASK, queue=queue, connection=connection, retry=False, ignore_result=True)

    def consume(self, device_key: str, on_message: Callable[[], None]) -> None:
        """Run a Celery worker on this thread, through any outage. It takes no message while it is in `on_message`."""

        def work() -> None:  # Celery wants a plain function
            on_message()

        self._app.set_current()  # for this thread, on which Celery looks the task up
        self._app.task(work, name=_TASK, shared=False)
        self._app.conf.task_queues = [_queue(device_key)]
        self._app.WorkController(
            pool_cls="solo",
            concurrency=1,
            use_eventloop=False,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        ).start()

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        try:
            with self._app.connection_for_write() as connection:
                yield connection.ensure_connection(max_retries=0)
        except (KombuError, RedisError, OSError) as error:
            code = "refused" if isinstance(error.__cause__ or error, AuthenticationError) else "unreachable"
            raise HiptuneError(f"Cannot use the broker at {self.name}: {str(error).rstrip('.')}.", code) from None


def _queue(device_key: str) -> Any:
    return Queue(f"hiptune.{device_key}", no_ack=True)


def _shown(url: str) -> str:
    """The URL without its credentials, once it is sure which part they are."""
    form = r"rediss?://([^@/?#;]*@)?(?P<place>([\w.-]+|\[[0-9a-fA-F:]+\])(:\d+)?(/\d*)?)(\?[^@#;]*)?"
    try:
        parts, match = urlsplit(url), re.fullmatch(form, url)
        allowed = _TLS_FILES if parts.scheme == "rediss" else set()
        if match and parts.port != 0 and parse_qs(parts.query).keys() <= allowed:
            return f"{parts.scheme}://{match['place']}"
    except ValueError:
        pass
    raise invalid("broker", "expected a URL like redis://:password@host:6379/0, with the password percent-encoded")
