"""Reads a kernel's arguments and their expected values from NumPy and PyTorch. The caller's arrays are only read."""

import hashlib
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from math import inf
from numbers import Real
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from hiptune.model.dtype import DType
from hiptune.model.errors import invalid
from hiptune.model.plan import Arg, BufferArg, Operand, ScalarArg, ScalarType, packed_strides
from hiptune.tuner.given import Expected, Given, array_name

MAX_ARGUMENTS = 64

_UINT32 = "Whole<unsigned, 0, 0xffffffff>"
# Each type's format in the judge's kernels, and its default rtol and atol, which are those of torch.testing.
# A complex number is compared as two floats. So is a 64-bit integer as two halves, since no double holds it.
_COMPARED = {
    "float64": ("Fp64", 1e-7, 1e-7),
    "float32": ("Fp32", 1.3e-6, 1e-5),
    "float16": ("Fp16", 1e-3, 1e-5),
    "bfloat16": ("Bf16", 1.6e-2, 1e-5),
    "complex128": ("Fp64", 1e-7, 1e-7),
    "complex64": ("Fp32", 1.3e-6, 1e-5),
    **{it.array_type: (it.capitalize(), 0, 0) for it in DType if it.bits <= 32 and it.startswith(("fp8", "int"))},
    **dict.fromkeys(["bool", "uint8"], ("Uint8", 0, 0)),
    "int16": ("Whole<short, -0x8000, 0x7fff>", 0, 0),
    "uint16": ("Whole<unsigned short, 0, 0xffff>", 0, 0),
    **dict.fromkeys(["uint32", "int64", "uint64"], (_UINT32, 0, 0)),
}


@dataclass(frozen=True)
class HostArray:
    dtype: str
    shape: tuple[int, ...]
    data: NDArray[np.uint8]
    address: int  # of the original, wherever that is
    values: NDArray[Any]  # in a type that NumPy can compute with

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"

    def operand(self, name: str) -> Operand:
        """A type that plans have no name for is given as its bytes, along one more axis."""
        known = next((it for it in DType if it.array_type == self.dtype), None)
        shape = self.shape if known else (*self.shape, self.data.size // self.values.size)
        return Operand(name=name, dtype=known or DType.UINT8, shape=shape, strides=packed_strides(shape), alignment=256)


class Arguments:
    """An array that is passed twice is one buffer, named after its first place."""

    def __init__(
        self,
        arguments: Sequence[Any],
        expected: Mapping[int, Any],
        constants: Mapping[str, Any],
        rtol: float | None,
        atol: float | None,
    ) -> None:
        if not isinstance(arguments, list | tuple) or len(arguments) > MAX_ARGUMENTS:
            raise invalid("arguments", f"must be a list of up to {MAX_ARGUMENTS} arrays and NumPy scalars")
        self.arrays: dict[str, HostArray] = {}
        self.args = tuple(self._arg(place, argument) for place, argument in enumerate(arguments))
        self.spelled = tuple(
            str(self.arrays[arg.name]) if isinstance(arg, BufferArg) else f"{argument.dtype} {argument}"
            for arg, argument in zip(self.args, arguments, strict=True)
        )
        if not isinstance(expected, Mapping) or all(values is None for values in expected.values()):
            raise invalid("expected", "must map the place of at least one argument to its right values")
        named = {self._name(place): values for place, values in expected.items()}
        self.workspaces = frozenset(name for name, values in named.items() if values is None)
        tolerances = _tolerance("rtol", rtol), _tolerance("atol", atol)
        self.outputs = {
            name: _output(name, self.arrays[name], values, *tolerances)
            for name, values in sorted(named.items())
            if values is not None
        }
        if all(_is_met(self.arrays[name], *output) for name, output in self.outputs.items()):
            raise invalid("expected", "the arguments hold these values already, so even an empty kernel would pass")
        if not isinstance(constants, Mapping) or not all(str(name).isidentifier() for name in constants):
            raise invalid("constants", "must map the names of __constant__ variables to arrays")
        self.constants = {name: _host(it, "constants", name).data.tobytes() for name, it in sorted(constants.items())}

    @property
    def sha256(self) -> str:
        """It leaves out what an output or a workspace holds at first, which may be whatever `empty` found."""
        checks = {name: expected for name, (expected, _) in self.outputs.items()}
        inputs = (array.data for name, array in self.arrays.items() if name not in {*self.outputs, *self.workspaces})
        with ThreadPoolExecutor() as pool:  # here and below, large arrays would otherwise take as long as the search
            contents = list(pool.map(_sha256, [*inputs, *(values for _, values in self.outputs.values())]))
        described = [self.spelled, self.args, checks, sorted(self.workspaces), self.constants, contents]
        return hashlib.sha256(repr(described).encode()).hexdigest()

    def written(self, folder: Path, timeout: float) -> Given:
        sizes = {name: array.data.size for name, array in self.arrays.items()}
        checks = {name: expected for name, (expected, _) in self.outputs.items()}
        given = Given(folder, sizes, checks, self.workspaces, self.constants, timeout)
        files = {given.file(name): array.data for name, array in self.arrays.items()}
        files |= {given.file(name, expected=True): values for name, (_, values) in self.outputs.items()}
        with ThreadPoolExecutor() as pool:
            list(pool.map(Path.write_bytes, files, (values.data for values in files.values())))
        return given

    def _arg(self, place: int, argument: Any) -> Arg:
        if isinstance(argument, np.generic):
            if argument.dtype.name not in get_args(ScalarType):
                raise invalid("arguments", f"argument {place} is a {argument.dtype} scalar, which cannot be passed")
            return ScalarArg.of(argument)
        array = _host(argument, "arguments", f"argument {place}")
        if not (argument.flags.c_contiguous if isinstance(argument, np.ndarray) else argument.is_contiguous()):
            raise invalid("arguments", f"argument {place} is not contiguous, and a kernel gets only its address")
        for name, other in self.arrays.items():
            if (other.address, str(other)) == (array.address, str(array)):
                return BufferArg(name=name)
            if -array.data.size < array.address - other.address < other.data.size:
                raise invalid("arguments", f"argument {place} overlaps another; pass the same array, or a copy")
        self.arrays[array_name(place)] = array
        return BufferArg(name=array_name(place))

    def _name(self, place: Any) -> str:
        if place not in range(len(self.args)) or not isinstance(arg := self.args[int(place)], BufferArg):
            raise invalid("expected", f"{place!r:.60} is not the place of an array in arguments, counting from 0")
        return arg.name


def _sha256(values: NDArray[Any]) -> str:
    return hashlib.sha256(values.data).hexdigest()


def _host(array: Any, field: str, label: str) -> HostArray:
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor) and array.layout == torch.strided and not array.is_meta:
        tensor = array.detach().cpu().resolve_conj().resolve_neg().contiguous()
        data, dtype = tensor.reshape(-1).view(torch.uint8).numpy(), str(array.dtype).removeprefix("torch.")
        values = (tensor.float() if "float8" in dtype or dtype == "bfloat16" else tensor).numpy()
        host = HostArray(dtype, tuple(array.shape), data, array.data_ptr(), values)
    elif isinstance(array, np.ndarray | np.generic) and not array.dtype.hasobject and array.dtype.isnative:
        values = np.asarray(array, order="C")
        host = HostArray(array.dtype.name, array.shape, values.reshape(-1).view(np.uint8), values.ctypes.data, values)
    else:
        hint = ", such as np.int32(3) or np.float32(0.5)" if isinstance(array, int | float) else ""
        wanted = f"an array or tensor of numbers, or a NumPy scalar{hint}"
        raise invalid(field, f"{label} has the type {type(array).__name__}, and must be {wanted}")
    if not host.data.size:
        raise invalid(field, f"{label} is empty")
    return host


