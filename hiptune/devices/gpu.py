"""What HIP and CUDA have in common, which is nearly everything but the names of their calls."""

import ctypes
import struct
import threading
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cached_property, lru_cache
from math import prod
from operator import itemgetter
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

from hiptune.devices.backends import compiler
from hiptune.devices.base import TOKENS, Device, DeviceError, Graph, Launcher, Module
from hiptune.devices.entry import ENTRY, entry_name
from hiptune.devices.limits import check_launch
from hiptune.model.device import DeviceInfo
from hiptune.model.plan import Dim3, Launch, ScalarArg, TensorMapArg

Call = Callable[..., tuple[Any, ...]]  # gives a status, where 0 is success, and then its results
Enqueue = Callable[[int, Dim3, int], None]  # takes the address of a kernel's argument pointers, a grid and a stream

_NON_BLOCKING_STREAM = 1
_REMEMBERED_ARGUMENTS = 1024  # for each launch; an allocator hands out the same few addresses again and again

# A chain of dependent instructions that keeps a stream busy for a few hundred µs and touches no memory.
# It reads no clock, because RDNA3's counter wraps at 20 bits.
_DELAY_SOURCE = """
extern "C" __global__ void delay(long long steps, unsigned* never) {
  unsigned x = threadIdx.x + 1;
  for (int step = 0; step < steps; ++step) x = (x ^ (x >> 15)) * 2654435761u;
  if (x == 0) *never = x;  // each step is a bijection that leaves 0 in place
}
"""
_DELAY = Launch(kernel="delay", grid=(1, 1, 1), block=(1, 1, 1), args=(ScalarArg(value=25_000), ScalarArg(value=0)))


class TensorMap(Protocol):
    address: int  # on the host, for as long as this object lives


Encoder = Callable[[int, int | None], TensorMap]  # takes a tensor's address, and the count that its rule follows


# HIP's and CUDA's name for each call. Both give it the same arguments, in the same order.
_CALLS = {
    "allocate": ("hipMalloc", "cuMemAlloc"),
    "free": ("hipFree", "cuMemFree"),
    "fill": ("hipMemsetAsync", "cuMemsetD8Async"),
    "copy": ("hipMemcpyDtoDAsync", "cuMemcpyDtoDAsync"),
    "upload": ("hipMemcpyHtoDAsync", "cuMemcpyHtoDAsync"),
    "download": ("hipMemcpyDtoHAsync", "cuMemcpyDtoHAsync"),
    "load_module": ("hipModuleLoadData", "cuModuleLoadData"),
    "unload_module": ("hipModuleUnload", "cuModuleUnload"),
    "find_function": ("hipModuleGetFunction", "cuModuleGetFunction"),
    "function_attribute": ("hipFuncGetAttribute", "cuFuncGetAttribute"),
    "find_constant": ("hipModuleGetGlobal", "cuModuleGetGlobal"),
    "create_stream": ("hipStreamCreateWithFlags", "cuStreamCreate"),
    "synchronize_stream": ("hipStreamSynchronize", "cuStreamSynchronize"),
    "synchronize_device": ("hipDeviceSynchronize", "cuCtxSynchronize"),
    "begin_capture": ("hipStreamBeginCapture", "cuStreamBeginCapture"),
    "end_capture": ("hipStreamEndCapture", "cuStreamEndCapture"),
    "instantiate_graph": ("hipGraphInstantiateWithFlags", "cuGraphInstantiate"),
    "upload_graph": ("hipGraphUpload", "cuGraphUpload"),
    "launch_graph": ("hipGraphLaunch", "cuGraphLaunch"),
    "destroy_graph": ("hipGraphDestroy", "cuGraphDestroy"),
    "destroy_instance": ("hipGraphExecDestroy", "cuGraphExecDestroy"),
    "create_event": ("hipEventCreateWithFlags", "cuEventCreate"),
    "record_event": ("hipEventRecord", "cuEventRecord"),
    "synchronize_event": ("hipEventSynchronize", "cuEventSynchronize"),
    "elapsed_ms": ("hipEventElapsedTime", "cuEventElapsedTime"),
}


class Api(SimpleNamespace):
    """A vendor's calls, under the names in `_CALLS`. `explain` puts a status into words."""

    def __init__(self, bindings: Any, explain: Callable[[Any], str], event_flags: int, capture_mode: Any) -> None:
        calls = {ours: getattr(bindings, hip, None) or getattr(bindings, cuda) for ours, (hip, cuda) in _CALLS.items()}
        super().__init__(explain=explain, event_flags=event_flags, capture_mode=capture_mode, **calls)

    def __call__(self, function: Call, *args: object) -> Any:
        """Give a call's first result, or raise."""
        try:
            status, *results = function(*args)
        except (RuntimeError, ValueError) as error:  # no library, no such symbol, or an unknown status
            raise DeviceError(f"{function.__name__}: {error}") from error
        if status:
            raise DeviceError(f"{function.__name__}: {self.explain(status)}")
        return results[0] if results else None


