"""Constant weights are packed by launches of their own, after which a call needs only the packed form."""

import numpy as np
import pytest

from hiptune.kernels import registry
from hiptune.model.errors import HiptuneError
from hiptune.model.ops import parse_problem
from tests import oracle
from tests.running import FORWARD, GPU, HOPPER_DOUBLE, device_for, run, strided
from tests.service.bare import NVIDIA

CONV = {"op": "conv", "shape": "2x8x9x8,16x8x3x3", "pad": 1, "constant_weights": True}
GEMM = {"op": "gemm", "shape": "20x24x64", "constant_weights": True}
GRADIENT = CONV | {"direction": "backward_data"}
CASES = {
    "repacked": (CONV | {"bias": True}, "implicit_gemm", "repack"),
    "gaps": (GRADIENT | {"stride": 4}, "implicit_gemm", "repack"),
    "winograd": (CONV, "winograd", None),
    "winograd-gradient": (GRADIENT | {"layout": "nhwc"}, "winograd", None),
    "image-too": (CONV | {"dtype": "fp16"}, "warp_mma", "pack"),
    "gated": (GEMM | {"dtype": "bf16", "gated": True}, "warp_mma", "pack"),
    "hopper-conv": (GRADIENT | {"dtype": "fp16", "stride": 2}, "hopper_wgmma", "pack"),
    "hopper-bytes": (GEMM | {"dtype": "int8"}, "hopper_wgmma", "pack"),
}


def planned(fields, name, parameter, device):
    problem = parse_problem(fields)
    [(template, space)] = registry.spaces(problem, device, [name]).items()
    config = next(it for it in map(space.config, range(len(space))) if not parameter or it[parameter])
    return problem, template.program(problem, device, config)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)], ids=["cpu", "gpu"])
def test_a_call_reads_only_the_packed_weights(on_gpu, case):
    fields, name, _ = CASES[case]
    device = device_for(GPU if on_gpu else HOPPER_DOUBLE if name == "hopper_wgmma" else FORWARD)
    if not registry.templates()[name].is_offered(parse_problem(fields), device.info):
        pytest.skip("needs other matrix instructions")
    problem, program = planned(*CASES[case], device.info)
    first, *others = program.plan.launches
    assert (program.plan.format, first.binds, any(it.binds for it in others)) == (2, True, False)
    assert first.buffers == {*problem.constant_operands, "packed"}
    inputs, memory = run(device, program, lambda shape: np.random.default_rng(0).choice([-1, 1], shape))
    np.testing.assert_allclose(
        strided(memory, problem.output).astype(float), oracle.compute(problem, inputs), rtol=2**-8, atol=1e-3
    )


@pytest.mark.parametrize(
    "fields",
    [
        {"dtype": "int8", "shape": "20x24x65"},
        {"dtype": "int8", "batch": 2, "stride_b": 0},
        {"dtype": "bf16", "b_dtype": "int4"},
        {"dtype": "int8", "constant_weights": False},
    ],
)
def test_weights_that_change_and_quantized_ones_that_would_grow_are_packed_on_every_call(fields):
    _, program = planned(GEMM | fields, "hopper_wgmma", "pack", NVIDIA.device)
    assert (program.plan.packed_bytes, program.plan.packed_operands) == (0, [])
    assert "packed_bytes" not in program.plan.model_dump_json()


def test_a_weight_gradient_has_no_constant_weights():
    with pytest.raises(HiptuneError, match="constant_weights: must be false"):
        parse_problem(CONV | {"direction": "backward_weight"})
