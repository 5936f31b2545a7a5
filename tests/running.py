"""Runs a program on a device, on NumPy arrays."""

from contextlib import ExitStack, closing
from functools import cache

import numpy as np
import pytest

from hiptune.devices.backends import discover, open_device
from hiptune.devices.compile_pool import CompilePool
from tests.kernels.hopper_double import HopperDouble
from tests.oracle import TYPES

# Each is a backend and, for the CPU, the order in which it runs a block's threads, its warp size, and the family
# of matrix instructions that it emulates.
FORWARD, REVERSE = ("cpu", "forward", 32, "mma"), ("cpu", "reverse", 64, "mfma_tf32")
GPU, HOPPER_DOUBLE = ("auto",), ("double",)
MACHINES = [
    pytest.param(FORWARD, id="forward32"),
    pytest.param(REVERSE, id="reverse64"),
    pytest.param(GPU, id="gpu", marks=pytest.mark.gpu),
]


@cache
def device_for(machine):
    if machine == GPU:
        return open_device(discover()[0].backend)
    if machine == HOPPER_DOUBLE:
        return HopperDouble()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in zip(("FIBER_ORDER", "WARP_SIZE", "MATRIX"), machine[1:], strict=True):
            patch.setenv(f"HIPTUNE_CPU_{name}", str(value))
        return open_device("cpu")


def hopper_for(machine):
    device = device_for(machine)
    if device.info.arch != "sm_90":
        pytest.skip("needs a Hopper GPU")
    return device


def with_tokens(program, m):
    """The program of a range, as a call with `m` tokens runs it."""
    numbers = {name: tuple(it.at(m) for it in getattr(program.plan, name)) for name in ("operands", "launches")}
    return program.model_copy(update={"plan": program.plan.model_copy(update=numbers)})


@cache
def _pool(backend, target):
    return CompilePool(backend, target, workers=1)


def compiled(info, source):
    return _pool(info.backend, info.target).submit(source).result()


def _load(device, source):
    if isinstance(device, HopperDouble):
        return device.load_source(source)
    return device.load(compiled(device.info, source))


def strided(memory, operand):
    strides = [stride * memory.itemsize for stride in operand.strides]
    return np.lib.stride_tricks.as_strided(memory.view(f"u{memory.itemsize}"), operand.shape, strides).view(
        memory.dtype
    )


def poisoned(operand):
    return np.full(operand.span_bytes, 0xFF, np.uint8).view(TYPES[operand.dtype])


def run(device, program, draw, in_place=False, given=None, module=None):
    """Fill the inputs not `given` with `draw(shape)`, and their gaps with NaN. Gives them and the output's memory.

    Allocations have their exact sizes, so that guard pages and compute-sanitizer see every overrun.
    """
    *inputs, output = program.plan.operands
    memories = {operand.name: poisoned(operand) for operand in program.plan.operands}
    for operand in inputs:
        values = given[operand.name] if operand.name in (given or {}) else draw(operand.shape)
        strided(memories[operand.name], operand)[...] = values
    memories["workspace"] = np.full(program.plan.workspace_bytes, 0xFF, np.uint8)
    if program.plan.packed_bytes:
        memories["packed"] = np.full(program.plan.packed_bytes, 0xFF, np.uint8)
    with ExitStack() as owner:
        addresses = {name: device.allocate(memory.nbytes) for name, memory in memories.items()}
        for name, address in addresses.items():
            owner.callback(device.free, address)
            device.upload(address, memories[name].tobytes())
        if in_place:
            addresses["out"] = addresses["addend"]
        module = owner.enter_context(closing(module or _load(device, program.source)))
        for launch in program.plan.launches:
            if not launch.binds:
                addresses = {name: it for name, it in addresses.items() if name not in program.plan.packed_operands}
            module.launcher(launch)(addresses, device.stream)
        result = np.frombuffer(device.download(addresses["out"], output.span_bytes), TYPES[output.dtype]).copy()
    return {operand.name: strided(memories[operand.name], operand) for operand in inputs}, result
