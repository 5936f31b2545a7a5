"""Changes a module's `forward` through a subclass, so it keeps its attributes, methods, hooks and state's names."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from torch import nn


def subclass(kind: type[nn.Module], **methods: Callable[..., Any]) -> type[nn.Module]:
    """It has the names of `kind`, by which transformers looks a model's class up."""
    return type(kind.__name__, (kind,), {"__module__": kind.__module__, "__qualname__": kind.__qualname__, **methods})


def override(module: nn.Module, forward: Callable[..., Any]) -> None:
    forward.__code__ = forward.__code__.replace()  # or all models would share one limit on recompilations
    module.__class__ = subclass(type(module), forward=wraps(type(module).forward)(forward))