class GpuDevice(Device):
    """Serves any thread, and leaves that thread's current device as it found it."""

    _function_limits: tuple[Any, Any]  # the attributes for a function's most threads and its static shared bytes
    _graphs_record_stop = False  # whether a graph's last node records the event that ends its time

    def __init__(self, api: Api, info: DeviceInfo, identifier: str) -> None:
        self.api, self.info, self.identifier = api, info, identifier
        self.stream = int(self.call(api.create_stream, _NON_BLOCKING_STREAM))
        self._events = [self.call(api.create_event, api.event_flags) for _ in range(2)]
        self._timing = threading.Lock()

    @abstractmethod
    def current(self) -> AbstractContextManager[None]:
        """Make this the calling thread's device for a while."""

    @abstractmethod
    def prepare(self, function: Any, launch: Launch) -> Enqueue:
        """What it gives is the client's hot path. Threads may call it at once."""

    def check_function(self, function: Any, launch: Launch) -> None:
        """The limits that only the compiled kernel knows. A failed launch would cost its process."""
        threads, static = (self.call(self.api.function_attribute, which, function) for which in self._function_limits)
        if prod(launch.block) > threads:
            fault = f"its registers or launch bounds allow {threads} threads, not {prod(launch.block)}"
        elif static + launch.shared_bytes > self.info.shared_bytes_per_block:
            fault = (
                f"it needs {static + launch.shared_bytes} bytes of shared memory, of {self.info.shared_bytes_per_block}"
            )
        else:
            return
        raise DeviceError(f"cannot launch {launch.kernel}: {fault}")

    def tensor_maps(self, arg: TensorMapArg) -> Encoder:
        raise DeviceError(f"the {self.info.backend} backend has no tensor maps")

    def call(self, function: Call, *args: object) -> Any:
        with self.current():
            return self.api(function, *args)

    def allocate(self, size: int) -> int:
        return int(self.call(self.api.allocate, max(size, 1)))

    def free(self, address: int) -> None:
        self.synchronize()
        self.call(self.api.free, address)

    def fill(self, address: int, byte: int, size: int) -> None:
        if size:
            self.call(self.api.fill, address, byte, size, self.stream)

    def copy(self, to: int, source: int, size: int) -> None:
        self.call(self.api.copy, to, source, size, self.stream)

    def upload(self, address: int, data: bytes) -> None:
        if data:
            self.call(self.api.upload, address, data, len(data), self.stream)
            self.synchronize()  # the caller may drop `data`

    def download(self, address: int, size: int) -> bytes:
        data = bytearray(size)
        if size:
            self.call(self.api.download, data, address, size, self.stream)
        self.synchronize()
        return bytes(data)

    def load(self, binary: bytes) -> Module:
        return GpuModule(self, binary)

    def synchronize(self) -> None:
        self.call(self.api.synchronize_stream, self.stream)

    def record(self, launches: Callable[[], None]) -> Graph:
        api = self.api
        self.call(api.begin_capture, self.stream, api.capture_mode)
        try:
            launches()
        except BaseException:
            with suppress(DeviceError):  # or the stream would go on capturing
                self.call(api.destroy_graph, self.call(api.end_capture, self.stream))
            raise
        return GpuGraph(self, self._end_capture())

    def time_us(self, instance: Any) -> float:
        api, stream, (start, stop) = self.api, self.stream, self._events
        with self._timing, self.current():
            self._before_timing()
            # On an idle stream the first event would be stamped at once, and the span would include our own
            # time to submit the graph. Behind the delay, all three are queued before the first is reached.
            self._delay({}, stream)
            api(api.record_event, start, stream)
            api(api.launch_graph, instance, stream)
            if not self._graphs_record_stop:
                api(api.record_event, stop, stream)
            api(api.synchronize_event, stop)
            return 1000 * float(api(api.elapsed_ms, start, stop))

    def _before_timing(self) -> None:
        """Queue whatever must run ahead of each timed replay."""

    def _end_capture(self) -> Any:
        return self.call(self.api.end_capture, self.stream)

    @cached_property
    def _delay(self) -> Launcher:
        return self.load(compiler(self.info.backend).compile_cached(_DELAY_SOURCE, self.info.target)).launcher(_DELAY)


