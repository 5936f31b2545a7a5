"""AMD GPUs, through hip-python. A fault in a kernel aborts the process: run new ones in a `Child`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from rocm.bindings import hip

from hiptune.devices import targets
from hiptune.devices.base import Device, DeviceError
from hiptune.devices.gpu import Api, Enqueue, GpuDevice
from hiptune.model.device import DeviceInfo
from hiptune.model.plan import Launch

_EVENT_DISABLE_SYSTEM_FENCE = 0x20000000  # the fence would write back caches inside the timed span


def _explain(status: Any) -> str:
    with suppress(RuntimeError, ValueError):
        hip.hipGetLastError()  # from ROCm 7 on an error stays until read, and PyTorch would trip over ours
    return str(status.name)  # hipGetErrorString prints a traceback when it fails


_api = Api(hip, _explain, _EVENT_DISABLE_SYSTEM_FENCE, hip.hipStreamCaptureMode.hipStreamCaptureModeThreadLocal)


def describe_all() -> list[DeviceInfo]:
    return [_describe(ordinal) for ordinal in range(_api(hip.hipGetDeviceCount))]


def open_device(ordinal: int) -> Device:
    return HipDevice(ordinal)


def _describe(ordinal: int) -> DeviceInfo:
    properties = _api(hip.hipGetDeviceProperties, ordinal)
    target = properties.gcnArchName
    arch = target.partition(":")[0]
    relative = "gfx942" if properties.warpSize == 64 else "gfx1201"
    typical = targets.describe(arch if arch in targets.ARCHITECTURES else relative)
    reported = {
        "arch": arch,
        "target": target,
        "name": properties.name.strip() or "AMD GPU",  # empty where the driver's table lacks the card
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
    def __init__(self, ordinal: int) -> None:
        self._ordinal = ordinal
        # Ordinals differ between processes with HIP_VISIBLE_DEVICES.
        super().__init__(_api, _describe(ordinal), f"hip-{_api(hip.hipDeviceGetPCIBusId, 32, ordinal)}")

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
        geometry = (*launch.grid, *launch.block, launch.shared_bytes)

        def enqueue(pointers: int, stream: int) -> None:
            if get_device()[1] == ordinal:
                (status,) = launch_kernel(function, *geometry, stream, pointers, None)
            else:
                with self.current():
                    (status,) = launch_kernel(function, *geometry, stream, pointers, None)
            if status:
                raise DeviceError(f"cannot launch {launch.kernel}: {_explain(status)}")

        return enqueue
