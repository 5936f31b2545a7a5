"""Carries what the search of one problem found over to a similar problem."""

from hiptune.kernels import registry
from hiptune.kernels.registry import Candidate
from hiptune.model.device import DeviceInfo
from hiptune.model.problem import Problem
from hiptune.model.task import Neighbour


def nearest_candidate(problem: Problem, device: DeviceInfo, neighbour: Neighbour) -> Candidate | None:
    """A valid config for `problem`, or None if none of the neighbour's good templates serves it."""
    for template, space in registry.spaces(problem, device).items():
        if template.name == neighbour.result.template:
            config = space.config(space.find(neighbour.result.config) or 0)
            return Candidate(template, config, template.program(problem, device, config))
    return None
