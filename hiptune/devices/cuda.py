"""NVIDIA GPUs, through the driver API. The primary context is the one that PyTorch uses too."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from math import prod
from typing import Any

from cuda.bindings import driver

from hiptune.devices import targets, tensor_map
from hiptune.devices.base import Device, DeviceError
from hiptune.devices.gpu import Api, Encoder, Enqueue, GpuDevice
from hiptune.model.device import DeviceInfo
from hiptune.model.plan import Dim3, Launch, TensorMapArg

_PORTABLE_CLUSTER_BLOCKS = 8
_DEFAULT_STACK_BYTES = 1024
_REMEMBERED_MAPS = 256  # for each argument; weights stay where they are while other operands move
_REMEMBERED_CONFIGS = 256  # each has a stream and a grid


def _explain(status: Any) -> str:
    meaning = driver.cuGetErrorString(status)[1]
    return f"{status.name} ({meaning.decode()})" if meaning else str(status.name)


_api = Api(driver, _explain, event_flags=0, capture_mode=driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)


def describe_all() -> list[DeviceInfo]:
    _api(driver.cuInit, 0)
    return [_describe(_api(driver.cuDeviceGet, ordinal)) for ordinal in range(_api(driver.cuDeviceGetCount))]


def open_device(ordinal: int) -> Device:
    _api(driver.cuInit, 0)
    return CudaDevice(_api(driver.cuDeviceGet, ordinal))


def _describe(handle: Any) -> DeviceInfo:
    def attribute(name: str) -> int:
        which = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(_api(driver.cuDeviceGetAttribute, which, handle))

    arch = f"sm_{attribute('COMPUTE_CAPABILITY_MAJOR')}{attribute('COMPUTE_CAPABILITY_MINOR')}"
    typical = targets.describe(arch if arch in targets.ARCHITECTURES else "sm_120")
    # The memory clock is in kHz, and the bus moves its width in bits twice a cycle.
    gbytes_per_s = attribute("MEMORY_CLOCK_RATE") * attribute("GLOBAL_MEMORY_BUS_WIDTH") / 4e6
    reported = {
        "arch": arch,
        "target": targets.nvidia_target(arch),
        "name": _api(driver.cuDeviceGetName, 256, handle).partition(b"\0")[0].decode().strip(),
        "compute_units": attribute("MULTIPROCESSOR_COUNT"),
        "max_threads_per_unit": attribute("MAX_THREADS_PER_MULTIPROCESSOR"),
        "registers_per_unit": attribute("MAX_REGISTERS_PER_MULTIPROCESSOR"),
        "shared_bytes_per_block": attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        "shared_bytes_per_unit": attribute("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
        "memory_bytes": _api(driver.cuDeviceTotalMem, handle),
        "cache_bytes": attribute("L2_CACHE_SIZE"),
        "clock_mhz": attribute("CLOCK_RATE") // 1000,
        "memory_gbytes_per_s": gbytes_per_s,
    }
    return typical.model_copy(update={field: value for field, value in reported.items() if value})


class CudaDevice(GpuDevice):
    _function_limits = (
        driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
        driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
    )

    def __init__(self, handle: Any) -> None:
        self._context = _api(driver.cuDevicePrimaryCtxRetain, handle)
        # Ordinals differ between processes with CUDA_VISIBLE_DEVICES.
        super().__init__(_api, _describe(handle), f"cuda-{_api(driver.cuDeviceGetUuid, handle).bytes.hex()}")

    @contextmanager
    def current(self) -> Iterator[None]:
        _api(driver.cuCtxPushCurrent, self._context)
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def prepare(self, function: Any, launch: Launch) -> Enqueue:
        self._opt_in(function, launch)
        context, get_context = int(self._context), driver.cuCtxGetCurrent
        block = (*launch.block, launch.shared_bytes)
        config_of = lru_cache(maxsize=_REMEMBERED_CONFIGS)(partial(_extended_config, launch))

        def enqueue(pointers: int, grid: Dim3, stream: int) -> None:
            if int(get_context()[1] or 0) != context:
                with self.current():
                    return enqueue(pointers, grid, stream)
            config = config_of(grid, stream)
            if config is None:
                (status,) = driver.cuLaunchKernel(function, *grid, *block, stream, pointers, 0)
            else:
                (status,) = driver.cuLaunchKernelEx(config, function, pointers, 0)
            if status:
                raise DeviceError(f"cannot launch {launch.kernel}: {_explain(status)}")

        return enqueue

    def trim(self) -> None:
        # A kernel that spills registers raises this for good, for each thread that the GPU can hold.
        self.call(driver.cuCtxSetLimit, driver.CUlimit.CU_LIMIT_STACK_SIZE, _DEFAULT_STACK_BYTES)

    def tensor_maps(self, arg: TensorMapArg) -> Encoder:
        encode, context = tensor_map.encoder(arg), int(self._context)

        @lru_cache(maxsize=_REMEMBERED_MAPS)
        def remembered(address: int, m: int | None) -> tensor_map.Encoded:
            if int(driver.cuCtxGetCurrent()[1] or 0) == context:
                return encode(address, m)
            with self.current():
                return encode(address, m)

        return remembered

    def _opt_in(self, function: Any, launch: Launch) -> None:
        attributes = driver.CUfunction_attribute
        shared_limit = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        # It starts at 48 KiB less the static share. It only ever rises, since launchers share functions.
        if launch.shared_bytes > self.call(driver.cuFuncGetAttribute, shared_limit, function):
            self.call(driver.cuFuncSetAttribute, function, shared_limit, launch.shared_bytes)
        if prod(launch.cluster) > _PORTABLE_CLUSTER_BLOCKS:
            large_clusters = attributes.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
            self.call(driver.cuFuncSetAttribute, function, large_clusters, 1)


def _extended_config(launch: Launch, grid: Dim3, stream: int) -> Any:
    """None for a launch that the plain call can make."""
    attributes, names = [], driver.CUlaunchAttributeID
    if launch.cluster != (1, 1, 1):
        attributes.append(cluster := driver.CUlaunchAttribute())
        cluster.id = names.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        size = cluster.value.clusterDim
        size.x, size.y, size.z = launch.cluster
    if launch.early_start:
        attributes.append(early := driver.CUlaunchAttribute())
        early.id = names.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        early.value.programmaticStreamSerializationAllowed = 1
    if not attributes:
        return None
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = grid
    config.blockDimX, config.blockDimY, config.blockDimZ = launch.block
    config.sharedMemBytes, config.hStream = launch.shared_bytes, stream
    config.attrs, config.numAttrs = attributes, len(attributes)
    return config
