import ctypes
import warnings
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from hiptune.client.kernel import Kernel
from tests import oracle
from tests.service.running import no_settings_from_outside, server  # noqa: F401


def oracle_kernel(problem, launches):
    """Reads and writes raw memory as the problem describes it, like a compiled kernel, but costs no compiler."""

    def array(operand, address):
        memory = (ctypes.c_char * operand.span_bytes).from_address(address)
        strides = [stride * operand.dtype.size for stride in operand.strides]
        return np.ndarray(operand.shape, oracle.TYPES[operand.dtype], memory, 0, strides)

    def launcher(addresses, stream):
        launches[problem] += 1
        inputs = {operand.name: array(operand, addresses[operand.name]) for operand in problem.inputs}
        array(problem.output, addresses["out"])[...] = oracle.compute(problem, inputs)

    plan = {"operands": problem.operands, "workspace_bytes": 0, "template": "oracle", "timing": None}
    return Kernel(SimpleNamespace(id=problem.key, problem=problem, packed_bytes=0, **plan), [launcher], None)


@pytest.fixture(autouse=True)
def _no_choices_from_other_tests(monkeypatch):
    torch = pytest.importorskip("torch")
    from hiptune.torch import FallbackWarning, routing

    torch.manual_seed(0)
    monkeypatch.setattr(routing, "_choices", {})
    warnings.simplefilter("error", FallbackWarning)


@pytest.fixture
def launches():
    """How often each problem's kernel has run since `optimize` returned."""
    return Counter()


@pytest.fixture
def optimize(monkeypatch, tmp_path, launches):
    """With the oracle in place of the service's kernels."""
    import hiptune.torch
    from hiptune.torch.choosing import Chooser

    monkeypatch.setattr(
        Chooser, "_kernels", lambda _, cases: {it: oracle_kernel(it[0].problem, launches) for it in cases}
    )
    monkeypatch.setattr("hiptune.torch.timing._TURNS", 1)

    def optimize(model, *inputs, keep_slower=True):
        optimized = hiptune.torch.optimize(model, inputs, cache=tmp_path, keep_slower=keep_slower)
        launches.clear()
        return optimized

    return optimize
