"""The verifier on ops whose rows go to groups or to experts."""

import numpy as np
import pytest

from hiptune.devices.targets import describe
from hiptune.model.ops import parse_problem
from hiptune.tuner.buffers import Buffers
from hiptune.tuner.judge import FRESH, Pattern, WrongResult
from hiptune.tuner.verifier_source import verifier_source
from tests import oracle
from tests.running import FORWARD, compiled, device_for, strided
from tests.tuner.test_verifier import machines, verifier_for

GROUPED = {"op": "grouped_gemm", "shape": "5x23x12x256", "bias": True, "beta": 1, "gated": True, "ldc": 16}
GROUPED |= {"dtype": "fp8_e4m3", "a_scale": "block", "b_scale": "column", "trans_b": True}
MOE = {"op": "moe", "shape": "9x256x128x7x3"}
INT4 = MOE | {"dtype": "bf16", "b_dtype": "int4", "b_scale": "group", "group_size": 64, "b_zero": True}


def read(device, addresses, operand):
    memory = np.frombuffer(bytearray(device.download(addresses[operand.name], operand.span_bytes)), np.uint8)
    return memory.view(oracle.TYPES[operand.dtype])


def candidate(device, problem, fault=None):
    """Writes what NumPy makes of the inputs, once `fault` has changed them, and leaves other rows alone."""

    def run(addresses):
        inputs = {it.name: strided(read(device, addresses, it), it).astype(float) for it in problem.inputs}
        if "offsets" in inputs:
            inputs["offsets"] = np.maximum.accumulate(inputs["offsets"].clip(0, problem.m))
        if fault:
            fault(inputs)
        result, memory = oracle.compute(problem, inputs), read(device, addresses, problem.output)
        assert np.abs(result[~np.isnan(result)]).max(initial=0) < 60_000
        rows = int(inputs.get("offsets", [problem.m])[-1])
        strided(memory, problem.output)[:rows] = result[:rows]
        device.upload(addresses["out"], memory.tobytes())

    return run


def complaints(device, verifier, problem, fault=None):
    """Of every check that a winner gets."""
    found = []
    settings = [FRESH, *verifier.settings_in_use(0), *verifier.rare_settings()]
    for integers, setting in [*((True, it) for it in settings), (False, FRESH)]:
        try:
            verifier.check(candidate(device, problem, fault), 0, "matrix", integers, setting)
        except WrongResult as error:
            found.append(str(error))
    return found


def to_the_last_row(inputs):
    inputs["offsets"][-1] = len(inputs["a"])


def at_most_16_rows(inputs):
    inputs["offsets"] = np.diff(inputs["offsets"], prepend=0).clip(0, 16).cumsum()


def one_bias(inputs):
    inputs["bias"][:] = inputs["bias"][0]


@machines
def test_grouped_products(machine):
    device, problem = device_for(machine), parse_problem(GROUPED)
    with verifier_for(device, problem) as verifier:
        assert complaints(device, verifier, problem) == []
        assert "after its groups, when many rows were" in complaints(device, verifier, problem, to_the_last_row)[0]
        assert "all the rows went to one" in complaints(device, verifier, problem, at_most_16_rows)[0]
        assert "should be" in complaints(device, verifier, problem, one_bias)[0]

        def writes_where_the_offsets_point(addresses):
            if read(device, addresses, problem.inputs[4]).max() > problem.m:
                device.fill(addresses["out"] + problem.output.span_bytes, 0, 2)

        hostile = next(it for it in verifier.rare_settings() if it.pattern is Pattern.HOSTILE)
        with pytest.raises(WrongResult, match="past the end"):
            verifier.check(writes_where_the_offsets_point, 0, "matrix", True, hostile)


def clamped(inputs):
    inputs["indices"] = inputs["indices"].clip(0, len(inputs["up"]) - 1)


def cut_to_16_bits(inputs):
    inputs["indices"] %= 2**16


def no_repeats(inputs):
    inputs["routing"][:, 1] *= inputs["indices"][:, 1] != inputs["indices"][:, 0]


def first_term_dropped(inputs):
    inputs["x"][:, 0] = 0


def last_hidden_value_dropped(inputs):
    inputs["down"][..., -1] = 0


def gates_for_values(inputs):
    inputs["up"] = np.roll(inputs["up"], inputs["up"].shape[1] // 2, axis=1)


@machines
@pytest.mark.parametrize("fields", [MOE, INT4 | {"dtype": "fp16", "activation": "gelu"}])
def test_layers_of_experts(machine, fields):
    device, problem = device_for(machine), parse_problem(fields)
    with verifier_for(device, problem) as verifier:
        assert complaints(device, verifier, problem) == []
        for fault in (
            clamped,
            cut_to_16_bits,
            no_repeats,
            first_term_dropped,
            last_hidden_value_dropped,
            gates_for_values,
        ):
            assert complaints(device, verifier, problem, fault), fault.__name__


def test_errors_add_up_linearly_where_a_token_names_one_expert_again():
    """If each of 16 weights errs by one roundoff, their sum errs by at most four, but alike for all 8 choices."""
    device, problem = device_for(FORWARD), parse_problem(MOE | {"shape": "512x16x16x2x8", "dtype": "bf16"})

    def off_by(roundoffs):
        return candidate(device, problem, lambda inputs: inputs.update(down=inputs["down"] + roundoffs / 256))

    with verifier_for(device, problem) as verifier:
        all_on_one = next(it for it in verifier.rare_settings() if it.pattern is Pattern.ALL_ON_ONE)
        verifier.check(off_by(1), 0, "matrix", True, all_on_one)
        with pytest.raises(WrongResult, match="should be"):
            verifier.check(off_by(4), 0, "matrix", True, all_on_one)


@pytest.mark.parametrize("fields", [GROUPED | {"shape": "5x4000x1x1"}, MOE | {"shape": "2000x1x1x10x4"}])
def test_timed_runs_get_uniform_routes_that_differ_between_sets(fields):
    device, problem = device_for(FORWARD), parse_problem(fields)
    routes = next(it for it in problem.inputs if it.dtype == "int32")
    with verifier_for(device, problem) as verifier:
        operands, drawn = Buffers(device, verifier.sizes), []
        for seed in (1, 2):
            verifier.fill(operands, seed)
            drawn.append(strided(read(device, operands.addresses, routes), routes))
        operands.close()
    assert not np.array_equal(*drawn)
    rows = np.diff(drawn[0], prepend=0) if problem.op == "grouped_gemm" else np.bincount(drawn[0].ravel())
    assert rows.sum() == 800 * len(rows)
    assert 0 < np.abs(rows - 800).max() < 100
    assert problem.op != "moe" or (np.diff(np.sort(drawn[0])) > 0).all()


@pytest.mark.nvrtc
def test_the_verifier_compiles_for_a_gpu():
    assert b"expect_hidden" in compiled(describe("sm_90"), verifier_source(parse_problem(INT4)))
