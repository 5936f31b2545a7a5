"""Compiles for gfx950 with Clang 22, since no hipRTC that knows it can be installed without the rest of ROCm."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.conftest import REQUIRE_COMPILERS

# What hipRTC declares by itself.
_HEADER = r"""
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __shared__ __attribute__((shared))
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(threads, waves) \
    __attribute__((amdgpu_flat_work_group_size(1, threads), amdgpu_waves_per_eu(waves)))

struct Dim3 { unsigned x, y, z; };
#define DIM3(name) \
    (Dim3{unsigned(__ockl_get_##name(0)), unsigned(__ockl_get_##name(1)), unsigned(__ockl_get_##name(2))})
#define QUERY(name) extern "C" __device__ __attribute__((const)) unsigned long __ockl_get_##name(unsigned);
QUERY(local_id) QUERY(group_id) QUERY(num_groups)
#define threadIdx DIM3(local_id)
#define blockIdx DIM3(group_id)
#define gridDim DIM3(num_groups)

__device__ __forceinline__ void __syncthreads() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

#define MATH(name)                                                        \
    extern "C" __device__ float __ocml_##name##_f32(float);               \
    extern "C" __device__ double __ocml_##name##_f64(double);             \
    __device__ inline float name##f(float x) { return __ocml_##name##_f32(x); } \
    __device__ inline double name(double x) { return __ocml_##name##_f64(x); }
MATH(erf) MATH(exp) MATH(fabs) MATH(tanh)
"""


def compile_for_gfx950(source, folder):
    """The code object, and its assembly."""
    if not (found := shutil.which("clang-22")):
        (pytest.fail if REQUIRE_COMPILERS else pytest.skip)("needs conda-forge's clang-22, lld and rocm-device-libs")
    libraries = Path(found).resolve().parents[1] / "lib/amdgcn/bitcode"
    assembly, binary = folder / "kernel.s", folder / "kernel.hsaco"
    options = ["-x", "hip", "--offload-arch=gfx950", "--cuda-device-only", "-nogpuinc", "-std=c++17", "-O3", "-S"]
    command = [found, *options, f"--rocm-device-lib-path={libraries}", "-", "-o", assembly]
    subprocess.run(command, input=_HEADER + source, text=True, check=True)
    subprocess.run([found, "--target=amdgcn-amd-amdhsa", "-mcpu=gfx950", assembly, "-o", binary], check=True)
    return binary.read_bytes(), assembly.read_text()
