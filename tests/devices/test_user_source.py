"""Ordinary HIP and CUDA, unchanged, on every backend."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hiptune.devices import user_source
from hiptune.devices.backends import discover, open_device
from hiptune.devices.base import CompileError, DeviceError
from hiptune.devices.compile_pool import CompilePool
from hiptune.devices.entry import entry_name
from hiptune.devices.targets import describe
from hiptune.devices.user_source import ENTRY, UserSource, argument_fault
from hiptune.model.errors import HiptuneError
from hiptune.model.plan import BufferArg, Launch, ScalarArg
from tests import code_object

ORDINARY = UserSource.read(Path(__file__).with_name("ordinary.hip"))
MACROS = {"BY": 4, "BX": 8, "UNROLL": 2}
ARRAY = BufferArg(name="x")


class Runner:
    def __init__(self, device, pool):
        self.device, self._pool = device, pool

    def __call__(self, kernel, *args, source=ORDINARY, constants=(), grid=(1, 1, 1), block=(1, 1, 1), **more):
        """Gives the arrays as the kernel leaves them."""
        device, arrays = self.device, {str(at): arg for at, arg in enumerate(args) if isinstance(arg, np.ndarray)}
        module = device.load(self._pool.submit(source.render(device.info.backend, kernel, MACROS)).result())
        for name, value in constants:
            module.set_constant(name, value.tobytes())
        addresses = {name: device.allocate(array.nbytes) for name, array in arrays.items()}
        for name, array in arrays.items():
            device.upload(addresses[name], array.tobytes())
        args = [BufferArg(name=str(at)) if str(at) in arrays else ScalarArg.of(arg) for at, arg in enumerate(args)]
        module.launcher(Launch(kernel=ENTRY, grid=grid, block=block, args=args, **more))(addresses, device.stream)
        return [
            np.frombuffer(device.download(addresses[name], array.nbytes), array.dtype).reshape(array.shape)
            for name, array in arrays.items()
        ]


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(("cpu", {}), id="cpu"),
        pytest.param(("cpu", {"CPU_WARP_SIZE": "64", "CPU_FIBER_ORDER": "reverse", "CXX": "c++"}), id="cpu-otherwise"),
        pytest.param(("cuda", {}), id="cuda", marks=pytest.mark.gpu("cuda")),
        pytest.param(("hip", {}), id="hip", marks=pytest.mark.gpu("hip")),
    ],
)
def run(request):
    backend, settings = request.param
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            if name != "CXX" or shutil.which(value):
                patch.setenv(f"HIPTUNE_{name}", value)
        device = open_device(backend)
        pool = CompilePool(backend, device.info.target, workers=1)
    with pool:
        yield Runner(device, pool)


def test_a_template_uses_vectors_constants_and_both_kinds_of_shared_memory(run):
    geometry = {"grid": (2, 3, 2), "block": (8, 4, 1), "shared_bytes": 128}
    constants = [("weights", np.float32([2, 3]))]
    (found,) = run("filters::mirror<BY, BX>", np.zeros((384, 4)), constants=constants, **geometry)
    other = np.arange(384).reshape(12, 32)[:, ::-1].ravel()
    assert_array_equal(found.T, [2 * other + 1, 7 - other, 5 * other, 0 * other])
    if run.device.info.backend == "cpu":
        with pytest.raises(DeviceError, match="past the end of its dynamic shared memory"):
            run("filters::mirror<BY, BX>", np.zeros((384, 4)), **geometry | {"shared_bytes": 124})


def test_shuffles_and_votes(run):
    (found,) = run("warps", np.zeros((128, 11)), block=(128, 1, 1))
    size, t = run.device.info.warp_size, np.arange(128)
    lane, first = t % size, t // size * size
    expected = [
        t.reshape(-1, size).sum(axis=1).repeat(size),
        np.where(lane < 8, first + 7 - lane, -1),
        np.where(lane < 8, 0b10101010, 0),
        np.full(128, 43),
        np.where(lane < 3, t, t - 3),
        np.where(t % 8 < 6, t + 2, t) / 2,
        2 ** ((t // 16 * 16 + 5) % 40),
        np.where(t & 8, t - 8, t),
        first == 64,
        first != 64,
        np.full(128, size // 4),
    ]
    assert_array_equal(found.T, expected)


def test_atomics(run):
    total, counts = run("atomics", np.zeros(1), np.zeros(7, np.int32), grid=(500, 1, 1), block=(64, 1, 1))
    assert total == [32000 * 31999 / 4]
    assert_array_equal(counts, [-64000, 31999, -31999, 2**20 - 1, 1, 1, 4])


def test_half_precision_and_the_math_library(run):
    (found,), x = run("numbers", np.zeros(21), np.float32(0.3)), 0.3
    half = float(np.float16(x))
    rounded = [np.float16(3 * half + 1), np.float16(half * half), 0.6015625]
    functions = [math.sin(x), math.cos(x), x**-0.5, x * x, math.exp(x), math.log1p(x), math.atan2(x, 2), x, 3, 2, x]
    assert_allclose(found, [*rounded, *functions, 125, 31, 0x60000000, 1, -32768, 2**-23, math.pi], rtol=1e-6)


def test_scalars_of_every_numpy_type_arrive(run):
    scalars = [np.True_, np.int8(-3), np.uint8(200), np.float16(-1.5), np.float32(0.1), np.float64(-1e300)]
    scalars += [np.complex64(1 - 2j), np.complex128(-3 + 4j), np.int16(-300), np.uint16(60000), np.int32(-7)]
    scalars += [np.float32(8), np.uint32(2**32 - 1), np.float32(-9), np.int64(-(2**40)), np.float32("nan")]
    scalars += [np.float64(11), np.uint64(2**63 + 2**20), np.float32(12)]
    (found,) = run("scalars", *scalars, np.zeros(21))
    parts = [part for it in scalars for part in ((it.real, it.imag) if it.dtype.kind == "c" else (it,))]
    assert_array_equal(found, list(map(float, parts)))
    with pytest.raises(DeviceError, match="takes 20 arguments, but got 19"):
        run("scalars", *scalars)


@pytest.fixture(
    scope="module",
    params=[
        "cpu",
        pytest.param("gfx942", marks=pytest.mark.hiprtc),
        pytest.param("sm_80", marks=pytest.mark.nvrtc),
    ],
)
def build(request):
    info = discover("cpu")[0] if request.param == "cpu" else describe(request.param)
    with CompilePool(info.backend, info.target, workers=1) as pool:
        yield lambda source, kernel: (info.backend, pool.submit(source.render(info.backend, kernel, MACROS)).result())


def test_a_binary_names_its_kernel_and_what_that_takes(build):
    backend, binary = build(ORDINARY, "filters::mirror<BY, BX>")
    assert argument_fault(binary, [ARRAY]) is None
    if backend != "cpu":
        assert entry_name(binary) == b"_ZN7filters6mirrorILi4ELi8EEEvPd"
    if backend == "hip":
        assert entry_name(binary).decode() in code_object.kernels(binary)
    _, binary = build(ORDINARY, "numbers")
    assert argument_fault(binary, [ARRAY, ScalarArg.of(np.float32(1))]) is None
    faults = {
        "the kernel takes 2 arguments, but got 1": [ARRAY],
        "argument 1 is float64, but the kernel takes float32": [ARRAY, ScalarArg.of(np.float64(1))],
        "argument 1 is int32, but the kernel takes float32": [ARRAY, ScalarArg.of(np.int32(1))],
        "argument 1 is an array, but the kernel takes float32": [ARRAY, ARRAY],
        "argument 0 is int64, but the kernel takes a pointer": [ScalarArg(value=1), ARRAY],
    }
    assert [argument_fault(binary, args) for args in faults.values()] == list(faults)


def test_errors_give_the_users_file_and_line_through_includes(build, tmp_path):
    files = {
        "main.hip": '#include "sub/a.h"\n/*\n#include "main.hip"\n*/\n#if 0\n#include "sub/b.h"\n#endif\n'
        '#include "sub/a.h" // again\n__global__ void kernel(Once) { misspelt(); }',
        "sub/a.h": '#pragma once\n#include "b.h"\nstruct Once {};\n__device__ void f() { mistyped(); }',
        "sub/b.h": '#ifndef B\n#define B\n#include "a.h"\n#endif',
    }
    (tmp_path / "sub").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(CompileError, match=r"(?s)sub/a\.h\W4\W[^\n]*mistyped.*main\.hip\W9\W[^\n]*misspelt") as caught:
        build(UserSource.read(tmp_path / "main.hip"), "absent")
    assert "the kernel's name" in str(caught.value)
    assert "Once" not in "".join(line for line in str(caught.value).splitlines() if "error" in line)


def test_bad_sources_names_and_values_are_refused(tmp_path, monkeypatch):
    (tmp_path / "binary").write_bytes(b"a\0b")
    (tmp_path / "large").write_text(" " * user_source.MAX_BYTES + ";")
    for level in range(20):
        (tmp_path / str(level)).write_text(f'#include "{level + 1}"\n' * 2)
    monkeypatch.setattr(user_source, "MAX_INCLUDES", 100)
    for name, cause in {"absent": "No such file", "binary": "not a text", "large": "4 MiB", "0": "includes"}.items():
        with pytest.raises(HiptuneError, match=f"source: .*{cause}"):
            UserSource.read(tmp_path / name)
    for kernel, macros, cause in [("a; b", {}, "kernel:"), ("a", {"a b": 1}, "identifier"), ("a", {"A": "\n"}, "line")]:
        with pytest.raises(HiptuneError, match=cause):
            ORDINARY.render("cpu", kernel, macros)
