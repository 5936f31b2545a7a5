"""The references agree with NumPy, and the verifier notices one wrong element, in full or through projections."""

from contextlib import closing
from random import Random

import numpy as np
import pytest

from hiptune.kernels.references import reference
from hiptune.model.ops import parse_problem
from hiptune.tuner.judge import WrongResult
from hiptune.tuner.tolerance import exact_range, tolerance
from hiptune.tuner.verifier import Verifier
from hiptune.tuner.verifier_source import FULL_REFERENCE_FLOPS, verifier_source
from tests import oracle
from tests.problems import FAMILIES
from tests.running import FORWARD, GPU, compiled, device_for, poisoned, strided

machines = pytest.mark.parametrize(
    "machine", [pytest.param(FORWARD, id="cpu"), pytest.param(GPU, id="gpu", marks=pytest.mark.gpu)]
)


class NumpyCandidate:
    """Stands in for a kernel: reads the verifier's inputs, and writes what NumPy makes of them."""

    def __init__(self, device, problem, spoil=None):
        self.device, self.problem, self.spoil = device, problem, spoil

    def __call__(self, addresses):
        problem = self.problem
        self.inputs = {}
        for operand in problem.inputs:
            raw = bytearray(self.device.download(addresses[operand.name], operand.span_bytes))
            self.inputs[operand.name] = strided(np.frombuffer(raw, oracle.TYPES[operand.dtype]), operand)
        self.exact = oracle.compute(problem, self.inputs)
        result, memory = self.exact.copy(), poisoned(problem.output)
        if self.spoil is not None:
            result.flat[self.spoil] += max(1, abs(result.flat[self.spoil]) / 32)
        strided(memory, problem.output)[...] = result
        self.device.upload(addresses["out"], memory.tobytes())


def verifier_for(device, problem, flops=FULL_REFERENCE_FLOPS):
    return closing(Verifier(device, problem, compiled(device.info, verifier_source(problem, flops)), flops))


@machines
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("family", ["gemm", "forward", "backward_data", "backward_weight", "im2col", "transform"])
def test_the_reference_accepts_numpy_and_nothing_else(machine, family, seed):
    device, random = device_for(machine), Random(f"reference {family} {seed}")
    problem = next(p for p in iter(lambda: FAMILIES[family][1](random), None) if reference(p).flops < 2e8)
    with verifier_for(device, problem) as verifier:
        for integers in (True, False):
            verifier.check(NumpyCandidate(device, problem), 0, "direct", integers)
            spoiled = NumpyCandidate(device, problem, random.randrange(problem.output.count))
            with pytest.raises(WrongResult, match="the element at offset"):
                verifier.check(spoiled, 0, "direct", integers)


CONV = {"op": "conv", "shape": "3x12x9x8,10x6x3x2", "pad": 1, "stride": [2, 1]}


@machines
@pytest.mark.parametrize(
    "fields",
    [
        {"op": "gemm", "shape": "2x37x41x300", "dtype": "bf16", "trans_b": True, "bias": True, "beta": 1},
        CONV | {"layout": "nhwc"},
        CONV | {"direction": "backward_data"},
        CONV | {"direction": "backward_weight", "dtype": "fp16"},
    ],
)
def test_projections_find_a_wrong_element_that_no_sample_covers(machine, fields):
    device, problem = device_for(machine), parse_problem(fields)
    with verifier_for(device, problem, flops=1) as verifier:
        verifier.check(NumpyCandidate(device, problem), 0, "direct", True)
        for element in (0, problem.output.count // 2, problem.output.count - 1):
            with pytest.raises(WrongResult, match="random projection"):
                verifier.check(NumpyCandidate(device, problem, element), 0, "direct", True)
        verifier.check(NumpyCandidate(device, problem), 0, "direct", False)


@pytest.mark.parametrize(
    "fields",
    [
        {"op": "gemm", "shape": "9x10x60001"},
        {"op": "conv", "shape": "1x4096x5x5,8x2048x3x3", "pad": 1},
        {"op": "conv", "shape": "1x1x40100,4x1x20000", "dilation": 2},
        {"op": "conv", "shape": "1x6x5x5,8192x3x3x3", "direction": "backward_data"},
        {"op": "conv", "shape": "1x3x500x400,4x3x3x3", "stride": 2, "direction": "backward_weight"},
    ],
)
def test_long_half_sums_of_nonzero_terms_stay_exact(fields):
    device, problem = device_for(FORWARD), parse_problem(fields | {"dtype": "bf16"})
    candidate = NumpyCandidate(device, problem)
    with verifier_for(device, problem) as verifier:
        verifier.check(candidate, 0, "direct", True)
    assert all((array.astype(float) != 0).all() for array in candidate.inputs.values())
    assert 8 < np.abs(candidate.exact).max() < exact_range(problem.dtype)


@pytest.mark.parametrize(("method", "terms"), [("direct", 500_000), ("winograd2", 9 * 2048), ("winograd4", 9 * 2048)])
def test_bounds_are_below_what_tf32_reaches_in_one_element_of_a_thousand(method, terms):
    dtype = parse_problem({"op": "gemm", "shape": "1x1x1"}).dtype
    assert tolerance(dtype, method, terms, integers=False).relative < 3.3 * 2.6e-4
