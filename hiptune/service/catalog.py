"""The devices and templates that the service knows now, and so which results are stale."""

import time

from hiptune.db import fleet
from hiptune.db.database import Database
from hiptune.kernels import registry
from hiptune.model.device import DeviceInfo
from hiptune.model.errors import invalid
from hiptune.model.result import Result
from hiptune.model.source import SOURCE
from hiptune.model.unreadable import UnreadableProblem

REFRESH_SECONDS = 1.0  # another process on the same database may add a device


class Catalog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.templates = {name: template.sha256 for name, template in registry.templates().items()}
        self.hashes = tuple(self.templates.values())
        self._devices: dict[str, DeviceInfo] = {}
        self._read_at = 0.0

    def refresh(self) -> None:
        self._read_at = time.monotonic()  # first, so that other threads make do with what we have
        with self._database.read() as connection:
            self._devices = {device.key: device for device in fleet.known_devices(connection)}

    def devices(self) -> dict[str, DeviceInfo]:
        if not self._devices or time.monotonic() - self._read_at > REFRESH_SECONDS:
            self.refresh()
        return self._devices

    def select(self, name: str | None) -> DeviceInfo:
        """The one device that a key, a backend or an architecture names. None names the only one."""
        if name and (exact := self.devices().get(name)):
            return exact
        if not (matches := self._named(name)):
            self.refresh()  # its first worker may just have joined through another process
            matches = self._named(name)
        if len(matches) == 1:
            return matches.popitem()[1]
        if name is None:
            cause = "is required unless the service knows just one device"
        else:
            cause = f"{name!r:.60} matches {len(matches) or 'none'} of the devices"
        raise invalid("device", f"{cause}; the keys are {', '.join(matches or self._devices) or 'none yet'}")

    def marked(self, result: Result) -> Result:
        """A stored result with `stale` brought up to date. The service cannot tune a user's own source again."""
        same_templates = result.template_hashes.items() <= self.templates.items()
        same_compiler = self.select(result.device.key).compiler == result.compiler
        stale = result.template != SOURCE and not (same_templates and same_compiler)
        return result.model_copy(update={"stale": stale})

    def is_due(self, result: Result) -> bool:
        """Whether `retune` is to search again: a marked result is stale, or its search predates a template for it."""
        if result.stale or isinstance(result.problem, UnreadableProblem):
            return result.stale
        known, device = result.search.known_templates if result.search else (), self.select(result.device.key)
        newer = (template for name, template in registry.templates().items() if name not in known)
        return any(template.is_offered(result.problem, device) for template in newer)

    def _named(self, name: str | None) -> dict[str, DeviceInfo]:
        wanted = name and name.lower()
        named = {key: info for key, info in self.devices().items() if wanted in (None, key, info.backend, info.arch)}
        former = {info.former_key for info in named.values()}  # one device under two keys is no choice to make
        return {key: info for key, info in named.items() if key not in former}
