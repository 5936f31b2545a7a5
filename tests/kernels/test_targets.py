"""Every template, through every view, compiles with the vendors' real compilers."""

import re

import pytest

from hiptune.devices.targets import describe
from hiptune.kernels import registry
from hiptune.model.ops import parse_problem
from hiptune.tuner.limits import violation
from hiptune.tuner.verifier_source import verifier_source
from tests import code_object
from tests.running import compiled

pytestmark = pytest.mark.slow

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
    "gemm-fp64": ("tiled_gemm", {"op": "gemm", "shape": "4x500x300x200", "dtype": "fp64", "trans_a": True, **FUSED}),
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
    "winograd-weights": ("winograd", LAYER | {"shape": "8x32x28x28,32x32x7x7", "direction": "backward_weight"}),
    "depthwise-weights": ("patch_wgrad", LAYER | {"shape": "16x96x28x28,96x1x3x3", "direction": "backward_weight"}),
    "im2col": ("im2col", {"op": "im2col", "shape": "8x64x28x28,3x3", "groups": 2}),
    "transform": ("tensor_transform", {"op": "transform", "shape": "500x12"}),
    "transform-fp32": ("tensor_transform", {"op": "transform", "shape": "500x14", "dtype": "fp32"}),
    "transform-too-big-to-fuse": ("tensor_transform", {"op": "transform", "shape": "100x32"}),
}
INT4 = {"op": "gemm", "dtype": "bf16", "b_dtype": "int4", "b_scale": "group", "trans_b": True}
HALF = {"dtype": "fp16", "layout": "nhwc"}
MATRIX_CASES = {
    "gemm": ("warp_mma", {"op": "gemm", "shape": "2048x2048x1024", "dtype": "fp16"}),
    "linear": ("warp_mma", {"op": "gemm", "shape": "999x1001x1003", "dtype": "bf16", "trans_b": True, **FUSED}),
    "forward": ("warp_mma", LAYER | HALF),
    "residual": ("warp_mma", {"op": "conv", "shape": "8x64x28x28,256x64x1x1"} | HALF | FUSED | {"activation": "relu6"}),
    "forward-nchw": ("warp_mma", LAYER | {"dtype": "bf16"}),
    "backward_data": ("warp_mma", LAYER | HALF | {"direction": "backward_data", "stride": 2}),
    "backward_weight": ("warp_mma", LAYER | HALF | {"direction": "backward_weight"}),
    "skinny": ("skinny_gemm", {"op": "gemm", "shape": "20x5120x5120", "dtype": "bf16", "trans_b": True}),
    "int4": ("weight_only_gemm", INT4 | {"shape": "16x4096x14336", "b_zero": True}),
    "first-layer": ("patch_conv", CASES["first-layer"][1] | HALF),
    "narrow-groups": ("patch_conv", {"op": "conv", "shape": "16x128x40x40,128x4x3x3", "pad": 1} | HALF),
    "narrow-weights": (
        "patch_wgrad",
        LAYER | HALF | {"shape": "16x128x40x40,128x8x3x3", "direction": "backward_weight"},
    ),
}
HOPPER_CASES = {
    **{name: ("hopper_wgmma", fields) for name, (template, fields) in MATRIX_CASES.items() if template == "warp_mma"},
    "tf32-3d": ("hopper_wgmma", CASES["forward-3d-fp16"][1] | {"dtype": "tf32", "shape": "2x64x8x9x10,64x32x3x3x3"}),
    "int4": ("weight_only_wgmma", INT4 | {"shape": "100x1024x2048", "b_zero": True}),
}
MOE = {"op": "moe", "shape": "2x256x128x16x4", "dtype": "bf16"}
# Their products are kernels of the cases above, so one target each will do.
MOE_CASES = [
    pytest.param("gfx1100", "moe_fma", MOE, marks=pytest.mark.hiprtc),
    pytest.param("gfx942", "moe_skinny", MOE, marks=pytest.mark.hiprtc),
    pytest.param("sm_80", "moe_mma", MOE, marks=pytest.mark.nvrtc),
    pytest.param("sm_90", "moe_weight_only", MOE | {"b_dtype": "int4"}, marks=pytest.mark.nvrtc),
    pytest.param(
        "sm_90", "moe_weight_only_wgmma", MOE | {"b_dtype": "mxfp4", "b_scale": "group"}, marks=pytest.mark.nvrtc
    ),
    pytest.param("sm_90", "moe_wgmma", MOE | {"m_min": 1}, marks=pytest.mark.nvrtc),
]
MATRIX_INSTRUCTIONS = {"gfx90a": "v_mfma", "gfx942": "v_mfma", "gfx1100": "v_wmma", "gfx1201": "v_wmma"}


