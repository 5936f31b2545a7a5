"""Every template, through every view, compiles with the vendors' real compilers."""

import pytest

from hiptune.devices.targets import describe
from hiptune.kernels import registry
from hiptune.model.ops import parse_problem
from hiptune.tuner.limits import violation
from hiptune.tuner.verifier_source import verifier_source
from tests import code_object
from tests.running import compiled

AMD = [pytest.param(arch, marks=pytest.mark.hiprtc) for arch in ("gfx90a", "gfx942", "gfx1100", "gfx1201")]
NVIDIA = [pytest.param(arch, marks=pytest.mark.nvrtc) for arch in ("sm_80", "sm_90")]

LAYER = {"op": "conv", "shape": "8x64x28x28,96x64x3x3", "pad": 1}
FUSED = {"bias": True, "beta": 1, "activation": "gelu"}
CASES = {
    "gemm": ("tiled_gemm", {"op": "gemm", "shape": "2048x2048x1024"}),
    "gemm-split-bf16": (
        "tiled_gemm",
        {"op": "gemm", "shape": "33x70x50000", "dtype": "bf16", "trans_b": True, **FUSED},
    ),
    "gemm-fp64": (
        "tiled_gemm",
        {"op": "gemm", "shape": "4x500x300x200", "dtype": "fp64", "trans_a": True, **FUSED},
    ),
    "forward": ("implicit_gemm", LAYER),
    "forward-3d-fp16": (
        "implicit_gemm",
        {"op": "conv", "shape": "2x32x8x9x10,64x16x3x3x3", "layout": "nhwc", "dtype": "fp16", **FUSED},
    ),
    "backward_data": ("implicit_gemm", LAYER | {"direction": "backward_data", "stride": [2, 4]}),
    "backward_weight": ("implicit_gemm", LAYER | {"direction": "backward_weight"}),
    "explicit": ("explicit_gemm", LAYER),
    "pointwise": ("pointwise", {"op": "conv", "shape": "32x48x40x40,80x48x1x1"}),
    "first-layer": ("direct_conv", {"op": "conv", "shape": "16x3x128x128,32x3x5x5", "stride": 2, "pad": 2}),
    "depthwise": (
        "direct_conv",
        {"op": "conv", "shape": "16x128x28x28,128x1x5x5", "pad": 2, "layout": "nhwc", "dtype": "fp16"},
    ),
    "winograd": ("winograd", LAYER | {"bias": True, "activation": "silu"}),
    "im2col": ("im2col", {"op": "im2col", "shape": "8x64x28x28,3x3", "groups": 2}),
    "transform": ("tensor_transform", {"op": "transform", "shape": "500x12"}),
    "transform-fp32": ("tensor_transform", {"op": "transform", "shape": "500x14", "dtype": "fp32"}),
    "transform-too-big-to-fuse": ("tensor_transform", {"op": "transform", "shape": "100x32"}),
}


def test_the_cases_cover_every_template():
    assert {template for template, _ in CASES.values()} == set(registry.templates())


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("arch", AMD + NVIDIA)
def test_the_default_config_compiles(arch, case):
    device, (template, fields) = describe(arch), CASES[case]
    program = registry.default_candidate(parse_problem(fields), device, [template]).program
    assert violation(program.plan, device) is None
    binary = compiled(device, program.source)
    for launch in program.plan.launches:
        if device.backend == "hip":
            kernel = code_object.kernels(binary)[launch.kernel]
            assert (kernel.scratch_bytes, kernel.warp_size) == (0, device.warp_size)
            assert list(kernel.arg_sizes) == [8] * len(launch.args)
        else:
            assert f".text.{launch.kernel}\0".encode() in binary


@pytest.mark.parametrize("case", ["gemm-split-bf16", "forward-3d-fp16", "im2col", "transform"])
@pytest.mark.parametrize("arch", [AMD[1], AMD[2], NVIDIA[1]])
def test_the_verifier_compiles(arch, case):
    assert b"compare_projection" in compiled(
        describe(arch), verifier_source(parse_problem(CASES[case][1]), 0)
    )


@pytest.mark.hiprtc
def test_the_transform_uses_matrix_instructions_on_cdna():
    device, problem = describe("gfx942"), parse_problem(CASES["transform"][1])
    ((template, space),) = registry.spaces(problem, device).items()
    config = next(config for config in map(space.config, range(len(space))) if config["matrix"])
    listing = code_object.disassemble(compiled(device, template.program(problem, device, config).source))
    assert any("v_mfma_f64_16x16x4" in line for line in listing)
