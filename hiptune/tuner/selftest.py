"""Verifies every template's default config on small, ragged problems."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from hiptune.kernels import registry
from hiptune.kernels.template import Template
from hiptune.model.device import DeviceInfo
from hiptune.model.errors import HiptuneError
from hiptune.model.ops import PROBLEM_TYPES, parse_problem
from hiptune.model.plugin_op import Op
from hiptune.model.problem import Problem
from hiptune.model.result import Trial
from hiptune.tuner.check import check_all

_PROBLEMS: list[dict[str, Any]] = [
    {"op": "gemm", "shape": "2x70x67x37", "beta": 1, "bias": True, "activation": "relu"},
    {"op": "gemm", "shape": "40x48x72", "dtype": "fp16", "trans_b": True},
    {"op": "gemm", "shape": "5x40x128", "dtype": "bf16", "b_dtype": "int4", "b_scale": "group", "trans_b": True},
    {"op": "conv", "shape": "2x8x11x10,12x8x3x3", "pad": 1},
    {"op": "conv", "shape": "2x3x13x12,20x3x3x3", "stride": 2, "dtype": "fp16"},
    {"op": "conv", "shape": "2x16x7x6,24x16x1x1", "dtype": "bf16", "layout": "nhwc"},
    {"op": "conv", "shape": "2x6x9x8,10x3x3x2", "stride": 2, "direction": "backward_data", "dtype": "fp64"},
    {"op": "conv", "shape": "3x4x5x6x7,6x4x2x3x3", "pad": 1, "direction": "backward_weight"},
    {"op": "im2col", "shape": "2x8x9x7,3x3", "groups": 2, "pad": 1},
    {"op": "transform", "shape": "5x6"},
    {"op": "moe", "shape": "9x64x32x5x2", "dtype": "bf16"},
    {"op": "moe", "shape": "3x64x32x5x2", "dtype": "fp16", "b_dtype": "int8", "b_scale": "column"},
]
_GUESSED_EXTENTS = (12, 16, 64, 3, 1)

_log = logging.getLogger(__name__)


def selftest(device: DeviceInfo, ordinal: int = 0) -> Iterator[tuple[Problem, Trial]]:
    cases: list[tuple[Problem, registry.Candidate]] = []
    for problem in (*map(parse_problem, _PROBLEMS), *_plugin_problems()):
        # A layer of experts is slow to compile, and its products' kernels have been checked by then. Once will do.
        done = {candidate.template for earlier, candidate in cases if earlier.op == "moe"}
        names = (template.name for template in _serving(problem, device) if template not in done)
        cases += [(problem, registry.default_candidate(problem, device, [name])) for name in names]
    for (problem, _), entry in zip(cases, check_all(cases, device, ordinal), strict=True):
        yield problem, entry.trial(device)


def _serving(problem: Problem, device: DeviceInfo) -> list[Template[Any]]:
    try:
        return registry.applicable(problem, device)
    except HiptuneError as error:
        if error.code != "unsupported":
            raise
        _log.warning("Not checked: %s", error.detail)  # a plugin's templates may be for other devices
        return []


def _plugin_problems() -> Iterator[Problem]:
    for op, kind in PROBLEM_TYPES.items():
        if issubclass(kind, Op):
            yield from [parse_problem({**fields, "op": op}) for fields in kind.selftest_problems] or _guessed(op, kind)


def _guessed(op: str, kind: type[Op]) -> list[Problem]:
    """For an op that names no problems: the first that it accepts with one number in all its required fields."""
    required = [name for name, field in kind.model_fields.items() if field.is_required()]
    for extent in _GUESSED_EXTENTS:
        with suppress(HiptuneError):
            return [parse_problem({**dict.fromkeys(required, extent), "op": op})]
    _log.warning("Not checked: the op %r declares no selftest_problems, and none could be guessed.", op)
    return []
