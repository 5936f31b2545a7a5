"""Ranges and grouped products agree with NumPy on random configs, and keep to the rows that a call has."""

import re
from random import Random

import numpy as np
import pytest

from hiptune.devices.targets import describe
from hiptune.kernels import registry
from hiptune.kernels.planning.expert_products import Gathering
from hiptune.kernels.planning.product import A_ROWS
from hiptune.model.ops import parse_problem
from hiptune.model.problem import brief_fields
from hiptune.tuner.limits import violation
from tests import oracle
from tests.kernels.test_properties import EXAMPLES, HOPPERS, RDNA
from tests.kernels.test_serving_products import ROUNDING, quantized_weights, serving_gemm, weight_only_gemm
from tests.problems import gemm
from tests.running import MACHINES, device_for, hopper_for, poisoned, run, strided, with_tokens

KINDS = ("range", "groups", "range of groups", "gathered")
TEMPLATES = ("tiled_gemm", "warp_mma", "skinny_gemm", "weight_only_gemm", "hopper_wgmma")


def drawn(random, kind):
    base = random.choice([gemm, serving_gemm, serving_gemm, weight_only_gemm])(random)
    fields = {name: it for name, it in brief_fields(base).items() if name not in ("batch", "stride_a", "stride_c")}
    fields |= {"m": max(base.m, 2) * random.choice([1, 1, 3]), "constant_weights": random.random() < 0.5}
    if base.trans_a:
        fields |= {"trans_a": kind == "groups", "lda": max(fields["m"], base.k)}
    if "range" in kind:
        fields["m_min"] = random.randint(1, fields["m"] - 1)
    if kind != "range":
        fields |= {"op": "grouped_gemm", "groups": random.choice([1, 2, 3, 5, 9])}
    if kind != "gathered":
        return parse_problem(fields)
    scales = {"a_scale": "none", "b_scale": "tensor"} if base.a_scale != "none" else {}
    return Gathering.model_construct(**dict(parse_problem(fields | scales)))


