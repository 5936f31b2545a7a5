"""The known templates, and which of them serve a problem."""

import importlib
import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from hiptune.kernels import templates as package
from hiptune.kernels.plugin_template import load_template
from hiptune.kernels.space import Space
from hiptune.kernels.template import Template
from hiptune.model import plugins
from hiptune.model.device import DeviceInfo
from hiptune.model.errors import HiptuneError, invalid
from hiptune.model.plan import Config, Program
from hiptune.model.problem import Problem

Spaces = dict[Template[Any], Space]


@dataclass(frozen=True)
class Candidate:
    template: Template[Any]
    config: Config
    program: Program


@cache
def templates() -> dict[str, Template[Any]]:
    """Each module of `hiptune.kernels.templates` offers one, as `TEMPLATE`. Those of plugins follow."""
    modules = (importlib.import_module(f"{package.__name__}.{m.name}") for m in pkgutil.iter_modules(package.__path__))
    known = {module.TEMPLATE.name: module.TEMPLATE for module in modules}
    for name, plugin in plugins.installed("template").items():
        if name in known:
            raise plugin.fault("has the same name as one of hiptune's own")
        known[name] = load_template(plugin)
    return known


@lru_cache(maxsize=32)  # admission, the search and then its neighbours' searches ask for the same spaces
def space(template: Template[Any], problem: Problem, device: DeviceInfo) -> Space | None:
    with template.blamed("give its space"):
        return (template.space(problem, device) or None) if template.is_offered(problem, device) else None


def spaces(problem: Problem, device: DeviceInfo, names: Sequence[str] | None = None) -> Spaces:
    """The valid configs of each template that serves the problem, the most promising template first."""
    known = templates()
    for name in names or ():
        if name not in known:
            raise invalid("templates", f"{name!r:.60} is none of {', '.join(known)}")
    asked = (known[name] for name in names or known)
    found = {template: own for template in asked if (own := space(template, problem, device))}
    if not found:
        who = f"templates: none of {', '.join(names)}" if names else "op: no template"
        detail = f"{who} serves this {problem.op} problem on {device.name}."
        raise HiptuneError(detail, "unsupported", "templates" if names else "op")
    return dict(sorted(found.items(), key=lambda item: item[1].estimate_us[0]))


def applicable(problem: Problem, device: DeviceInfo, names: Sequence[str] | None = None) -> list[Template[Any]]:
    return list(spaces(problem, device, names))


def default_candidate(problem: Problem, device: DeviceInfo, names: Sequence[str] | None = None) -> Candidate:
    template, own = next(iter(spaces(problem, device, names).items()))
    return Candidate(template, own.config(0), template.program(problem, device, own.config(0)))
