"""A GPU kernel autotuning service."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hiptune.client.client import Client
    from hiptune.model.errors import HiptuneError
    from hiptune.source.tuning import tune_source

__all__ = ["Client", "HiptuneError", "tune_source"]

_MODULES = {
    "Client": "hiptune.client.client",
    "HiptuneError": "hiptune.model.errors",
    "tune_source": "hiptune.source.tuning",
}


def __getattr__(name: str) -> object:
    # Every compile and trial child imports this package, and none of them needs an HTTP client.
    if name == "torch":
        return import_module("hiptune.torch")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
