"""The CPU backend knows the matrix instructions' layouts by itself, and so notices a kernel that has them wrong."""

import re

import pytest

from hiptune.devices.targets import describe
from hiptune.kernels import registry
from hiptune.model.ops import parse_problem
from tests.kernels.amd.emulated import wrong_elements


# Each spoilt table still gives every element one place, so an emulation that read it would find nothing wrong.
@pytest.mark.parametrize(
    ("arch", "table", "mistake"),
    [
        ("gfx942", "d_cell", "e ^= 1;"),
        ("gfx942", "b_cell", "lane ^= 1;"),
        ("gfx1100", "d_cell", "lane ^= 16;"),
        ("gfx1201", "a_cell", "lane ^= 8;"),
    ],
)
def test_a_spoilt_lane_table_gives_a_wrong_result(arch, table, mistake):
    device = describe(arch)
    problem = parse_problem({"op": "gemm", "shape": "16x16x32", "dtype": "fp16", "trans_b": True})
    program = registry.default_candidate(problem, device, ["skinny_gemm" if table == "a_cell" else "warp_mma"]).program
    assert wrong_elements(problem, device, program) == 0
    spoilt = re.sub(rf"Cell {table}\(unsigned lane, int e\) {{", rf"\g<0> {mistake}", program.source)
    assert wrong_elements(problem, device, program.model_copy(update={"source": spoilt})) > 128