def _tolerance(field: str, value: Any) -> float | None:
    if value is not None and not (isinstance(value, Real) and 0 <= float(value) < inf):
        raise invalid(field, f"must be a number that is not negative, got {value!r:.60}")
    return None if value is None else float(value)


def _output(
    name: str, array: HostArray, values: Any, rtol: float | None, atol: float | None
) -> tuple[Expected, NDArray[Any]]:
    label = f"the entry for argument {name.removeprefix('arg')}"
    right = _host(np.asarray(values) if isinstance(values, int | float | list) else values, "expected", label)
    if array.dtype not in _COMPARED or right.dtype not in _COMPARED:
        raise invalid("expected", f"{label} compares {array.dtype} with {right.dtype}; view both as plain numbers")
    if right.shape != array.shape and not right.values.size == array.values.size == 1:
        raise invalid("expected", f"{label} has the shape {right.shape}, but that array has {array.shape}")
    if "complex" in right.dtype and "complex" not in array.dtype:
        raise invalid("expected", f"{label} is complex, but that array is not")
    numbers = _numbers(right.values, array.dtype)
    form, usual_rtol, usual_atol = _COMPARED[array.dtype]
    rtol, atol = usual_rtol if rtol is None else rtol, usual_atol if atol is None else atol
    if "int" in array.dtype or array.dtype == "bool":  # a large index is no nearer to being right than a small one
        rtol, atol = 0, 0 if array.dtype.endswith("64") else atol
    stored_as = "float" if numbers.itemsize == 4 else "double"
    return Expected(form, stored_as, array.shape, numbers.size // array.values.size, rtol, atol), numbers


def _numbers(values: NDArray[Any], dtype: str) -> NDArray[Any]:
    """What is compared of an array of this type, as floats that hold it exactly."""
    values = values.reshape(-1)
    if "complex" in dtype:
        return values.astype(np.complex128).view(np.float64)
    if dtype.endswith("int64"):
        return values.astype(dtype).view(np.uint32).astype(np.float64)
    return values if values.dtype == np.float32 else values.astype(np.float64, copy=False)


def _is_met(array: HostArray, expected: Expected, numbers: NDArray[Any]) -> bool:
    step = max(1, array.values.size // 4096)  # a sample nearly always settles it
    with np.errstate(all="ignore"):  # an output may hold anything
        held = _numbers(array.values, array.dtype)
        return all(np.allclose(held[::it], numbers[::it], expected.rtol, expected.atol, True) for it in (step, 1))
