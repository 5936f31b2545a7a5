"""Quantized, gated and mixed products agree with NumPy, on random configs of every template that serves them."""

from random import Random

import numpy as np
import pytest

from hiptune.kernels import registry
from hiptune.kernels.planning.tiling import Tiling
from hiptune.model.ops import parse_problem
from hiptune.tuner.limits import violation
from tests import oracle
from tests.kernels.test_properties import EXAMPLES, HOPPERS, RDNA, on_every_matrix_unit
from tests.problems import epilogue, extent
from tests.running import FORWARD, GPU, MACHINES, device_for, hopper_for, poisoned, run, strided

FP8, FNUZ = ["fp8_e4m3", "fp8_e5m2"], ["fp8_e4m3fnuz", "fp8_e5m2fnuz"]
WEIGHTS = {"op": "gemm", "shape": "8x256x32", "dtype": "bf16", "trans_b": True}
ROUNDING = {"fp64": 2.0**-50, "fp32": 2.0**-21, "tf32": 2.0**-21, "fp16": 2.0**-10, "bf16": 2.0**-7, "int32": 0}


def serving_gemm(random, most_rows=150):
    """Mostly as a Linear layer lies, and with a depth that needs no packing."""
    family = random.choice([FP8, FP8, FP8, FNUZ, ["int8"], ["int8"], ["fp16"], ["bf16"], ["fp32"]])
    k = random.choice([16 * random.randint(1, 40), 128 * random.randint(1, 5), extent(random, 300)])
    fields = {"op": "gemm", "dtype": random.choice(family), "b_dtype": random.choice(family), "k": k}
    fields |= {"m": extent(random, most_rows), "n": extent(random, 300), "batch": random.choice([1, 1, 1, 2])}
    fields |= {"trans_a": random.random() < 0.1, "trans_b": random.random() < 0.8}
    fields |= {"stride_b": 0} if random.random() < 0.2 else {}
    if family == ["int8"] and random.random() < 0.3:
        return parse_problem(fields)
    fields |= epilogue(random) | {"gated": random.random() < 0.35}
    if family[0] in ("fp16", "bf16", "fp32"):
        return parse_problem(fields | random.choice([{"gated": True}, {"out_dtype": "fp32"}]))
    fields |= {
        "out_dtype": random.choice(["bf16", "fp16", "fp32"]),
        "a_scale": random.choice(["none", "tensor", "row", "block"]),
        "b_scale": random.choice(["none", "tensor", "column", "block"]),
        "fast_accumulation": family != ["int8"] and random.random() < 0.25,
    }
    if fields["gated"] and fields["b_scale"] == "block":
        fields["n"] = 128 * random.randint(1, 3)
    return parse_problem(fields)


def weight_only_gemm(random, most_rows=150):
    b_dtype = random.choice(["int4", "int4", "int4", "mxfp4", "int8", "int8", random.choice(FP8 + FNUZ), FP8[0]])
    b_scale = "group" if b_dtype == "mxfp4" else random.choice(["none", "tensor", "column", "block", *["group"] * 4])
    fields = {"op": "gemm", "dtype": random.choice(["fp16", "bf16"]), "b_dtype": b_dtype, "b_scale": b_scale}
    fields |= {"m": extent(random, random.choice([16, most_rows])), "n": extent(random, 200)}
    fields |= {"k": random.choice([32 * random.randint(1, 40), 2 * extent(random, 150)])}
    fields |= {"batch": random.choice([1, 1, 1, 2]), "trans_a": random.random() < 0.1, "trans_b": random.random() < 0.8}
    fields |= {"stride_b": 0} if random.random() < 0.3 else {}
    fields |= {"out_dtype": "fp32"} if random.random() < 0.3 else {}
    fields |= epilogue(random) | {"gated": random.random() < 0.3}
    fields["b_zero"] = b_dtype in ("int4", "int8") and b_scale != "none" and random.random() < 0.5
    if b_scale == "group":
        fields["group_size"] = size = random.choice([16, 32, 64, 128, 128, 256])
        fields["k"] += -fields["k"] % size
    if fields["gated"] and b_scale == "block":
        fields["n"] = 128
    return parse_problem(fields)


@pytest.mark.parametrize("seed", range(EXAMPLES))
@pytest.mark.parametrize("machine", [MACHINES[0], MACHINES[2]])
def test_conversion_on_the_fma_loop(machine, seed):
    check(device_for(machine), "tiled_gemm", seed)


@pytest.mark.parametrize("name", ["warp_mma", "skinny_gemm"])
@on_every_matrix_unit
def test_warp_level_instructions(machine, name, seed):
    device = device_for(machine)
    if device.info.matrix == "none":
        pytest.skip("needs matrix instructions")
    check(device, name, seed)


@pytest.mark.parametrize("seed", range(2 * EXAMPLES))
@pytest.mark.parametrize("machine", HOPPERS)
def test_the_hopper_loop(machine, seed):
    check(hopper_for(machine), "hopper_wgmma", seed)


