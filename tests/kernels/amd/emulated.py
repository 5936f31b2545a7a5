"""Runs what was planned for a GPU on the CPU backend, which emulates its matrix instructions."""

from functools import cache

import numpy as np
import pytest

from hiptune.devices.backends import open_device
from hiptune.devices.cpu import machine
from tests import oracle
from tests.running import run, strided


@cache
def host(warp_size):
    """A CPU backend with as much shared memory as any GPU."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HIPTUNE_CPU_WARP_SIZE", str(warp_size))
        roomy = machine.describe().model_copy(update={"shared_bytes_per_block": 256 * 1024})
        patch.setattr(machine, "describe", lambda: roomy)
        return open_device("cpu")


def wrong_elements(problem, device, program):
    """Sums of small integers are exact, so the result must equal NumPy's once that is rounded to its type."""
    numbers = np.random.default_rng(0)
    inputs, memory = run(host(device.warp_size), program, lambda shape: numbers.choice([-2, -1, 1, 2], shape))
    return np.count_nonzero(strided(memory, problem.output) != oracle.compute(problem, inputs).astype(memory.dtype))
