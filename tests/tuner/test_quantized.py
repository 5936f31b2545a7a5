"""The verifier keeps its standard on quantized and gated products."""

from random import Random

import numpy as np
import pytest

from hiptune.model.ops import parse_problem
from hiptune.tuner.verifier import WrongResult
from tests import oracle
from tests.kernels.test_serving_products import serving_gemm, weight_only_gemm
from tests.running import device_for, poisoned, strided
from tests.tuner.test_verifier import NumpyCandidate, machines, verifier_for

FP8 = {"op": "gemm", "shape": "24x256x2304", "dtype": "fp8_e4m3", "trans_b": True}
INT4 = {"dtype": "bf16", "b_dtype": "int4", "b_scale": "group"}


class Faulty(NumpyCandidate):
    """Writes what `fault` makes of the verifier's inputs."""

    def __init__(self, device, problem, fault):
        super().__init__(device, problem)
        self.fault = fault

    def __call__(self, addresses):
        super().__call__(addresses)
        memory, inputs = poisoned(self.problem.output), {name: it.astype(float) for name, it in self.inputs.items()}
        strided(memory, self.problem.output)[...] = self.fault(self.problem, inputs)
        self.device.upload(addresses["out"], memory.tobytes())


def one_term_dropped(problem, inputs):
    result = oracle.compute(problem, inputs)
    inputs["a"][0, 5, 700] = 0
    dropped = oracle.compute(problem, inputs)
    column = np.argmax(result[0, 5] > 1) if problem.gated else 9  # a closed gate hides anything
    result[0, 5, column] = dropped[0, 5, column]
    return result


def one_scale_misplaced(name):
    def fault(problem, inputs):
        scales = inputs[name].reshape(-1)
        place = np.flatnonzero(scales[1:] != scales[:-1])[0]
        scales[place] = scales[place + 1]
        return oracle.compute(problem, inputs | {name: scales.reshape(inputs[name].shape)})

    return fault


def no_zero_points(problem, inputs):
    return oracle.compute(problem, {name: it for name, it in inputs.items() if name != "b_zero"})


def with_weights_rounded_to(dtype):
    def fault(problem, inputs):
        weights = oracle.scaled(problem, inputs, "b").astype(oracle.TYPES[dtype])
        return inputs["a"] @ weights.astype(float)

    return fault


def in_a_narrow_unit(promoted):
    """Each instruction's 32 terms join a sum that keeps 13 bits of fraction."""

    def fault(problem, inputs):
        total, narrow = np.zeros((2, problem.m, problem.n), np.float32)
        for k in range(0, problem.k, 32):
            narrow += inputs["a"][0, :, k : k + 32] @ inputs["b"][0, k : k + 32]
            narrow = (narrow.view(np.uint32) & 0xFFFFFC00).view(np.float32)
            if promoted and k % 128 == 96:
                total, narrow = total + narrow, 0 * narrow
        return total + narrow

    return fault


@machines
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("draw", [serving_gemm, weight_only_gemm])
def test_the_reference_accepts_numpy(machine, draw, seed):
    device, problem = device_for(machine), draw(Random(seed), 40)
    with verifier_for(device, problem) as verifier:
        for integers in (True, False):
            verifier.check(NumpyCandidate(device, problem), 0, "direct", integers)


@machines
@pytest.mark.parametrize(
    "fields",
    [
        {"a_scale": "block", "b_scale": "block"},
        {"a_scale": "row", "b_scale": "column", "gated": True, "activation": "silu", "out_dtype": "fp16"},
        {"dtype": "int8"},
        INT4 | {"b_zero": True},
        INT4 | {"b_dtype": "mxfp4"},
        INT4 | {"b_dtype": "int8", "b_scale": "column", "b_zero": True},
    ],
)
def test_one_dropped_term_or_one_misplaced_scale_shows(machine, fields):
    device, problem = device_for(machine), parse_problem(FP8 | fields)
    with verifier_for(device, problem) as verifier:
        verifier.check(NumpyCandidate(device, problem), 0, "matrix", integers=True)
        names = [name for name in fields if name.endswith(("scale", "zero"))]
        for fault in (one_term_dropped, *map(one_scale_misplaced, names), *[no_zero_points] * problem.b_zero):
            with pytest.raises(WrongResult, match="the element at offset"):
                verifier.check(Faulty(device, problem, fault), 0, "matrix", integers=True)


@machines
@pytest.mark.parametrize("out_dtype", ["bf16", "fp32"])
def test_skipping_the_promotion_needs_fast_accumulation(machine, out_dtype):
    device, strict = device_for(machine), parse_problem(FP8 | {"out_dtype": out_dtype})
    fast = parse_problem(FP8 | {"out_dtype": out_dtype, "fast_accumulation": True})
    with verifier_for(device, strict) as verifier:
        with pytest.raises(WrongResult, match="the element at offset"):
            verifier.check(Faulty(device, strict, in_a_narrow_unit(promoted=False)), 0, "matrix", integers=True)
        for integers in (True, False):
            verifier.check(Faulty(device, strict, in_a_narrow_unit(promoted=True)), 0, "matrix", integers)
    with verifier_for(device, fast) as verifier:
        for integers in (True, False):
            verifier.check(Faulty(device, fast, in_a_narrow_unit(promoted=False)), 0, "matrix", integers)


@machines
def test_a_scaled_weight_may_be_rounded_to_the_type_of_a_but_to_no_coarser_one(machine):
    device, problem = device_for(machine), parse_problem(FP8 | INT4 | {"dtype": "fp16", "out_dtype": "fp32"})
    with verifier_for(device, problem) as verifier:
        verifier.check(Faulty(device, problem, with_weights_rounded_to("fp16")), 0, "matrix", integers=False)
        with pytest.raises(WrongResult, match="the element at offset"):
            verifier.check(Faulty(device, problem, with_weights_rounded_to("bf16")), 0, "matrix", integers=False)
