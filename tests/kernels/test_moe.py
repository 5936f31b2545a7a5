"""Random configs on random layers of experts agree with NumPy, whatever the routing."""

from random import Random

import numpy as np
import pytest

from hiptune import HiptuneError
from hiptune.devices.targets import describe
from hiptune.kernels import registry
from hiptune.model.ops import parse_problem
from hiptune.tuner.limits import violation
from tests import oracle
from tests.kernels.test_properties import EXAMPLES, RDNA
from tests.kernels.test_serving_products import FP8, quantized_weights
from tests.problems import extent
from tests.running import FORWARD, GPU, HOPPER_DOUBLE, MACHINES, compiled, device_for, run, strided, with_tokens

TEMPLATES = ["moe_fma", "moe_mma", "moe_skinny", "moe_weight_only", "moe_wgmma", "moe_weight_only_wgmma"]
ROUNDOFF = {"fp32": 2.0**-20, "fp16": 2.0**-11, "bf16": 2.0**-8}


def layer(random):
    step = random.choice([1, 2, 32, 32, 32])
    fields = {
        "op": "moe",
        "dtype": random.choice(["fp32", "fp16", "fp16", "bf16"]),
        "top_k": random.choice([1, 2, 3, 9]),
    }
    fields |= {name: step * random.randint(1, 200 // step) for name in ("hidden", "width")}
    fields |= {"m": extent(random, random.choice([12, 12, 150])), "experts": random.choice([1, 3, 8, 13])}
    fields |= {"activation": random.choice(["silu", *oracle.ACTIVATIONS]), "constant_weights": random.random() < 0.5}
    fields |= {"m_min": random.randint(1, fields["m"])} if random.random() < 0.5 else {}
    if fields["dtype"] == "fp32" or step == 1 or random.random() < 0.5:
        return parse_problem(fields)
    b_dtype = random.choice(["int4", "int4", "int8", FP8[0], *["mxfp4"] * (step == 32)])
    scales = ["none", "tensor", "column", "block", *["group"] * 4 * (step == 32)]
    fields |= {"b_dtype": b_dtype, "b_scale": (b_scale := "group" if b_dtype == "mxfp4" else random.choice(scales))}
    fields |= {"group": {"group_size": random.choice([16, 32])}, "block": {"width": 128}}.get(b_scale, {})
    return parse_problem(fields | {"b_zero": "int" in b_dtype and b_scale != "none" and random.random() < 0.5})


class InPieces:
    """The double of a Hopper GPU, which takes one product at a time. The CPU backend runs the other launches."""

    def __init__(self, program):
        self.double, self.pieces = (
            device_for(HOPPER_DOUBLE),
            dict(zip(program.plan.launches, program.pieces, strict=True)),
        )

    def launcher(self, launch):
        side, _, kernel = launch.kernel.partition("_")
        if side in ("up", "down"):
            module = self.double.load_source(self.pieces[launch])
            return module.launcher(launch.model_copy(update={"kernel": kernel}))
        cpu = device_for(FORWARD)
        return cpu.load(compiled(cpu.info, self.pieces[launch])).launcher(launch)

    def close(self):
        pass


def drawn_program(device, name, random, **wanted):
    template = registry.templates()[name]
    for problem in iter(lambda: layer(random), None):
        space = template.space(problem, device) if template.is_offered(problem, device) else []
        config = space.config(random.randrange(len(space))) if len(space) else {}
        if config and config.items() >= wanted.items():
            print(problem.model_dump_json(exclude_defaults=True), config)
            return problem, template.program(problem, device, config)


def check_calls(device, problem, program, random, on_the_double=False):
    assert violation(program.plan, device.info) is None
    numbers, experts = np.random.default_rng(random.getrandbits(32)), problem.experts
    strays = [-1, experts, -(2**31), 2**31 - 1, 2**16]
    for m, choices in [(problem.m, [*range(experts)] * 9 + strays), (random.randint(*problem.ends), [experts - 1])]:
        call, shape = with_tokens(program, m), (m, problem.top_k)
        given = quantized_weights(problem, numbers) | {"indices": (indices := numbers.choice(choices, shape))}
        given["routing"] = np.where(np.isin(indices, strays), np.nan, numbers.uniform(0.5, 1, shape))
        given["x"] = numbers.choice([-2, -1, 1, 2], (m, problem.hidden)) / (512 if problem.b_dtype else 16)
        module = InPieces(call) if on_the_double else None
        inputs, memory = run(
            device, call, lambda shape: numbers.choice([-2, -1, 1, 2], shape), given=given, module=module
        )
        expected, result = oracle.compute(problem, inputs), strided(memory, call.plan.operands[-1]).astype(np.float64)
        assert np.abs(result - expected).max() <= 4 * ROUNDOFF[problem.dtype] * np.abs(expected).max()
        if device.info.backend != "cpu" and not on_the_double:
            assert run(device, call, None, given=inputs)[1].tobytes() == memory.tobytes()


@pytest.mark.parametrize("seed", range(max(1, EXAMPLES // 6)))
@pytest.mark.parametrize("name", TEMPLATES[:-2])
def test_on_the_cpu(name, seed):
    """Machines take turns, and so do the two ways to find an expert's tokens."""
    machines, random = MACHINES[:2] + RDNA, Random(f"{name} {seed}")
    (machine,) = machines[(seed + TEMPLATES.index(name)) % len(machines)].values
    device, sort = device_for(machine), 1 if registry.templates()[name].sorts_always else seed % 2
    check_calls(device, *drawn_program(device.info, name, random, sort=sort), random)


@pytest.mark.parametrize("seed", range(max(1, EXAMPLES // 6)))
def test_on_the_double_of_a_hopper_gpu(seed):
    device, random = device_for(HOPPER_DOUBLE), Random(seed)
    check_calls(device, *drawn_program(device.info, "moe_wgmma", random, up_pack=seed % 2), random, on_the_double=True)


@pytest.mark.parametrize("seed", range(max(1, EXAMPLES // 6)))
def test_weights_in_registers_on_the_double_of_a_hopper_gpu(seed):
    device, random = device_for(HOPPER_DOUBLE), Random(seed)
    check_calls(device, *drawn_program(device.info, "moe_weight_only_wgmma", random), random, on_the_double=True)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(EXAMPLES))
@pytest.mark.parametrize("name", TEMPLATES)
def test_on_a_gpu_twice_alike(name, seed):
    device, random = device_for(GPU), Random(f"{name} {seed}")
    if (name != "moe_fma" and device.info.matrix == "none") or ("wgmma" in name and device.info.arch != "sm_90"):
        pytest.skip("needs other matrix instructions")
    sort = 1 if registry.templates()[name].sorts_always else seed % 2
    check_calls(device, *drawn_program(device.info, name, random, sort=sort), random)


@pytest.mark.parametrize("machine", MACHINES[1:])
def test_the_sort_with_more_experts_than_threads_and_pairs_than_one_batch(machine):
    device, problem = device_for(machine), parse_problem({"op": "moe", "shape": "600x3x2x260x7"})
    check_calls(device, problem, registry.default_candidate(problem, device.info).program, Random(0))


def test_a_layer_too_large_for_the_workspace_is_told_its_most_tokens():
    fields, device = {"op": "moe", "shape": "65536x7168x2048x256x8", "dtype": "bf16"}, describe("sm_90")
    with pytest.raises(HiptuneError, match=r"m: must be at most (\d+) on") as refusal:
        registry.default_candidate(parse_problem(fields), device)
    most = refusal.value.detail.split()[5]
    plan = registry.default_candidate(parse_problem(fields | {"shape": f"{most}x7168x2048x256x8"}), device).program.plan
    assert 0.99 * 2**31 < plan.workspace_bytes <= 2**31
