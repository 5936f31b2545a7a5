"""What plans promise, read off them with no device."""

from math import prod
from random import Random

import pytest

from hiptune.devices.targets import describe
from hiptune.kernels import registry
from hiptune.kernels.planning.conv_views import conv_products
from hiptune.kernels.template import MATRIX_TERMS
from hiptune.model.ops import parse_problem
from hiptune.tuner.limits import violation
from tests.problems import FAMILIES, MATRIX_FAMILIES

H100, MI300 = describe("sm_90"), describe("gfx942")


def default(fields, device=H100, template=None):
    return registry.default_candidate(parse_problem(fields), device, template and [template])


@pytest.mark.parametrize("arch", ["gfx906", "gfx90a", "gfx1100", "sm_75", "sm_90"])
def test_every_random_problem_has_a_plan_from_each_template_that_offers_one(arch):
    device = describe(arch)
    for family, (_, draw) in (FAMILIES | MATRIX_FAMILIES).items():
        problem = draw(Random(f"{arch} {family}"))
        for template, space in registry.spaces(problem, device).items():
            for index in (0, -1):
                assert violation(template.program(problem, device, space.config(index)).plan, device) is None


@pytest.mark.parametrize("device", [H100, MI300], ids=["sm_90", "gfx942"])
def test_the_default_block_follows_the_aspect_of_the_output(device):
    flat = default({"op": "conv", "shape": "32x64x56x56,4x64x3x3", "pad": 1}, device, "implicit_gemm").config
    assert flat["bx"] >= 4 * flat["by"]
    tall = default({"op": "gemm", "shape": "100000x4x512"}, device, "tiled_gemm").config
    assert tall["by"] >= 4 * tall["bx"]


@pytest.mark.parametrize(("taps", "stride"), [(3, 2), (4, 2), (1, 2), (7, 3)])
def test_a_strided_data_gradient_multiplies_no_zeros_of_the_stride(taps, stride):
    shape = f"2x8x240x240,16x8x{taps}x{taps}"
    problem = parse_problem({"op": "conv", "shape": shape, "stride": stride, "direction": "backward_data"})
    work = sum(2 * p.batch * p.m * p.n * p.k for p in conv_products(problem))
    assert problem.flops <= work <= 1.06 * problem.flops  # the edges are what is left


@pytest.mark.parametrize(
    ("k", "device", "fused"), [(19, MI300, True), (21, MI300, False), (30, H100, True), (31, H100, False)]
)
def test_the_transform_is_fused_where_a_tensor_fits(k, device, fused):
    plan = default({"op": "transform", "k": k, "batch": 50}, device).program.plan
    assert (len(plan.launches), plan.workspace_bytes) == ((1, 0) if fused else (2, 50 * k**3 * 8))


def test_a_transform_too_large_for_a_workspace_passes_through_its_result():
    plan = default({"op": "transform", "shape": "10000x32"}).program.plan
    assert (len(plan.launches), plan.workspace_bytes) == (2, 0)


@pytest.mark.parametrize("template", ["warp_mma", "hopper_wgmma", "skinny_gemm"])
def test_no_matrix_unit_sums_more_terms_than_it_can_without_drifting(template):
    problem = parse_problem({"op": "gemm", "shape": "48x2048x3000000", "dtype": "fp16", "trans_b": True})
    (space,) = registry.spaces(problem, H100, [template]).values()
    assert problem.k / min(space.choices()["split_k"]) <= MATRIX_TERMS


@pytest.mark.parametrize(
    "fields",
    [
        {"op": "gemm", "shape": "1000x30001x777", "trans_b": True},
        {"op": "gemm", "shape": "513x1027x2049", "trans_a": True},
        {"op": "conv", "shape": "16x3x200x200,48x3x5x5", "stride": 2, "layout": "nhwc"},
        {"op": "conv", "shape": "16x192x30x30,192x12x3x3", "pad": 1, "layout": "nhwc"},
        {"op": "conv", "shape": "4x200x31x31,300x200x3x3", "pad": 1},
    ],
)
@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "gfx942", "gfx1201"])
def test_awkward_problems_stay_on_the_matrix_units(arch, fields):
    candidate = default(fields | {"dtype": "fp16"}, describe(arch))
    assert candidate.template.method(candidate.config) == "matrix"


def test_fp32_never_takes_tf32_and_a_device_without_it_computes_in_fp32():
    def methods(dtype, arch):
        spaces = registry.spaces(parse_problem({"op": "gemm", "shape": "512x512x512", "dtype": dtype}), describe(arch))
        return {template.method(space.config(0)) for template, space in spaces.items()}

    assert methods("fp32", "sm_90") == methods("tf32", "gfx1100") == methods("tf32", "sm_75") == {"direct"}
    assert methods("tf32", "sm_90") == {"direct", "matrix"}


def test_only_kernels_that_wait_start_early_and_only_on_hopper():
    problem = parse_problem({"op": "conv", "shape": "4x64x9x9,64x64x3x3", "dtype": "tf32"})
    for device in (H100, describe("sm_80"), MI300):
        for template, space in registry.spaces(problem, device).items():
            configs = [config for config in map(space.config, range(len(space))) if config.get("fetch") != 1]
            launches = template.program(problem, device, configs[0]).plan.launches
            assert {launch.early_start for launch in launches} == {device is H100}


@pytest.mark.parametrize(("fields", "lets"), [({}, 0), ({"constant_weights": True}, 1), ({"m_min": 1}, 0)])
def test_only_constant_weights_let_the_next_launch_start(fields, lets):
    source = default({"op": "gemm", "shape": "8x256x256", "dtype": "bf16", "trans_b": True} | fields).program.source
    assert f"#define LETS_NEXT_START {lets}" in source


def test_read_only_loads_rule_an_early_start_out():
    candidate = default({"op": "gemm", "shape": "256x256x256"})
    problem = parse_problem({"op": "gemm", "shape": "256x256x256"})
    plan = candidate.template.program(problem, H100, candidate.config | {"fetch": 1, "stages": 2}).plan
    assert not any(launch.early_start for launch in plan.launches)


def test_a_grid_too_long_for_amd_folds_into_two_dimensions():
    plan = default({"op": "gemm", "shape": "200000000x2x2x2"}, MI300).program.plan
    assert violation(plan, MI300) is None
    assert plan.launches[0].grid[1] > 1
    assert prod(plan.launches[0].grid) >= 200_000_000