class _Arguments(NamedTuple):
    """One launch's arguments at given addresses. They never change, so threads may share them."""

    pointers: int
    grid: Dim3
    memory: object  # that the pointers lead to


class _Packer:
    """A range's count of tokens may be new at every call, so all that stays the same is laid out beforehand.

    One array holds the values, in two words each as a complex128 needs, and then the pointers to them. hip-python's own
    packing is unsafe.
    """

    def __init__(self, device: GpuDevice, launch: Launch) -> None:
        self._launch, slots = launch, list(enumerate(launch.args))
        self.names = list({it.name for it in launch.args if it.kind != "scalar"})
        place = self.names.index
        self._buffers = [(2 * slot, place(it.name), it.offset) for slot, it in slots if it.kind == "buffer"]
        self._rules = [(2 * slot, it.by_m) for slot, it in slots if it.kind == "scalar" and it.by_m]
        self._maps = [
            (2 * len(slots) + slot, place(it.name), it.offset, it.by_m, device.tensor_maps(it))
            for slot, it in slots
            if it.kind == "tensor_map"
        ]
        values = (it.value if it.kind == "scalar" else 0 for it in launch.args)
        self._array = ctypes.c_int64 * (3 * len(slots))
        self._constants = self._array(*(word for value in values for word in (value, value >> 64)))
        self._pointers = struct.Struct(f"{len(slots)}Q")

    def pack(self, addresses: Sequence[int], m: int | None) -> _Arguments:
        """`addresses` are those of `names`."""
        words = self._array.from_buffer_copy(self._constants)
        start, values_bytes = ctypes.addressof(words), 2 * self._pointers.size
        self._pointers.pack_into(words, values_bytes, *range(start, start + values_bytes, 16))
        for word, place, offset in self._buffers:
            words[word] = addresses[place] + offset
        if m:
            for word, rule in self._rules:
                words[word] = rule.at(m)
        maps = []
        for word, place, offset, by_m, encode in self._maps:
            maps.append(encode(addresses[place] + offset, m if by_m else None))
            words[word] = maps[-1].address
        return _Arguments(start + values_bytes if values_bytes else 0, self._launch.grid_at(m), (words, maps))


class GpuModule(Module):
    _device: GpuDevice

    def __init__(self, device: GpuDevice, binary: bytes) -> None:
        # Loaders are given no length and trust the header, so anything else could crash them.
        if not binary.startswith(b"\x7fELF"):
            raise DeviceError("cannot load the binary: it is not a code object")
        self._device = device
        self._binary = binary  # a lazy loader reads it later
        self._handle = device.call(device.api.load_module, binary)

    def launcher(self, launch: Launch) -> Launcher:
        device = self._device
        check_launch(launch, device.info, self._binary)
        symbol = entry_name(self._binary) if launch.kernel == ENTRY else launch.kernel.encode()
        try:
            function = device.call(device.api.find_function, self._handle, symbol)
        except DeviceError as error:
            raise DeviceError(f"cannot find the kernel {launch.kernel}: {error}") from error
        device.check_function(function, launch)
        enqueue = device.prepare(function, launch)

        packer = _Packer(device, launch)
        names, packed = packer.names, lru_cache(_REMEMBERED_ARGUMENTS)(packer.pack)
        select = itemgetter(*names) if len(names) > 1 else lambda addresses: tuple(addresses[it] for it in names)

        def run(addresses: Mapping[str, int], stream: int) -> None:
            # They are held until the driver has read them, whatever other threads evict.
            arguments = packed(select(addresses), addresses.get(TOKENS))
            enqueue(arguments.pointers, arguments.grid, stream)

        return run

    def constant(self, name: str) -> tuple[int, int]:
        with self._device.current():
            status, address, size = self._device.api.find_constant(self._handle, name.encode())
        if status:
            raise DeviceError(f"cannot find the constant {name}: {self._device.api.explain(status)}")
        return int(address), int(size)

    def close(self) -> None:
        handle, self._handle = self._handle, None
        if handle is not None:
            self._device.call(self._device.api.synchronize_device)  # its kernels may be on any stream
            self._device.call(self._device.api.unload_module, handle)


class GpuGraph(Graph):
    def __init__(self, device: GpuDevice, graph: Any) -> None:
        self._device, self._graph = device, graph
        self._instance = device.call(device.api.instantiate_graph, graph, 0)
        device.call(device.api.upload_graph, self._instance, device.stream)  # or the first replay would

    def time_us(self) -> float:
        return self._device.time_us(self._instance)

    def close(self) -> None:
        instance, self._instance = self._instance, None
        if instance is not None:
            self._device.call(self._device.api.destroy_instance, instance)
            self._device.call(self._device.api.destroy_graph, self._graph)