@pytest.mark.parametrize("seed", range(EXAMPLES // 2))
@pytest.mark.parametrize(
    ("machine", "name"),
    [
        *(pytest.param(*it.values, "weight_only_gemm", marks=it.marks) for it in MACHINES + RDNA),
        *(pytest.param(*it.values, name, marks=it.marks) for it in MACHINES[1:] for name in ("tiled_gemm", "warp_mma")),
        *(pytest.param(*it.values, "hopper_wgmma", marks=it.marks) for it in HOPPERS),
        *(pytest.param(*it.values, "weight_only_wgmma", marks=it.marks) for it in HOPPERS),
    ],
    ids=lambda it: it if isinstance(it, str) else "-".join(map(str, it)),
)
def test_quantized_weights(machine, name, seed):
    device = device_for(machine)
    if not registry.templates()[name].is_offered(parse_problem(WEIGHTS | {"b_dtype": "int8"}), device.info):
        pytest.skip("needs other matrix instructions")
    check(device, name, seed, weight_only_gemm)


@pytest.mark.parametrize("seed", range(EXAMPLES // 2))
@pytest.mark.parametrize(("name", "draw"), [("skinny_gemm", serving_gemm), ("weight_only_gemm", weight_only_gemm)])
def test_a_prefetch_stays_inside_the_weights(name, draw, seed, monkeypatch):
    monkeypatch.setattr(Tiling, "_lets_next_start", True)
    check(device_for(FORWARD), name, seed, draw)


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
@pytest.mark.parametrize("b_dtype", ["int4", "mxfp4", "int8", "fp8_e4m3", "fp8_e5m2fnuz"])
@pytest.mark.parametrize(
    ("machine", "name"),
    [
        pytest.param(FORWARD, "weight_only_gemm", id="cpu"),
        *(pytest.param(GPU, it, id=it, marks=pytest.mark.gpu) for it in ("weight_only_gemm", "weight_only_wgmma")),
    ],
)
def test_every_weight_is_converted_exactly_in_registers(machine, name, b_dtype, dtype):
    """Each column has one byte throughout, and each token picks one value. Scales and zero points reach their ends."""
    device, integers = device_for(machine), b_dtype.startswith("int")
    fields = {"dtype": dtype, "b_dtype": b_dtype, "b_scale": "group", "group_size": 32, "b_zero": integers}
    problem = parse_problem(WEIGHTS | fields | {"out_dtype": "fp32"})
    if not registry.templates()[name].is_offered(problem, device.info):
        pytest.skip("needs other matrix instructions")
    program = registry.default_candidate(problem, device.info, [name]).program
    given = {
        "a": np.eye(8, 32),
        "b": np.arange(256, dtype=np.uint8).view(oracle.TYPES[b_dtype]),
        "b_scale": np.resize([114, 127, 140] if b_dtype == "mxfp4" else [0.5, 1], 256),
        "b_zero": np.resize([0, 7, 15] if b_dtype == "int4" else [-128, 0, 127], 256),
    }
    inputs, result = run(device, program, None, given=given)
    np.testing.assert_array_equal(strided(result, problem.output), oracle.compute(problem, inputs))


@pytest.mark.parametrize("dtype", [*FP8, *FNUZ])
@pytest.mark.parametrize("machine", [MACHINES[0], MACHINES[2]])
def test_every_fp8_value_is_converted_exactly(machine, dtype):
    device = device_for(machine)
    problem = parse_problem({"op": "gemm", "shape": "256x1x1", "dtype": dtype, "out_dtype": "fp32"})
    program = registry.default_candidate(problem, device.info, ["tiled_gemm"]).program
    values = np.arange(256, dtype=np.uint8).view(oracle.TYPES[dtype]).astype(np.float32)
    _, result = run(device, program, lambda shape: values.reshape(shape) if shape[1] > 1 else 1)
    np.testing.assert_array_equal(result, values)


def quantized_weights(problem, numbers):
    """Any nibbles, and the zero points and exponents that go with them."""
    ranges = {"int4": (0, 256), "mxfp4": (0, 256), "uint8": (0, 16), "e8m0": (125, 129)}
    return {it.name: numbers.integers(*ranges[it.dtype], it.shape) for it in problem.inputs if it.dtype in ranges}


def check(device, name, seed, draw=serving_gemm):
    template, random = registry.templates()[name], Random(f"{name} {device.info.matrix} {seed}")
    drawn = (draw(random, 64 if name == "skinny_gemm" else 200) for _ in range(200))
    drawn = (problem.model_copy(update={"constant_weights": seed % 2 == 0}) for problem in drawn)
    served = (problem for problem in drawn if template.is_offered(problem, device.info))
    problem, space = next((p, space) for p in served if len(space := template.space(p, device.info)))
    config = space.config(random.randrange(len(space)))
    print(problem.model_dump_json(exclude_defaults=True), config)
    program = template.program(problem, device.info, config)
    assert violation(program.plan, device.info) is None

    # Sums of these are exact, also as scales, so one wrong term or scale shows.
    numbers = np.random.default_rng(seed)
    in_place = problem.beta != 0 and random.random() < 0.5
    given = quantized_weights(problem, numbers)
    inputs, memory = run(device, program, lambda shape: numbers.choice([-2, -1, 1, 2], shape), in_place, given)
    expected, result = oracle.compute(problem, inputs), strided(memory, problem.output)
    fits = np.abs(expected) < (65000 if result.dtype == np.float16 else np.inf)
    slack = 3e-7 * np.abs(expected).max() * (problem.output.dtype != "int32")
    rounding = ROUNDING[problem.output.dtype]
    np.testing.assert_allclose(result.astype(np.float64)[fits], expected[fits], rtol=rounding, atol=slack)
    result[...] = poisoned(problem.output)[0]
    assert np.isnan(memory.astype(np.float64)).all() or (memory == -1).all(), "a gap in the output was written"
