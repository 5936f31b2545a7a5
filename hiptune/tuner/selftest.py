"""Verifies every template's default config on small, ragged problems."""

from collections.abc import Iterator
from typing import Any

from hiptune.kernels import registry
from hiptune.model.device import DeviceInfo
from hiptune.model.ops import parse_problem
from hiptune.model.problem import Problem
from hiptune.model.result import Trial
from hiptune.tuner.check import check_all

_PROBLEMS: list[dict[str, Any]] = [
    {"op": "gemm", "shape": "2x70x67x37", "beta": 1, "bias": True, "activation": "relu"},
    {"op": "gemm", "shape": "40x48x72", "dtype": "fp16", "trans_b": True},
    {"op": "conv", "shape": "2x8x11x10,12x8x3x3", "pad": 1},
    {"op": "conv", "shape": "2x3x13x12,20x3x3x3", "stride": 2, "dtype": "fp16"},
    {"op": "conv", "shape": "2x16x7x6,24x16x1x1", "dtype": "bf16", "layout": "nhwc"},
    {"op": "conv", "shape": "2x6x9x8,10x3x3x2", "stride": 2, "direction": "backward_data", "dtype": "fp64"},
    {"op": "conv", "shape": "3x4x5x6x7,6x4x2x3x3", "pad": 1, "direction": "backward_weight"},
    {"op": "im2col", "shape": "2x8x9x7,3x3", "groups": 2, "pad": 1},
    {"op": "transform", "shape": "5x6"},
]


def selftest(device: DeviceInfo, ordinal: int = 0) -> Iterator[tuple[Problem, Trial]]:
    cases = [
        (problem, registry.default_candidate(problem, device, [template.name]))
        for problem in map(parse_problem, _PROBLEMS)
        for template in registry.applicable(problem, device)
    ]
    for (problem, _), entry in zip(cases, check_all(cases, device, ordinal), strict=True):
        yield problem, entry.trial(device)
