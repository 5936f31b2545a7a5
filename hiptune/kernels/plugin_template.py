"""Loads a template that a package adds, and finds its faults before a job does."""

from collections.abc import Mapping
from typing import Any

from hiptune.kernels.template import Template
from hiptune.model.ops import PROBLEM_TYPES
from hiptune.model.plugins import Plugin

_DECLARATIONS = {"name": str, "summary": str, "ops": tuple, "parameters": Mapping}


def load_template(plugin: Plugin) -> Template[Any]:
    with plugin.blamed("load"):
        template: Template[Any] = plugin.load(Template)()
        template.plugin = plugin
        for attribute, kind in _DECLARATIONS.items():
            if not isinstance(value := getattr(template, attribute, None), kind) or not value:
                raise plugin.fault(f"must declare {attribute}, a {kind.__name__.lower()} that is not empty")
    if template.name != plugin.name:
        raise plugin.fault(f"calls itself {template.name!r}")
    if not all(isinstance(text, str) for pair in template.parameters.items() for text in pair):
        raise plugin.fault("must map the name of each of its parameters to a description")
    for op in template.ops:
        if op not in PROBLEM_TYPES:
            raise plugin.fault(f"serves the op {op!r}, which no installed package defines")
    with plugin.blamed("read its kernel"):
        _ = template.sha256
    if template.starts_early and "await_earlier_launches()" not in template.file.read_text(encoding="utf-8"):
        raise plugin.fault("declares starts_early, but its kernel never calls await_earlier_launches()")
    return template