def in_turns(cases, *groups):
    """Each case for one architecture of each group, whose members get nearly the same code."""
    turns = ((group[number % len(group)], case) for group in groups for number, case in enumerate(cases))
    return pytest.mark.parametrize(
        ("arch", "case"), [pytest.param(*it.values, case, marks=it.marks) for it, case in turns]
    )


def test_the_cases_cover_every_template():
    cases = (*CASES.values(), *MATRIX_CASES.values(), *HOPPER_CASES.values(), *(it.values[1:] for it in MOE_CASES))
    assert {template for template, _ in cases} == set(registry.templates())


@in_turns(CASES, AMD[:2], AMD[2:], NVIDIA)
def test_the_default_config_compiles(arch, case):
    compile_default(arch, *CASES[case])


@in_turns(MATRIX_CASES, AMD[:2], AMD[2:3], AMD[3:], NVIDIA)
def test_a_matrix_template_compiles_to_matrix_instructions(arch, case):
    binary = compile_default(arch, *MATRIX_CASES[case])
    if arch in MATRIX_INSTRUCTIONS:
        assert any(line.startswith(MATRIX_INSTRUCTIONS[arch]) for line in code_object.disassemble(binary))


@pytest.mark.nvrtc
@pytest.mark.parametrize("case", HOPPER_CASES)
def test_the_hopper_template_compiles(case):
    compile_default("sm_90", *HOPPER_CASES[case])


@pytest.mark.parametrize(("arch", "name", "fields"), MOE_CASES)
def test_a_layer_of_experts_compiles_into_one_binary(arch, name, fields):
    binary = compile_default(arch, name, fields)
    assert all(kernel in binary for kernel in (b"up_", b"down_", b"weighted_sum"))


@pytest.mark.parametrize("case", ["gemm", "forward"])
@pytest.mark.parametrize("arch", AMD[2:])  # amd/test_cdna.py asks more of the others
def test_the_half_precision_default_multiplies_matrices_from_wide_loads(arch, case):
    listing = "\n".join(code_object.disassemble(compile_default(arch, None, MATRIX_CASES[case][1])))
    assert MATRIX_INSTRUCTIONS[arch] in listing
    assert re.search("global_load_(dwordx4|b128)", listing)
    assert re.search("ds_(read|load)_b128", listing)


@pytest.mark.hiprtc
@pytest.mark.parametrize(
    ("arch", "dtype", "size", "instruction"),
    [
        ("gfx90a", "tf32", 32, "v_mfma_f32_32x32x2f32"),
        ("gfx90a", "fp64", 16, "v_mfma_f64_16x16x4f64"),
        ("gfx942", "fp32", 16, "v_mfma_f32_16x16x4_f32"),
        ("gfx942", "tf32", 16, "v_mfma_f32_16x16x8_xf32"),
        ("gfx942", "tf32", 32, "v_mfma_f32_32x32x4_xf32"),
        ("gfx942", "fp64", 16, "v_mfma_f64_16x16x4_f64"),
    ],
)
def test_cdna_has_matrix_instructions_for_the_wide_types(arch, dtype, size, instruction):
    device, problem = describe(arch), parse_problem({"op": "gemm", "shape": "256x256x128", "dtype": dtype})
    ((template, space),) = registry.spaces(problem, device, ["warp_mma"]).items()
    config = next(config for config in map(space.config, range(len(space))) if config["mfma_size"] == size)
    listing = code_object.disassemble(compiled(device, template.program(problem, device, config).source))
    assert {line.split()[0] for line in listing if "mfma" in line} == {instruction}


LINEAR = {"op": "gemm", "shape": "999x1024x2048", "trans_b": True, "a_scale": "row", "b_scale": "column"}
BLOCKS = {"a_scale": "block", "b_scale": "block", "gated": True, "activation": "silu"}


@pytest.mark.hiprtc
@pytest.mark.parametrize(
    ("arch", "fields", "instruction"),
    [
        ("gfx90a", {"dtype": "int8", "trans_b": False}, "v_mfma_i32_16x16x16i8"),
        ("gfx942", {"dtype": "int8", "a_scale": "none", "b_scale": "none"}, "v_mfma_i32_16x16x32_i8"),
        ("gfx942", {"dtype": "fp8_e4m3fnuz"}, "v_mfma_f32_16x16x32_fp8_fp8"),
        ("gfx942", {"dtype": "fp8_e5m2fnuz", "b_dtype": "fp8_e4m3fnuz"} | BLOCKS, "v_mfma_f32_16x16x32_bf8_fp8"),
        ("gfx942", {"dtype": "fp8_e4m3fnuz", "shape": "8x4096x4096"}, "v_mfma_f32_16x16x32_fp8_fp8"),
        ("gfx1100", {"dtype": "int8"}, "v_wmma_i32_16x16x16_iu8"),
        ("gfx1201", {"dtype": "int8", "shape": "8x4096x4096"}, "v_wmma_i32_16x16x16_iu8"),
        ("gfx1201", {"dtype": "fp8_e4m3"} | BLOCKS, "v_wmma_f32_16x16x16_fp8_fp8"),
    ],
)
def test_8_bit_products_use_amds_8_bit_instructions(arch, fields, instruction):
    listing = code_object.disassemble(compile_default(arch, None, LINEAR | fields))
    assert {line.split()[0] for line in listing if line.startswith(MATRIX_INSTRUCTIONS[arch])} == {instruction}


