"""A template whose configs are faults."""

import numpy as np

from hiptune.kernels.planning.geometry import ceil_div, launch
from hiptune.kernels.space import Table
from hiptune.kernels.template import Build, Template

FAULTS = [
    "sound", "wrong_edge", "unwritten", "dropped_term", "past_the_end", "before_the_start", "past_the_workspace",
    "into_an_input", "into_a_gap", "stale_workspace", "crash", "hang", "no_compile", "tf32", "too_many_threads",
    "counts_launches", "done_flag", "hides_the_poison", "trusts_zero", "clears_out",
]  # fmt: skip


class Planted(Template):
    """A sound kernel does its work many times over, so any fault that went unnoticed would win."""

    name = "planted"
    summary = "Faults"
    ops = ("gemm",)
    parameters = {"fault": "which"}  # noqa: RUF012

    def __init__(self, *faults):
        self.faults = [FAULTS.index(fault) for fault in faults]

    def space(self, problem, device):
        return Table({"fault": np.array(self.faults)}).ranked(self.parameters, 1.0 + np.arange(len(self.faults)))

    def build(self, problem, device, config):
        fault = FAULTS[config["fault"]]
        constants = {"M": problem.m, "N": problem.n, "K": problem.k, "LDC": problem.ldc, "FAULT": config["fault"]}
        block = (2048 if fault == "too_many_threads" else 64, 1, 1)
        args = ["a", "b", "addend" if problem.beta else "out", "out", "workspace"]
        launches = [launch(device, self.name, ceil_div(problem.m * problem.n, 64), block, args)]
        workspace_bytes = problem.m * problem.n * problem.dtype.accumulator.size
        return Build(constants | {"REPEATS": 40 if fault == "sound" else 1}, launches, workspace_bytes)
