"""Runs a program on a device, on NumPy arrays."""

from contextlib import ExitStack, closing
from functools import cache

import numpy as np
import pytest

from hiptune.devices.backends import discover, open_device
from hiptune.devices.compile_pool import CompilePool
from tests.oracle import TYPES

# Each is a backend, the order in which the CPU backend runs a block's threads, and its warp size.
FORWARD, REVERSE, GPU = ("cpu", "forward", 32), ("cpu", "reverse", 64), ("auto", "", 0)
MACHINES = [
    pytest.param(FORWARD, id="forward32"),
    pytest.param(REVERSE, id="reverse64"),
    pytest.param(GPU, id="gpu", marks=pytest.mark.gpu),
]


@cache
def device_for(machine):
    backend, order, warp_size = machine
    if backend == "auto":
        return open_device(discover()[0].backend)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HIPTUNE_CPU_FIBER_ORDER", order)
        patch.setenv("HIPTUNE_CPU_WARP_SIZE", str(warp_size))
        return open_device("cpu")


@cache
def _pool(backend, target):
    return CompilePool(backend, target, workers=1)


def compiled(info, source):
    return _pool(info.backend, info.target).submit(source).result()


def strided(memory, operand):
    strides = [stride * memory.itemsize for stride in operand.strides]
    return np.lib.stride_tricks.as_strided(memory.view(f"u{memory.itemsize}"), operand.shape, strides).view(
        memory.dtype
    )


def poisoned(operand):
    return np.full(operand.span_bytes, 0xFF, np.uint8).view(TYPES[operand.dtype])


def run(device, program, draw, in_place=False):
    """Fill the inputs with `draw(shape)`, leaving NaN in their gaps. Gives them by name, and the output's memory.

    Allocations have their exact sizes, so that guard pages and compute-sanitizer see every overrun.
    """
    *inputs, output = program.plan.operands
    memories = {operand.name: poisoned(operand) for operand in program.plan.operands}
    for operand in inputs:
        strided(memories[operand.name], operand)[...] = draw(operand.shape)
    memories["workspace"] = np.full(program.plan.workspace_bytes, 0xFF, np.uint8)
    with ExitStack() as owner:
        addresses = {name: device.allocate(memory.nbytes) for name, memory in memories.items()}
        for name, address in addresses.items():
            owner.callback(device.free, address)
            device.upload(address, memories[name].tobytes())
        if in_place:
            addresses["out"] = addresses["addend"]
        module = owner.enter_context(closing(device.load(compiled(device.info, program.source))))
        for launch in program.plan.launches:
            module.launcher(launch)(addresses, device.stream)
        result = np.frombuffer(
            device.download(addresses["out"], output.span_bytes), TYPES[output.dtype]
        ).copy()
    return {operand.name: strided(memories[operand.name], operand) for operand in inputs}, result