@pytest.mark.nvrtc
@pytest.mark.parametrize(
    ("arch", "template", "fields"),
    [
        ("sm_80", "warp_mma", {"dtype": "int8"}),
        ("sm_80", "tiled_gemm", {"dtype": "fp8_e4m3"} | BLOCKS),
        ("sm_89", "warp_mma", {"dtype": "fp8_e5m2", "b_dtype": "fp8_e4m3"}),
        ("sm_89", "skinny_gemm", {"dtype": "fp8_e4m3", "shape": "8x4096x4096"} | BLOCKS),
        ("sm_90", "hopper_wgmma", {"dtype": "fp8_e4m3"} | BLOCKS),
        ("sm_90", "hopper_wgmma", {"dtype": "int8", "a_scale": "none", "b_scale": "none"}),
    ],
)
def test_8_bit_products_compile_for_nvidia(arch, template, fields):
    compile_default(arch, template, LINEAR | fields)


@pytest.mark.parametrize(
    ("arch", "template", "fields"),
    [
        pytest.param(*case, marks=pytest.mark.nvrtc if case[0].startswith("sm") else pytest.mark.hiprtc)
        for case in [
            ("sm_80", "weight_only_gemm", {"b_dtype": "int8", "b_zero": True}),
            ("sm_90", "weight_only_gemm", {"b_dtype": "fp8_e4m3", "b_scale": "column"}),
            ("sm_90", "hopper_wgmma", {"b_dtype": "mxfp4", "gated": True}),
            ("gfx90a", "warp_mma", {"dtype": "fp16"}),
            ("gfx942", "weight_only_gemm", {"b_dtype": "fp8_e4m3fnuz", "b_scale": "block"}),
        ]
    ],
)
def test_quantized_weights_compile(arch, template, fields):
    compile_default(arch, template, INT4 | {"shape": "60x1024x2048"} | fields)


@pytest.mark.nvrtc
def test_the_most_crowded_fp64_configs_leave_the_matrix_instruction_its_registers():
    device, problem = describe("sm_90"), parse_problem({"op": "gemm", "shape": "9000x64x8x8", "dtype": "fp64"})
    ((template, space),) = registry.spaces(problem, device, ["warp_mma"]).items()
    configs = map(space.config, range(len(space)))
    crowded = max(configs, key=lambda config: config["resident"] * config["warps_m"] * config["warps_n"])
    assert compiled(device, template.program(problem, device, crowded).source)
    compile_default("sm_90", "tensor_transform", {"op": "transform", "shape": "9000x7"})


def compile_default(arch, template, fields):
    """On AMD, also checks that no kernel uses scratch memory, and on CDNA that none passes a barrier too early."""
    device = describe(arch)
    program = registry.default_candidate(parse_problem(fields), device, template and [template]).program
    assert violation(program.plan, device) is None
    binary = compiled(device, program.source)
    assert not arch.startswith("gfx9") or not code_object.barriers_with_stores_pending(binary)
    for launch in program.plan.launches:
        if device.backend == "hip":
            kernel = code_object.kernels(binary)[launch.kernel]
            assert (kernel.scratch_bytes, kernel.warp_size) == (0, device.warp_size)
            assert list(kernel.arg_sizes) == [8] * len(launch.args)
        else:
            assert f".text.{launch.kernel}\0".encode() in binary
    return binary


@pytest.mark.parametrize("case", ["gemm-split-bf16", "forward-3d-fp16", "im2col", "transform"])
@pytest.mark.parametrize("arch", [AMD[1], AMD[2], NVIDIA[1]])
def test_the_verifier_compiles(arch, case):
    assert b"compare_projection" in compiled(describe(arch), verifier_source(parse_problem(CASES[case][1]), 0))


@pytest.mark.hiprtc
def test_the_transform_uses_matrix_instructions_on_cdna():
    device, problem = describe("gfx942"), parse_problem(CASES["transform"][1])
    ((template, space),) = registry.spaces(problem, device).items()
    config = next(config for config in map(space.config, range(len(space))) if config["matrix"])
    listing = code_object.disassemble(compiled(device, template.program(problem, device, config).source))
    assert any("v_mfma_f64_16x16x4" in line for line in listing)
