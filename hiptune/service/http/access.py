"""Who may do what: the tokens, and what a service allows without one."""

import re
from collections.abc import Mapping, Sequence
from hmac import compare_digest
from typing import Literal

from hiptune.model.errors import HiptuneError, invalid

MIN_TOKEN_LENGTH = 16

Right = Literal["read", "tune", "worker"]


class Access:
    """With no token and no `no_auth` it is `private`: open to this machine, and to nobody else.

    Each of `tokens` may hold several, between commas. `host` is the name that the service was told to listen on.
    """

    def __init__(
        self, tokens: Mapping[Right, Sequence[str]] | None = None, no_auth: bool = False, host: str = "localhost"
    ) -> None:
        self._tokens = [
            (_checked(token, right), right)
            for right, lists in (tokens or {}).items()
            for listed in lists
            for token in listed.strip(",").split(",")
        ]
        self.kinds = frozenset(right for _, right in self._tokens)
        if no_auth and self.kinds - {"worker"}:
            raise invalid("no-auth", "lets anyone read and tune, so it goes with no token but --worker-token")
        self.host = host.lower()
        self.private = not (self.kinds or no_auth)
        self.open: frozenset[Right] = frozenset(
            ["read", "tune", "worker"] if self.private else ["read", "tune"] if no_auth else []
        )

    def check(self, needed: Right, authorization: bytes) -> None:
        if needed in self.open:
            return
        scheme, _, sent = authorization.partition(b" ")
        sent = sent.strip() if scheme.lower() == b"bearer" else b""
        held = [right for token, right in self._tokens if compare_digest(sent, token)]
        if needed in held or (held and needed == "read"):
            return
        if needed != "read" and needed not in self.kinds:
            detail = f"This needs a {needed} token, and the service was started without --{needed}-token."
        elif held:
            detail = f"This needs a {needed} token, not a {held[0]} token."
        else:
            detail = "This token is not one of the service's." if sent else f"This needs a {needed} token."
        raise HiptuneError(detail, "forbidden" if held else "unauthorized")


def _checked(token: str, right: Right) -> bytes:
    if len(token) < MIN_TOKEN_LENGTH or not re.fullmatch("[!-~]+", token):
        cause = f"must be at least {MIN_TOKEN_LENGTH} ASCII characters with no spaces, as `openssl rand -hex 32` prints"
        raise invalid(f"{right}-token", cause)
    return token.encode()
