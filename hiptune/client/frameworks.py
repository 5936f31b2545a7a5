"""What a kernel needs from an array library: layouts, addresses, memory and the current stream."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from hiptune.devices.base import Launcher
from hiptune.model.dtype import DType
from hiptune.model.errors import HiptuneError
from hiptune.model.plan import Operand

Array = Any
# Device, dtype, shape and strides, in whatever form is quickest to get and to compare.
Layout = tuple[Any, Any, Any, Any]

DTYPE_NAMES = {
    DType.FP64: "float64",
    DType.FP32: "float32",
    DType.TF32: "float32",
    DType.FP16: "float16",
    DType.BF16: "bfloat16",
}
_HOST_ALIGNMENT = 256


class Framework(ABC):
    array_type: type
    device: str  # where operands must be, as `describe` spells it
    layout: Callable[[Array], Layout]
    address: Callable[[Array], int]

    @abstractmethod
    def describe(self, array: Array) -> tuple[str, str, tuple[int, ...], tuple[float, ...]]:
        """The layout in plain terms, with strides in elements."""

    @abstractmethod
    def adopt(self, array: Array) -> Array:
        """A view of another library's array, through DLPack."""

    @abstractmethod
    def empty(self, operand: Operand, like: Array) -> Array: ...

    @abstractmethod
    def scratch(self, size: int) -> Array: ...

    def writable(self, array: Array) -> bool:
        return True

    def launch(self, launchers: Sequence[Launcher], addresses: dict[str, int]) -> None:
        for launcher in launchers:
            launcher(addresses, 0)


class Numpy(Framework):
    array_type = np.ndarray
    device = "cpu"

    def __init__(self) -> None:
        self.layout = lambda array: (None, array.dtype, array.shape, array.strides)
        self.address = lambda array: array.ctypes.data

    def describe(self, array: Array) -> tuple[str, str, tuple[int, ...], tuple[float, ...]]:
        strides = tuple(stride / (array.itemsize or 1) for stride in array.strides)
        return "cpu", str(array.dtype), array.shape, tuple(int(s) if s.is_integer() else s for s in strides)

    def adopt(self, array: Array) -> Array:
        return np.from_dlpack(array)

    def empty(self, operand: Operand, like: Array) -> Array:
        strides = [stride * operand.dtype.size for stride in operand.strides]
        return np.ndarray(operand.shape, like.dtype, self.scratch(operand.span_bytes), 0, strides)

    def scratch(self, size: int) -> Array:
        memory = np.empty(size + _HOST_ALIGNMENT, np.uint8)
        return memory[-memory.ctypes.data % _HOST_ALIGNMENT :]

    def writable(self, array: Array) -> bool:
        return bool(array.flags.writeable)


class Torch(Framework):
    """PyTorch on the CPU."""

    def __init__(self, device: str = "cpu") -> None:
        self._torch = torch = import_module("torch")
        self._device = torch.device(device)
        self.array_type = torch.Tensor
        self.device = device
        self.layout = lambda tensor: (tensor.device, tensor.dtype, tensor.shape, tensor.stride())
        self.address = torch.Tensor.data_ptr

    def describe(self, array: Array) -> tuple[str, str, tuple[int, ...], tuple[float, ...]]:
        return str(array.device), str(array.dtype).removeprefix("torch."), tuple(array.shape), array.stride()

    def adopt(self, array: Array) -> Array:
        return self._torch.from_dlpack(array)

    def empty(self, operand: Operand, like: Array) -> Array:
        return like.new_empty_strided(operand.shape, operand.strides)

    def scratch(self, size: int) -> Array:
        # PyTorch reuses freed memory only on the same stream, or within the graph being captured, so the
        # workspace may be dropped as soon as the launches are queued.
        return self._torch.empty(size, dtype=self._torch.uint8, device=self._device)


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
        self._ordinal = ordinal
        # What Triton and Inductor call: `torch.cuda.current_stream` takes several microseconds.
        self._current_stream = torch._C._cuda_getCurrentRawStream

    def launch(self, launchers: Sequence[Launcher], addresses: dict[str, int]) -> None:
        stream = self._current_stream(self._ordinal)
        for launcher in launchers:
            launcher(addresses, stream)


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
