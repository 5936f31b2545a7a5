"""What a kernel needs from an array library: layouts, addresses, memory and the current stream."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from hiptune.devices.base import DeviceError, Launcher
from hiptune.model.errors import HiptuneError

Array = Any
# Device, dtype, shape and strides, in whatever form is quickest to get and to compare.
Layout = tuple[Any, Any, Any, Any]

_HOST_ALIGNMENT = 256


class Framework(ABC):
    array_type: type
    device: str  # where operands must be, as `describe` spells it
    layout: Callable[[Array], Layout]
    address: Callable[[Array], int]
    view: Callable[[Array], Array]  # another array over the same memory
    dtype: Callable[[str], Any]  # the library's own, by its name
    stream: Callable[[], int] = staticmethod(lambda: 0)

    @abstractmethod
    def describe(self, array: Array) -> tuple[str, str, tuple[int, ...], tuple[float, ...]]:
        """The layout in plain terms, with strides in elements."""

    @abstractmethod
    def adopt(self, array: Array) -> Array:
        """A view of another library's array, through DLPack."""

    @abstractmethod
    def allocator(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Callable[[], Array]:
        """Gives uninitialised arrays. `dtype` is this library's own."""

    def writable(self, array: Array) -> bool:
        return True

    def memory(self, size: int) -> Callable[[], Array]:
        return self.allocator((size,), (1,), self.dtype("uint8"))

    def launcher(
        self, launchers: Sequence[Launcher], scratch: Mapping[str, int], fixed: dict[str, int]
    ) -> Callable[[dict[str, int]], None]:
        """Runs a plan on the current stream, given the operands' addresses, which it trusts.

        `scratch` has the sizes of the buffers that last only for one call, and `fixed` what is the same in every call.
        """
        allocators = [(name, self.memory(size)) for name, size in scratch.items() if size]
        address, current_stream = self.address, self.stream

        def launch(addresses: dict[str, int]) -> None:
            # PyTorch reuses freed memory only on the same stream, or within the graph being captured, so these
            # may be dropped as soon as the launches are queued. A kernel that starts early touches no memory
            # until those before it have ended.
            held = []
            addresses |= fixed
            for name, allocate in allocators:
                held.append(allocate())
                addresses[name] = address(held[-1])
            stream = current_stream()
            try:
                for launcher in launchers:
                    launcher(addresses, stream)
            except DeviceError as error:
                raise HiptuneError(f"The launch failed: {error}.", "device") from error

        return launch


class Numpy(Framework):
    array_type = np.ndarray
    device = "cpu"
    dtype = np.dtype  # which knows bfloat16 and the fp8 types once ml_dtypes has been imported

    def __init__(self) -> None:
        self.layout = lambda array: (None, array.dtype, array.shape, array.strides)
        self.address = lambda array: array.ctypes.data
        self.view = np.ndarray.view

    def describe(self, array: Array) -> tuple[str, str, tuple[int, ...], tuple[float, ...]]:
        strides = tuple(stride / (array.itemsize or 1) for stride in array.strides)
        return "cpu", str(array.dtype), array.shape, tuple(int(s) if s.is_integer() else s for s in strides)

    def adopt(self, array: Array) -> Array:
        return np.from_dlpack(array)

    def allocator(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Callable[[], Array]:
        steps = [stride * dtype.itemsize for stride in strides]
        size = dtype.itemsize + sum(max(extent - 1, 0) * step for extent, step in zip(shape, steps, strict=True))

        def empty() -> Array:
            memory = np.empty(size + _HOST_ALIGNMENT, np.uint8)
            return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _HOST_ALIGNMENT, steps)

        return empty

    def writable(self, array: Array) -> bool:
        return bool(array.flags.writeable)


class Torch(Framework):
    """PyTorch on the CPU."""

    def __init__(self, device: str = "cpu") -> None:
        self._torch = torch = import_module("torch")
        self._device = torch.device(device)
        self.array_type = torch.Tensor
        self.device = device
        self.dtype = partial(getattr, torch)
        self.layout = lambda tensor: (tensor.device, tensor.dtype, tensor.shape, tensor.stride())
        self.address = torch.Tensor.data_ptr
        self.view = torch.Tensor.detach

    def describe(self, array: Array) -> tuple[str, str, tuple[int, ...], tuple[float, ...]]:
        return str(array.device), str(array.dtype).removeprefix("torch."), tuple(array.shape), array.stride()

    def adopt(self, array: Array) -> Array:
        return self._torch.from_dlpack(array)

    def allocator(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Callable[[], Array]:
        return partial(self._torch.empty_strided, shape, strides, dtype=dtype, device=self._device)


class TorchGpu(Torch):
    """PyTorch's CUDA and ROCm builds, which both call their devices `cuda`."""

    def __init__(self, ordinal: int) -> None:
        try:
            super().__init__(f"cuda:{ordinal}")
        except ImportError as error:
            raise HiptuneError(f"Calling a GPU kernel needs PyTorch: {error}.", "unavailable") from error
        torch = self._torch
        if not torch.cuda.is_available():
            raise HiptuneError("Calling a GPU kernel needs a build of PyTorch for this GPU.", "unavailable")
        torch.cuda.init()
        # What Triton and Inductor call: `torch.cuda.current_stream` takes several microseconds.
        self.stream = partial(torch._C._cuda_getCurrentRawStream, ordinal)

    def allocator(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Callable[[], Array]:
        anywhere, ordinal = super().allocator(shape, strides, dtype), self._device.index
        # Inductor's own allocation skips the dispatcher, which halves its time, but serves only the current device.
        here, current = self._torch._C._dynamo.guards._empty_strided_cuda, self._torch._C._cuda_getDevice
        return lambda: here(shape, strides, dtype) if current() == ordinal else anywhere()


def framework_for(array: Array, gpu: int | None) -> Framework:
    """The library that handles a call whose first operand is `array`."""
    if gpu is not None:
        return TorchGpu(gpu)
    torch = sys.modules.get("torch")
    return Torch() if torch and isinstance(array, torch.Tensor) else Numpy()


def given_back(array: Array, like: Array) -> Array:
    """`array` as a view in the library of `like`. DLPack makes that library's stream wait for ours."""
    if hasattr(like, "__array_namespace__"):
        library = like.__array_namespace__()
    else:
        library = sys.modules.get(type(like).__module__.partition(".")[0])
    return library.from_dlpack(array) if hasattr(library, "from_dlpack") else array