@pytest.mark.parametrize("seed", range(EXAMPLES // 2))
@pytest.mark.parametrize("name", TEMPLATES[:-1])
def test_on_the_cpu(name, seed):
    """Kinds and machines take turns."""
    machines = MACHINES[:2] + RDNA
    (machine,) = machines[(seed + seed // len(KINDS) + TEMPLATES.index(name)) % len(machines)].values
    check(device_for(machine), name, seed)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(2 * EXAMPLES))
@pytest.mark.parametrize("name", TEMPLATES[:-1])
def test_on_a_gpu(name, seed):
    device = device_for(*MACHINES[2].values)
    if name != "tiled_gemm" and device.info.matrix == "none":
        pytest.skip("needs matrix instructions")
    check(device, name, seed)


@pytest.mark.parametrize("seed", range(EXAMPLES))
@pytest.mark.parametrize("machine", HOPPERS)
def test_the_hopper_loop(machine, seed):
    check(hopper_for(machine), "hopper_wgmma", seed)


@pytest.mark.parametrize("seed", range(EXAMPLES // 2))
@pytest.mark.parametrize("machine", HOPPERS)
def test_weights_in_registers_on_hopper(machine, seed):
    check(hopper_for(machine), "weight_only_wgmma", seed)


@pytest.mark.parametrize(
    "wanted",
    [
        {"consumers": 2, "tile_m": 128, "cluster_m": 2, "split_k": 1},
        {"consumers": 1, "tile_m": 128, "cluster_n": 2, "split_k": 1},
        {"consumers": 2, "tile_m": 128, "cluster_k": 2, "split_k": 1},
    ],
)
@pytest.mark.parametrize("machine", HOPPERS)
def test_a_last_tile_that_moves_back_adds_to_each_row_once(machine, wanted):
    device, template = hopper_for(machine), registry.templates()["hopper_wgmma"]
    fields = {"op": "gemm", "shape": "384x64x128", "m_min": 1, "dtype": "fp16", "trans_b": True, "beta": 1}
    problem, numbers = parse_problem(fields), np.random.default_rng(0)
    space = template.space(problem, device.info)
    config = next(it for it in map(space.config, range(len(space))) if wanted.items() <= it.items())
    program = template.program(problem, device.info, config)
    for m in (40, 129, 200, 275):
        check_call(device, problem, with_tokens(program, m), {}, numbers, in_place=True)
    scaled = {"dtype": "fp8_e4m3", "a_scale": "block", "b_scale": "block"}
    for fixed in (problem.at(129), parse_problem(fields | scaled | {"shape": "275x64x512", "m_min": 275})):
        space = template.space(fixed, device.info)
        config = next(it for it in map(space.config, range(len(space))) if wanted.items() <= it.items())
        check_call(device, fixed, template.program(fixed, device.info, config), {}, numbers, in_place=True)


def check(device, name, seed):
    template, random = registry.templates()[name], Random(f"{name} {seed}")
    problems = (drawn(random, KINDS[seed % len(KINDS)]) for _ in range(300))
    served = (problem for problem in problems if template.is_offered(problem, device.info))
    problem, space = next((p, space) for p in served if len(space := template.space(p, device.info)))
    check_calls(device, template, problem, space.config(random.randrange(len(space))), random)


def check_calls(device, template, problem, config, random):
    print(problem.model_dump_json(exclude_defaults=True), config)
    program = template.program(problem, device.info, config)
    assert violation(program.plan, device.info) is None
    numbers, m_min = np.random.default_rng(random.getrandbits(32)), problem.m_min or problem.m
    for m in {random.choice([m_min, problem.m]), random.randint(m_min, problem.m)}:
        call = with_tokens(program, m)
        given = quantized_weights(problem, numbers) | {A_ROWS: numbers.integers(0, m, m)}
        if problem.op == "grouped_gemm":
            hostile = numbers.choice([-(2**31), -1, 0, 1, m // 2, m, m + 1, 2**31 - 1], problem.groups)
            run(device, call, np.ones, given=given | {"offsets": hostile})  # a guard page ends any overrun
            given["offsets"] = np.sort(numbers.choice([0, m, m, *numbers.integers(0, m, 5)], problem.groups))
        check_call(device, problem, call, given, numbers, in_place=problem.beta != 0 and random.random() < 0.5)


def check_call(device, problem, program, given, numbers, in_place):
    """Sums of these integers are exact, also as scales, so one wrong term shows."""
    inputs, memory = run(device, program, lambda shape: numbers.choice([-2, -1, 1, 2], shape), in_place, given)
    output, gathered = program.plan.operands[-1], {"a": inputs["a"][inputs[A_ROWS]]} if A_ROWS in inputs else {}
    expected, result = oracle.compute(problem, inputs | gathered), strided(memory, output)
    rows = np.s_[..., : given["offsets"][-1] if "offsets" in given else None, :]
    fits = np.abs(expected[rows]) < (65000 if result.dtype == np.float16 else np.inf)
    slack = 3e-7 * np.abs(expected[rows]).max(initial=0) * (output.dtype != "int32")
    found = result[rows].astype(np.float64)
    np.testing.assert_allclose(found[fits], expected[rows][fits], rtol=ROUNDING[output.dtype], atol=slack)

    before = poisoned(output)
    if in_place:
        strided(before, output)[...] = inputs["addend"]
    strided(before, output)[rows] = result[rows]
    assert memory.tobytes() == before.tobytes(), "a gap in the output, or a row of no group, was written"


@pytest.mark.parametrize(
    "fields",
    [
        {"dtype": "bf16", "gated": True},
        {"dtype": "int8", "op": "grouped_gemm", "groups": 3},
        {"dtype": "fp16", "b_dtype": "int4", "b_scale": "group"},
    ],
)
def test_every_template_and_span_packs_the_weights_alike(fields):
    device, names, forms = describe("sm_90"), set(), set()
    for m_min, m in [(1, 8), (65, 300)]:
        span = {"op": "gemm", "m_min": m_min, "m": m, "n": 72, "k": 256, "constant_weights": True}
        problem = parse_problem(span | fields)
        for template, space in registry.spaces(problem, device).items():
            names.add(template.name)
            for index in (0, len(space) // 2, len(space) - 1):
                build = template.build(problem, device, space.config(index))
                (bind,) = (launch for launch in build.launches if launch.binds)
                views = (re.sub(r"(?<=acked)\d+", "", text) for _, text in build.constants["PACK_WEIGHTS_JOBS"].parts)
                forms.add((build.packed_bytes, bind, *views))
    assert len(names) >= 4
    assert len(forms) == 1
