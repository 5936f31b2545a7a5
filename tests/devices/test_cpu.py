"""What the CPU backend emulates, and the mistakes that it exposes."""

import math
import shutil
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hiptune.devices.backends import open_device
from hiptune.devices.base import CompileError, DeviceError
from hiptune.devices.child import Child, ChildCrashed
from hiptune.devices.cpu.compiler import HostCompiler
from tests.devices.contract import launch


def run(body, data, threads=1, blocks=1, shared_bytes=0, target=None):
    """Run a kernel body on `data`, which it knows as `x`, and give the array that it leaves."""
    data, device = np.asarray(data), open_device("cpu")
    element = {"int64": "long long", "float64": "double"}[data.dtype.name]
    source = f"""using namespace hiptune_cpu;
    extern "C" __global__ void __launch_bounds__(1024, 1) kernel({element}* __restrict__ x) {{
      const int t = threadIdx.x;
      auto shared = reinterpret_cast<long long*>(dynamic_shared());
      {body}
    }}"""
    module = device.load(HostCompiler().compile(source, target or device.info.target))
    address = device.allocate(data.nbytes)
    device.upload(address, data.tobytes())
    geometry = {"grid": (blocks, 1, 1), "block": (threads, 1, 1), "shared_bytes": shared_bytes}
    module.launcher(launch("kernel", "x", **geometry))({"x": address}, 0)
    return np.frombuffer(device.download(address, data.nbytes), data.dtype)


@pytest.fixture(params=["forward", "reverse"])
def order(request, monkeypatch):
    monkeypatch.setenv("HIPTUNE_CPU_FIBER_ORDER", request.param)
    return request.param


@pytest.fixture(params=["default", "system"])
def each_compiler(request, monkeypatch):
    if request.param == "system":
        monkeypatch.setenv("HIPTUNE_CXX", shutil.which("c++") or pytest.skip("needs a system C++ compiler"))


def test_a_missing_barrier_shows_in_one_fiber_order(order):
    found = run("if (t == 0) shared[0] = 7; x[t] = shared[0];", [0] * 64, threads=64, shared_bytes=8)
    assert_array_equal(found, [7] + [7 if order == "forward" else -1] * 63)


def test_threads_that_returned_do_not_hold_up_a_barrier(order, each_compiler):
    body = "__shared__ int s[40]; if (t >= 40) return; s[t] = t; __syncthreads(); x[t] = s[39 - t];"
    assert_array_equal(run(body, [0] * 40, threads=100), np.arange(40)[::-1])


def test_dynamic_shared_memory_is_aligned_and_poisoned_for_each_block():
    body = "x[blockIdx.x] = shared[2] + reinterpret_cast<size_t>(shared) % 1024; shared[2] = 0;"
    assert_array_equal(run(body, [0] * 200, blocks=200, shared_bytes=24), -1)


@pytest.mark.parametrize("size", [32, 64])
def test_a_warp_gathers_in_lane_order(monkeypatch, order, size):
    monkeypatch.setenv("HIPTUNE_CPU_WARP_SIZE", str(size))
    body = "int all[WARP_SIZE]; warp_gather(&t, all, 4); x[t] = all[(t + 1) % WARP_SIZE];"
    lanes = np.append(np.arange(120), [-1] * 8).reshape(-1, size)
    assert_array_equal(run(body, [0] * 120, threads=120), np.roll(lanes, -1, axis=1).ravel()[:120])
    assert open_device("cpu").info.warp_size == size


def test_a_warp_that_splits_between_barriers_is_an_error():
    with pytest.raises(DeviceError, match="different barriers"):
        run("int all[WARP_SIZE]; if (t) warp_gather(&t, all, 4); else __syncthreads();", [0], threads=32)


def test_an_asynchronous_copy_lands_at_the_wait_that_covers_it():
    body = """
    shared[0] = shared[1] = shared[2] = 5;
    copy_async(shared, x, 8, true); commit_async();
    copy_async(shared + 1, reinterpret_cast<void*>(8), 8, false); commit_async();
    copy_async(shared + 2, x, 8, true);
    for (int pending = 2, at = 1; pending >= 0; --pending) {
      wait_async(pending);
      for (int word = 0; word < 3; ++word) x[at++] = shared[word];
    }"""
    found = run(body, [9] + [0] * 9, shared_bytes=24)[1:].reshape(3, 3)
    assert_array_equal(found, [[-1, -1, -1], [9, -1, -1], [9, 0, -1]])


def test_any_number_of_copies_may_be_pending():
    body = """
    for (int i = 0; i < 3000; ++i) copy_async(shared + i, x + 2999 - i, 8, true);
    commit_async(); wait_async(0);
    for (int i = 0; i < 3000; ++i) x[i] = shared[i];"""
    assert_array_equal(run(body, np.arange(3000), shared_bytes=24000), np.arange(3000)[::-1])


def test_math_functions_have_both_precisions(each_compiler):
    names = ["erf", "exp", "fabs", "sqrt", "tanh"]
    calls = [f"{name}{suffix}(x[0])" for name in names for suffix in ("", "f")]
    calls += ["fma(x[0], x[0], 1.0)", "fmaf(x[0], x[0], 1)"]
    found = run("".join(f"x[{at + 1}] = {call};" for at, call in enumerate(calls)), [0.3] * 13)[1:]
    expected = [*(getattr(math, name)(0.3) for name in names), 1.09]
    assert_allclose(found[0::2], expected, rtol=1e-15)
    assert_allclose(found[1::2], expected, rtol=3e-7)


@pytest.mark.parametrize("oldest_cpu", [False, True])
def test_doubles_round_once_to_half_precision(oldest_cpu):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)
    ties = (halves + np.append(halves[1:], 65536)) / 2
    values = np.concatenate([halves, -ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [np.inf, np.nan]])
    target = "x86-64:warp32" if oldest_cpu and open_device("cpu").info.arch == "x86_64" else None
    body = f"for (int i = 0; i < {len(values)}; ++i) x[i] = float(_Float16(x[i]));"
    with np.errstate(over="ignore"):
        assert_array_equal(run(body, values, target=target), values.astype(np.float16))


def test_large_arrays_fit_a_fiber_and_larger_ones_do_not_compile(each_compiler):
    body = "volatile int a[%d]; for (auto& v : a) v = t; __syncthreads(); for (auto& v : a) x[t] += v;"
    assert_array_equal(run(body % 30_000, [0] * 8, threads=8), 30_000 * np.arange(8))
    with pytest.raises(CompileError, match="frame size"):
        run(body % 70_000, [0])


def test_a_write_just_past_dynamic_shared_memory_is_an_error():
    with pytest.raises(DeviceError, match="past the end"):
        run("shared[3] = 0;", [0], shared_bytes=24)


@pytest.mark.parametrize("body", ["x[0] = x[32];", "x[-8192] = 1;", "x[0] = shared[128];"])
def test_an_access_out_of_bounds_faults(body):
    with Child("importlib:import_module", __name__) as child, pytest.raises(ChildCrashed, match="SEGV"):
        child.call("run", body, [0] * 32, 1, 1, 1024, timeout=300)


def test_a_copy_or_a_fill_may_not_reach_into_the_padding_after_an_allocation():
    device = open_device("cpu")
    small, large = device.allocate(100), device.allocate(256)
    device.copy(small + 4, large, 96)
    for overrun in (partial(device.copy, small + 8, large), partial(device.copy, large, small + 8)):
        with pytest.raises(DeviceError, match="96 bytes reach past an allocation of 100"):
            overrun(96)
    with pytest.raises(DeviceError, match="reach past"):
        device.fill(small, 0, 101)
