"""The entry points through which installed packages add ops and templates, and errors that name the package."""

import inspect
import re
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal

from hiptune.model.errors import HiptuneError

Kind = Literal["op", "template"]

_NAME = re.compile("[a-z][a-z0-9_]{0,59}")


@dataclass(frozen=True)
class Plugin:
    """One op or template that a package offers. Nothing is imported until `load`."""

    kind: Kind
    entry: EntryPoint

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def package(self) -> str:
        return f"{self.entry.dist.name} {self.entry.dist.version}" if self.entry.dist else self.entry.module

    def fault(self, cause: str) -> HiptuneError:
        detail = f"The {self.kind} {self.name!r} of the package {self.package} {cause.rstrip('.')}."
        return HiptuneError(f"{detail} Fix or uninstall that package.", "plugin")

    @contextmanager
    def blamed(self, doing: str) -> Iterator[None]:
        """Around the package's own code. A `HiptuneError` passes, since that is how it refuses a request."""
        try:
            yield
        except HiptuneError:
            raise
        except Exception as error:
            raise self.fault(f"failed to {doing}{self._place(error)}: {type(error).__name__}: {error}") from error

    def _place(self, error: Exception) -> str:
        """The last line of the package's own code that the exception passed. A syntax error names its own."""
        package = self.entry.module.partition(".")[0]
        frames = traceback.walk_tb(error.__traceback__)
        own = [(it, line) for it, line in frames if it.f_globals.get("__name__", "").partition(".")[0] == package]
        return f" at {own[-1][0].f_code.co_filename}:{own[-1][1]}" if own else ""

    def load(self, base: type) -> Any:
        """The complete subclass of `base` that the entry point names."""
        if not _NAME.fullmatch(self.name):
            raise self.fault("needs a name of up to 60 lower-case letters, digits and underscores, a letter first")
        with self.blamed("load"):
            found = self.entry.load()
        if not (isinstance(found, type) and issubclass(found, base)):
            raise self.fault(f"must be a subclass of hiptune.plugin.{base.__name__}, and {self.entry.value} is not")
        if inspect.isabstract(found):
            raise self.fault(f"does not define {', '.join(sorted(vars(found)['__abstractmethods__']))}")
        return found


@cache
def installed(kind: Kind) -> Mapping[str, Plugin]:
    """By name, in an order that does not depend on the file system."""
    found: dict[str, Plugin] = {}
    offered = (Plugin(kind, entry) for entry in entry_points(group=f"hiptune.{kind}s"))
    for plugin in sorted(offered, key=lambda plugin: (plugin.name, plugin.package)):
        if rival := found.get(plugin.name):
            raise plugin.fault(f"has the same name as one of the package {rival.package}")
        found[plugin.name] = plugin
    return found
