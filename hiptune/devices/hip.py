"""AMD GPUs, through hip-python. A fault in a kernel aborts the process: run new ones in a `Child`."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from rocm.bindings import hip

from hiptune.devices import rocm_libraries, targets
from hiptune.devices.amd_names import product_name
from hiptune.devices.backends import compiler
from hiptune.devices.base import Device, DeviceError, Launcher
from hiptune.devices.gpu import Api, Enqueue, GpuDevice
from hiptune.model.device import DeviceInfo
from hiptune.model.plan import BufferArg, Dim3, Launch, ScalarArg

rocm_libraries.share_with_pytorch()

_EVENT_DISABLE_SYSTEM_FENCE = 0x20000000  # the fence would write back caches inside the timed span
# In these releases a graph's launch ends with a host callback, and the stream waits for it. From 7.0 it does not wait.
_WAITS_AFTER_GRAPHS = range(60_300_000, 70_000_000)

# Reads a buffer, to push all else out of the caches. Writing it would leave lines to be written back in the timed span.
_SWEEP_SOURCE = """
extern "C" __global__ void sweep(uint4* buffer, long long bytes) {
  unsigned bits = 0;
  for (long long at = blockIdx.x * blockDim.x + threadIdx.x; at < bytes / 16; at += gridDim.x * blockDim.x) {
    bits ^= buffer[at].x ^ buffer[at].y ^ buffer[at].z ^ buffer[at].w;
  }
  if (bits == 1) buffer->x = 0;  // keeps the reads
}
"""


def _explain(status: Any) -> str:
    with suppress(RuntimeError, ValueError):
        hip.hipGetLastError()  # from ROCm 7 on an error stays until read, and PyTorch would trip over ours
    return str(status.name)  # hipGetErrorString prints a traceback when it fails


_api = Api(hip, _explain, _EVENT_DISABLE_SYSTEM_FENCE, hip.hipStreamCaptureMode.hipStreamCaptureModeThreadLocal)


def describe_all() -> list[DeviceInfo]:
    return [_describe(ordinal) for ordinal in range(_api(hip.hipGetDeviceCount))]


def open_device(ordinal: int) -> Device:
    return HipDevice(ordinal)


def _bus_id(ordinal: int) -> str:
    return str(_api(hip.hipDeviceGetPCIBusId, 32, ordinal))


def _describe(ordinal: int) -> DeviceInfo:
    properties = _api(hip.hipGetDeviceProperties, ordinal)
    target = properties.gcnArchName
    arch = target.partition(":")[0]
    relative = "gfx942" if properties.warpSize == 64 else "gfx1201"
    typical = targets.describe(arch if arch in targets.ARCHITECTURES else relative)
    driver_name = properties.name.strip() or "AMD GPU"  # empty where the driver's table lacks the card
    name = product_name(_bus_id(ordinal)) or driver_name
    reported = {
        "arch": arch,
        "target": target,
        "name": name,
        "former_name": driver_name if driver_name != name else "",
        "compute_units": properties.multiProcessorCount,
        "warp_size": properties.warpSize,
        "matrix": typical.matrix if arch in targets.ARCHITECTURES else targets.likely_matrix(arch),
        "max_threads_per_block": properties.maxThreadsPerBlock,
        "max_threads_per_unit": properties.maxThreadsPerMultiProcessor,
        "shared_bytes_per_block": properties.sharedMemPerBlock,
        "shared_bytes_per_unit": max(properties.sharedMemPerBlock, typical.shared_bytes_per_unit),
        "memory_bytes": properties.totalGlobalMem,
        "cache_bytes": max(properties.l2CacheSize, typical.cache_bytes),  # HIP omits the Infinity Cache
        "clock_mhz": properties.clockRate // 1000,
    }
    return typical.model_copy(update={field: value for field, value in reported.items() if value})


class HipDevice(GpuDevice):
    _function_limits = (
        hip.hipFunction_attribute.HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
        hip.hipFunction_attribute.HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
    )

    def __init__(self, ordinal: int) -> None:
        self._ordinal = ordinal
        # Ordinals differ between processes with HIP_VISIBLE_DEVICES.
        super().__init__(_api, _describe(ordinal), f"hip-{_bus_id(ordinal)}")
        self._graphs_record_stop = _api(hip.hipRuntimeGetVersion) in _WAITS_AFTER_GRAPHS
        self._swept: int | None = None

    @contextmanager
    def current(self) -> Iterator[None]:
        previous = _api(hip.hipGetDevice)
        _api(hip.hipSetDevice, self._ordinal)
        try:
            yield
        finally:
            hip.hipSetDevice(previous)

    def prepare(self, function: Any, launch: Launch) -> Enqueue:
        ordinal, get_device, launch_kernel = self._ordinal, hip.hipGetDevice, hip.hipModuleLaunchKernel
        block = (*launch.block, launch.shared_bytes)

        def enqueue(pointers: int, grid: Dim3, stream: int) -> None:
            if get_device()[1] == ordinal:
                (status,) = launch_kernel(function, *grid, *block, stream, pointers, None)
            else:
                with self.current():
                    (status,) = launch_kernel(function, *grid, *block, stream, pointers, None)
            if status:
                raise DeviceError(f"cannot launch {launch.kernel}: {_explain(status)}")

        return enqueue

    def trim(self) -> None:
        swept, self._swept = self._swept, None
        if swept is not None:
            self.free(swept)

    def _before_timing(self) -> None:
        # The Infinity Cache is larger than all the operands that a small problem's graph can go through.
        if self._swept is None:
            self._swept = self.allocate(2 * self.info.cache_bytes)
        self._sweep({"buffer": self._swept}, self.stream)

    @cached_property
    def _sweep(self) -> Launcher:
        args = (BufferArg(name="buffer"), ScalarArg(value=2 * self.info.cache_bytes))
        launch = Launch(kernel="sweep", grid=(8 * self.info.compute_units, 1, 1), block=(256, 1, 1), args=args)
        return self.load(compiler("hip").compile_cached(_SWEEP_SOURCE, self.info.target)).launcher(launch)

    def _end_capture(self) -> Any:
        if not self._graphs_record_stop:
            return super()._end_capture()
        # One stream's work is a chain, so it has at most one last node. The list lasts only as long as the capture.
        nodes = ctypes.POINTER(ctypes.c_void_p)()
        status, *_, count = hip.hipStreamGetCaptureInfo_v2(self.stream, ctypes.addressof(nodes))
        last = ctypes.c_void_p(nodes[0] if not status and count else None)
        graph = super()._end_capture()
        if status:
            raise DeviceError(f"hipStreamGetCaptureInfo_v2: {_explain(status)}")
        self.call(hip.hipGraphAddEventRecordNode, graph, ctypes.addressof(last), count, self._events[1])
        return graph
