"""One well-known GPU for each architecture, to plan and compile for without having it.

The figures are nominal. For a real device, those that its driver reports replace them.
"""

from hiptune.model.device import DeviceInfo, MatrixFamily
from hiptune.model.errors import invalid

KIB, MIB, GIB = 2**10, 2**20, 2**30
MAX_GRID = (2**31 - 1, 65535, 65535)

# Units are what HIP reports. On RDNA that is a work-group processor, which is two compute units.
_AMD = {
    # arch: name, units, MHz, FMA per clock, memory GiB, GB/s, cache MiB, unit's registers and LDS KiB
    "gfx906": ("AMD Instinct MI50", 60, 1725, 64, 32, 1024, 4, 65536, 64),
    "gfx908": ("AMD Instinct MI100", 120, 1502, 64, 32, 1229, 8, 65536, 64),
    "gfx90a": ("AMD Instinct MI250X", 110, 1700, 64, 64, 1638, 8, 131072, 64),
    "gfx942": ("AMD Instinct MI300X", 304, 2100, 128, 192, 5300, 256, 131072, 64),
    "gfx950": ("AMD Instinct MI355X", 256, 2400, 128, 288, 8000, 256, 131072, 160),
    "gfx1030": ("AMD Radeon RX 6900 XT", 40, 2250, 128, 16, 512, 128, 131072, 128),
    "gfx1100": ("AMD Radeon RX 7900 XTX", 48, 2500, 256, 24, 960, 96, 196608, 128),
    "gfx1101": ("AMD Radeon RX 7800 XT", 30, 2430, 256, 16, 624, 64, 196608, 128),
    "gfx1102": ("AMD Radeon RX 7600", 16, 2655, 256, 8, 288, 32, 131072, 128),
    "gfx1151": ("AMD Radeon 8060S", 20, 2900, 256, 32, 256, 32, 196608, 128),
    "gfx1200": ("AMD Radeon RX 9060 XT", 16, 3130, 256, 16, 320, 32, 196608, 128),
    "gfx1201": ("AMD Radeon RX 9070 XT", 32, 2970, 256, 16, 640, 64, 196608, 128),
}
_AMD_MATRIX: dict[str, MatrixFamily] = {
    **dict.fromkeys(("gfx90a", "gfx950"), "mfma"),
    "gfx942": "mfma_tf32",
    **dict.fromkeys(("gfx1100", "gfx1101", "gfx1102", "gfx1151"), "wmma11"),
    **dict.fromkeys(("gfx1200", "gfx1201"), "wmma12"),
}
_NVIDIA = {
    # arch: name, units, MHz, FMA per clock, memory GiB, GB/s, cache MiB, unit's threads and shared KiB
    "sm_75": ("Tesla T4", 40, 1590, 64, 15, 320, 4, 1024, 64),
    "sm_80": ("NVIDIA A100-SXM4-80GB", 108, 1410, 64, 80, 2039, 40, 2048, 164),
    "sm_86": ("NVIDIA GeForce RTX 3090", 82, 1695, 128, 24, 936, 6, 1536, 100),
    "sm_89": ("NVIDIA GeForce RTX 4090", 128, 2520, 128, 24, 1008, 72, 1536, 100),
    "sm_90": ("NVIDIA H100 80GB HBM3", 132, 1980, 128, 79, 3352, 50, 2048, 228),
    "sm_100": ("NVIDIA B200", 148, 1965, 128, 178, 7672, 126, 2048, 228),
    "sm_120": ("NVIDIA GeForce RTX 5090", 170, 2407, 128, 32, 1792, 96, 1536, 100),
}
ARCHITECTURES = (*_AMD, *_NVIDIA)


def describe(arch: str) -> DeviceInfo:
    """`arch` may be a compiler's target too: `sm_90a`, `gfx942:sramecc+:xnack-`."""
    target = arch.lower()
    if (processor := target.partition(":")[0]) in _AMD:
        return _amd(processor, target)
    if (family := target.removesuffix("a")) in _NVIDIA:
        return _nvidia(family)
    raise invalid("arch", f"expected one of {', '.join(ARCHITECTURES)}, got {arch!r:.60}")


def nvidia_target(arch: str) -> str:
    """Hopper's wgmma and register reallocation exist only in its architecture-specific target."""
    return "sm_90a" if arch == "sm_90" else arch


def likely_matrix(arch: str) -> MatrixFamily:
    """For an AMD architecture that is not listed. All of an RDNA generation have its instructions."""
    return "wmma11" if arch.startswith("gfx11") else "wmma12" if arch.startswith("gfx120") else "none"


def _amd(arch: str, target: str) -> DeviceInfo:
    name, units, clock_mhz, fma, memory_gib, gbytes_per_s, cache_mib, registers, lds_kib = _AMD[arch]
    rdna = not arch.startswith("gfx9")
    return DeviceInfo(
        backend="hip",
        arch=arch,
        name=name,
        compute_units=units,
        target=target,
        compiler="",
        warp_size=32 if rdna else 64,
        matrix=_AMD_MATRIX.get(arch, "none"),
        max_threads_per_block=1024,
        max_threads_per_unit=2048,
        registers_per_unit=registers,
        shared_bytes_per_block=(64 if rdna else lds_kib) * KIB,
        shared_bytes_per_unit=lds_kib * KIB,
        max_grid=MAX_GRID,
        max_grid_threads=2**32 - 1,
        memory_bytes=memory_gib * GIB,
        cache_bytes=cache_mib * MIB,
        clock_mhz=clock_mhz,
        fma_per_clock=fma,
        memory_gbytes_per_s=gbytes_per_s,
    )


def _nvidia(arch: str) -> DeviceInfo:
    name, units, clock_mhz, fma, memory_gib, gbytes_per_s, cache_mib, threads, shared_kib = _NVIDIA[arch]
    reserved_kib = 0 if arch == "sm_75" else 1  # the driver's share of each block
    return DeviceInfo(
        backend="cuda",
        arch=arch,
        name=name,
        compute_units=units,
        target=nvidia_target(arch),
        compiler="",
        warp_size=32,
        matrix="none" if arch == "sm_75" else "mma",
        max_threads_per_block=1024,
        max_threads_per_unit=threads,
        registers_per_unit=65536,
        shared_bytes_per_block=(shared_kib - reserved_kib) * KIB,
        shared_bytes_per_unit=shared_kib * KIB,
        max_grid=MAX_GRID,
        max_grid_threads=MAX_GRID[0] * 1024,
        memory_bytes=memory_gib * GIB,
        cache_bytes=cache_mib * MIB,
        clock_mhz=clock_mhz,
        fma_per_clock=fma,
        memory_gbytes_per_s=gbytes_per_s,
    )
