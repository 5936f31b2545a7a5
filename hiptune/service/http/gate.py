"""The checks that every request passes before it reaches a route, or a byte of its body is read."""

import re
from collections.abc import Mapping

from starlette.types import ASGIApp, Receive, Scope, Send

from hiptune.model.errors import HiptuneError
from hiptune.service.http.access import Access, Right
from hiptune.service.http.errors import error_response
from hiptune.service.http.reading import query_pairs

Headers = Mapping[bytes, bytes]

_PUBLIC = frozenset(["/", "/docs", "/openapi.json", "/healthz"])
_FALSE = frozenset(["false", "f", "no", "n", "off", "0"])
_LOOPBACK = re.compile(r"([\w.-]+\.)?localhost\.?|127(\.\d+){3}|\[::1\]")


class Gate:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] != "lifespan":
            try:
                self._check(scope)
            except HiptuneError as refusal:
                app = error_response(refusal)
        await app(scope, receive, send)

    def _check(self, scope: Scope) -> None:
        headers, method = dict(scope["headers"]), scope.get("method", "")
        needed = needed_for(method, scope["path"], scope["query_string"])
        if self._access.private:
            _check_local(headers, self._access.host, needed)
        if needed:
            self._access.check(needed, headers.get(b"authorization", b""))
        if needed not in (None, "read") and _from_another_site(method, headers):
            raise HiptuneError("A page from another site may not change anything here.", "cross_site")


def needed_for(method: str, path: str, query: bytes = b"") -> Right | None:
    """A route that is not named here needs a token to read, and the strongest to do anything else."""
    if method in ("GET", "HEAD"):
        if path in _PUBLIC or path.startswith("/dashboard/"):
            return None
        return "tune" if _asks_to_tune(query) else "read"  # on any path, since the router takes `/best%0A` for `/best`
    if (method, path) == ("POST", "/best"):
        return "read"
    tunes = path in ("/tune", "/imports") if method == "POST" else method == "DELETE" and path.startswith("/jobs/")
    return "tune" if tunes else "worker"


def _asks_to_tune(query: bytes) -> bool:
    return any(name == "tune" and value.lower() not in _FALSE for name, value in query_pairs(query))


def _check_local(headers: Headers, our_name: str, needed: Right | None) -> None:
    """Any site can point its own name at 127.0.0.1, and a browser then takes us for that site."""
    if not _is_local(headers.get(b"host", b"localhost"), our_name):
        detail = "This service has no token, so it answers only as localhost. Start it with a token, or --no-auth."
        raise HiptuneError(detail, "wrong_host")
    if needed == "worker" and (b"forwarded" in headers or b"x-forwarded-for" in headers):
        raise HiptuneError("Through a proxy, this needs a service that has a --worker-token.", "forbidden")


def _is_local(host: bytes, our_name: str) -> bool:
    name = re.sub(r":\d*$", "", host.decode("latin-1").lower())  # a forwarded port may have any number
    return name == our_name or bool(_LOOPBACK.fullmatch(name))


def _from_another_site(method: str, headers: Headers) -> bool:
    """By headers that a page can neither forge nor remove."""
    if site := headers.get(b"sec-fetch-site"):  # sent only to loopback and over HTTPS
        return site not in (b"same-origin", b"none")
    if source := headers.get(b"origin") or headers.get(b"referer"):
        return source.split(b"/")[2:3] != [headers.get(b"host")]
    # An image or a link may carry none of those, but carries no token either.
    is_browser = headers.get(b"user-agent", b"").startswith(b"Mozilla/")
    return is_browser and method == "GET" and not headers.get(b"authorization", b"").startswith(b"Bearer ")
