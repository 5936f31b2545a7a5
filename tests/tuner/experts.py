"""An op with six inputs of mixed types, and a template whose configs are faults."""

from pathlib import Path
from typing import Literal

import numpy as np

from hiptune.plugin import Build, DType, Fill, Op, Table, Template, launch

M, N, K, GROUPS, TOKENS = 23, 40, 6, 5, 9
FAULTS = ["sound", "swapped_halves", "no_zero_point", "no_scale", "no_index", "first_group", "skips_minus_one"]


class Experts(Op):
    """`out[m,n] = Σ a[rows[m],k]·(b[g,k,n] - zero[n])·scale[n] - 1`, where `offsets` end each group `g` of rows."""

    reference_file = Path(__file__).with_name("experts_reference.hip")
    op: Literal["experts"] = "experts"
    out_dtype: DType
    terms = property(lambda it: K)
    flops = property(lambda it: 2 * M * N * K)

    @classmethod
    def fields_from_shape(cls, shape):
        return {}

    @property
    def inputs(self):
        return (
            self.operand("a", (TOKENS, K), dtype=DType.INT8),
            self.operand("b", (GROUPS, K // 2, N), dtype=DType.INT4, packed_axis=1),
            self.operand("scale", (N,), dtype=DType.E8M0, fill=Fill(rule="scales")),
            self.operand("zero", (N,), dtype=DType.UINT8, fill=Fill(rule="integers", low=6, high=10)),
            self.operand("rows", (M,), dtype=DType.INT32, fill=Fill(rule="integers", high=TOKENS - 1)),
            self.operand("offsets", (GROUPS,), dtype=DType.INT32, fill=Fill(rule="offsets", high=M)),
        )

    @property
    def output(self):
        return self.operand("out", (M, N), dtype=self.out_dtype)


class Faulty(Template):
    name, summary, ops, parameters = "experts", "Faults", ("experts",), {"fault": "which"}

    def __init__(self, *faults):
        self.faults = [FAULTS.index(fault) for fault in faults]

    def space(self, problem, device):
        return Table({"fault": np.array(self.faults)}).ranked(self.parameters, 1.0 + np.arange(len(self.faults)))

    def build(self, problem, device, config):
        constants = {"N": N, "K": K, "TOKENS": TOKENS, "FAULT": config["fault"], "BYTES": problem.out_dtype.size}
        return Build(constants, [launch(device, self.name, M, (N, 1, 1), [it.name for it in problem.operands])])
