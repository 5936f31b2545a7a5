from contextlib import ExitStack
from functools import cache

import pytest

from hiptune.devices.backends import discover
from hiptune.devices.base import CompileError
from hiptune.devices.child import Child
from hiptune.devices.compile_pool import CompilePool
from hiptune.devices.targets import ARCHITECTURES, describe
from hiptune.model.errors import HiptuneError
from tests import code_object
from tests.devices.contract import SOURCE

AMD = [pytest.param(arch, marks=pytest.mark.hiprtc) for arch in ("gfx90a", "gfx942", "gfx1100", "gfx1201")]
NVIDIA = [pytest.param(arch, marks=pytest.mark.nvrtc) for arch in ("sm_80", "sm_90")]


@pytest.fixture(scope="module")
def build():
    """Compiles with no cache. conda-forge's ROCm cannot be loaded here, after NumPy's older libstdc++."""
    with ExitStack() as stack:
        child = cache(lambda backend: stack.enter_context(Child("hiptune.devices.backends:compiler", backend)))
        yield lambda backend, source, target: child(backend).call("compile", source, target)


@pytest.mark.parametrize("arch", ["cpu", AMD[1], *NVIDIA])
def test_a_source_gives_the_same_binary_twice_and_a_mistake_gives_its_line(build, arch):
    info = discover("cpu")[0] if arch == "cpu" else describe(arch)
    binary = build(info.backend, SOURCE, info.target)
    assert binary.startswith(b"\x7fELF")
    assert binary == build(info.backend, SOURCE, info.target)
    with pytest.raises(CompileError, match=r"kernel\.hip\W2\W.*misspelt"):
        build(info.backend, '\nextern "C" __global__ void kernel() { misspelt(); }', info.target)


@pytest.mark.parametrize("arch", AMD)
def test_amd_code_objects_agree_with_how_we_plan_and_launch(build, arch):
    binary = build("hip", SOURCE, arch)
    kernels = code_object.kernels(binary)
    assert kernels["echo"].arg_sizes == (8,) * 11
    assert kernels["echo"].warp_size == describe(arch).warp_size
    assert (kernels["reverse_static"].lds_bytes, kernels["reverse_static"].scratch_bytes) == (4096, 0)
    assert any(line.startswith("s_barrier") for line in code_object.disassemble(binary))


@pytest.mark.hiprtc
@pytest.mark.parametrize("target", ["gfx9999", "gfx1100:xnack-", "gfx942:xnack", "gfx942:xnack+:xnack-", ""])
def test_targets_that_would_crash_hiprtc_are_refused(build, target):
    with pytest.raises(CompileError, match=r"cannot compile for.*gfx90a"):
        build("hip", SOURCE, target)


@pytest.mark.hiprtc
def test_a_source_that_kills_hiprtc_is_only_a_compile_error():
    wrong_generation = """
    using Half16 = _Float16 __attribute__((ext_vector_type(16)));
    using Float8 = float __attribute__((ext_vector_type(8)));
    extern "C" __global__ void kernel(Half16* a, Float8* c) {
      *c = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(*a, *a, *c);
    }"""
    with CompilePool("hip", "gfx1201", workers=1) as pool:
        assert isinstance(pool.submit(wrong_generation).exception(), CompileError)
        assert "add" in code_object.kernels(pool.submit(SOURCE).result())


def test_targets_are_described_without_a_gpu():
    assert [describe(arch).arch for arch in ARCHITECTURES] == list(ARCHITECTURES)
    h100 = describe("sm_90a")
    assert (h100.key, h100.target) == ("cuda-sm_90-nvidia-h100-80gb-hbm3-132", "sm_90a")
    assert describe("gfx942:xnack-").target == "gfx942:xnack-"
    with pytest.raises(HiptuneError, match=r"arch: expected one of .*gfx942.*sm_90"):
        describe("gfx7")
