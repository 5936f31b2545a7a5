import ctypes
import warnings
from collections import Counter
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from hiptune.client.kernel import Kernel
from hiptune.model.problem import as_range
from tests import oracle
from tests.service.running import no_settings_from_outside, server  # noqa: F401


def oracle_kernel(problem, launches):
    """Reads and writes raw memory as the problem describes it, like a compiled kernel, but costs no compiler."""

    def array(operand, address):
        memory = (ctypes.c_char * operand.span_bytes).from_address(address)
        strides = [stride * operand.dtype.size for stride in operand.strides]
        return np.ndarray(operand.shape, oracle.TYPES[operand.dtype], memory, 0, strides)

    def launcher(problem, whole, addresses, stream):
        launches[whole] += 1
        inputs = {operand.name: array(operand, addresses[operand.name]) for operand in problem.inputs}
        array(problem.output, addresses["out"])[...] = oracle.compute(problem, inputs)

    plan = {"operands": problem.operands, "workspace_bytes": 0, "template": "oracle", "timing": None}
    result = SimpleNamespace(id=problem.key, problem=problem, packed_bytes=0, spans=(), **plan)
    if not as_range(problem):
        return Kernel(result, [partial(launcher, problem, problem)], None)
    middle = (problem.m_min + problem.m) // 2
    result.spans = [SimpleNamespace(m_min=problem.m_min, m=middle), SimpleNamespace(m_min=middle + 1, m=problem.m)]
    spans = SimpleNamespace(at=lambda m: ([partial(launcher, problem.at(m), problem)], 0))
    return Kernel(result, [], None, spans=spans)


@pytest.fixture(autouse=True)
def _no_choices_from_other_tests(monkeypatch):
    torch = pytest.importorskip("torch")
    from hiptune.torch import FallbackWarning, routing

    torch.manual_seed(0)
    # PyTorch's defaults, which a comparison with the vendor changes for its whole process.
    torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.fp32_precision = True, "none"
    monkeypatch.setattr(routing, "_choices", {})
    monkeypatch.setattr(routing, "_ranges", {})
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

    monkeypatch.setattr(Chooser, "kernels", lambda _, needed: {it: oracle_kernel(it[0], launches) for it in needed})
    monkeypatch.setattr("hiptune.torch.timing._TURNS", 1)

    def optimize(model, *inputs, keep_slower=True, **options):
        example = inputs[0] if isinstance(inputs[0], dict) else inputs
        optimized = hiptune.torch.optimize(model, example, cache=tmp_path, keep_slower=keep_slower, **options)
        launches.clear()
        return optimized

    return optimize
