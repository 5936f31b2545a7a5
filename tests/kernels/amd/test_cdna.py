"""What CDNA's main loop is made of, read off its machine code, and that it computes the right numbers."""

import re
from collections import Counter

import numpy as np
import pytest

from hiptune.devices.targets import describe
from hiptune.kernels import registry
from hiptune.model.ops import parse_problem
from tests import code_object
from tests.kernels.amd import lds
from tests.kernels.amd.clang import compile_for_gfx950
from tests.kernels.amd.emulated import host, wrong_elements
from tests.running import compiled

GEMM = {"op": "gemm", "shape": "4096x4096x4096"}
CASES = {
    "bf16": GEMM | {"dtype": "bf16"},
    "bf16-trans_b": GEMM | {"dtype": "bf16", "trans_b": True},
    "fp32": GEMM,
    "conv": {"op": "conv", "shape": "32x128x56x56,128x128x3x3", "pad": 1, "dtype": "fp16", "layout": "nhwc"},
}
on_both = pytest.mark.parametrize("arch", ["gfx90a", "gfx942"])


def default(arch, fields):
    return registry.default_candidate(parse_problem(fields), describe(arch))


def configs(problem, device, template="warp_mma"):
    (space,) = registry.spaces(problem, device, [template]).values()
    return map(space.config, range(len(space)))


def is_correct(problem, device, config, template="warp_mma"):
    return wrong_elements(problem, device, registry.templates()[template].program(problem, device, config)) == 0


def places(loop, pattern):
    return [place for place, line in enumerate(loop) if re.search(pattern, line)]


@pytest.mark.hiprtc
@pytest.mark.parametrize("case", CASES)
@on_both
@pytest.mark.slow
def test_the_default_main_loop_keeps_the_matrix_units_fed(arch, case):
    program = default(arch, CASES[case]).program
    binary = compiled(describe(arch), program.source)
    loop = code_object.main_loop(binary)
    assert not places(loop, "v_accvgpr|scratch_|buffer_")
    assert code_object.kernels(binary)["warp_mma"].scratch_bytes == 0
    assert not code_object.barriers_with_stores_pending(binary)

    mfmas = places(loop, "v_mfma")
    assert max(places(loop, "global_load_dwordx4")) < min(mfmas)
    assert max(mfmas) < min(places(loop, "vmcnt"))
    assert min(mfmas) < min(places(loop, "ds_read")) < max(places(loop, "ds_read")) < max(mfmas)
    if case.startswith("bf16"):
        second_halves = len(places(loop, "v_mfma_f32_32x32"))  # one of these counts as two
        assert (len(mfmas) + second_halves) / (len(loop) + second_halves) >= 0.45

    accesses = lds.accesses(host(64), program)
    assert max(access.ways for access in accesses) <= 2
    # Those that the CPU made for every tile of depth are the ones in the GPU's loop.
    tiles = max(access.visits for access in accesses)
    traced = Counter((access.writes, access.bytes) for access in accesses if access.visits == tiles)
    assert traced == lds.instructions(loop)


def test_bank_conflicts_are_counted_among_the_lanes_that_go_together():
    lanes = np.arange(64)[None]
    assert lds.ways(4 * lanes, 4, writes=True) == lds.ways(16 * lanes, 16, writes=False) == 1
    assert lds.ways(0 * lanes, 4, writes=False) == 1  # one word reaches many lanes at once
    assert lds.ways(128 * lanes, 4, writes=True) == 32
    assert lds.ways(128 * lanes, 16, writes=True) == 8
    apart = 16 * (lanes ^ (lanes // 16 * 4))  # lanes 0 and 20 share banks, and only a read takes them together
    assert (lds.ways(apart, 16, writes=True), lds.ways(apart, 16, writes=False)) == (1, 2)


@pytest.mark.parametrize(("arch", "case"), [("gfx90a", "bf16"), ("gfx950", "bf16"), *(("gfx942", it) for it in CASES)])
def test_the_default_configs_are_correct_on_a_smaller_problem(arch, case):
    config = default(arch, CASES[case]).config
    assert config["interleave"]
    tiles = f"{config['tile_m']}x{config['tile_n']}x{3 * config['tile_k']}"
    problem = parse_problem(CASES[case] | {"shape": "1x32x9x9,40x32x3x3" if case == "conv" else tiles})
    assert is_correct(problem, describe(arch), config)


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942", "gfx950"])
def test_the_space_has_both_schedules_and_both_instructions_at_the_largest_tile(arch):
    space = list(configs(parse_problem(CASES["bf16"]), describe(arch)))
    for size in (16, 32):
        assert {(it["interleave"], it["stages"]) for it in space if it["mfma_size"] == size} == {(0, 2), (1, 1), (1, 2)}
    largest = (it for it in space if (it["tile_m"], it["tile_n"], it["tile_k"]) == (256, 256, 64))
    assert {it["mfma_size"] for it in largest} == {16, 32}


@pytest.mark.parametrize(("dtype", "interleave", "size"), [("fp16", 1, 32), ("fp16", 0, 16), ("bf16", 0, 32)])
def test_ragged_tiles_are_shared_out_among_chiplets(dtype, interleave, size):
    device, problem = describe("gfx950"), parse_problem({"op": "gemm", "shape": "150x72x200", "dtype": dtype})
    wanted = {"interleave": interleave, "mfma_size": size, "tile_m": 32, "tile_n": 32, "split_k": 1}  # 15 blocks on 8
    assert is_correct(problem, device, next(it for it in configs(problem, device) if wanted.items() <= it.items()))


@pytest.mark.parametrize(
    ("template", "fields"),
    [
        ("skinny_gemm", {"op": "gemm", "shape": "5x40x200", "trans_b": True}),
        ("patch_conv", {"op": "conv", "shape": "1x8x9x9,20x8x3x3", "layout": "nhwc"}),
    ],
)
def test_the_other_matrix_templates_take_the_deeper_instruction_of_gfx950(template, fields):
    device, problem = describe("gfx950"), parse_problem(fields | {"dtype": "bf16"})
    assert is_correct(problem, device, next(configs(problem, device, template)), template)


@pytest.mark.parametrize(("case", "instruction"), [("bf16", "16x16x32_bf16"), ("conv", "32x32x16_f16")])
def test_gfx950_uses_its_deeper_instructions_and_its_larger_lds(case, instruction, tmp_path):
    candidate = default("gfx950", CASES[case])
    assert 64 * 1024 < candidate.config["resident"] * candidate.program.plan.launches[0].shared_bytes <= 160 * 1024
    binary, assembly = compile_for_gfx950(candidate.program.source, tmp_path)
    assert set(re.findall(r"v_mfma\w+", assembly)) == {f"v_mfma_f32_{instruction}"}
    assert "v_accvgpr" not in assembly
    assert code_object.kernels(binary)["warp_mma"].scratch_bytes == 0
