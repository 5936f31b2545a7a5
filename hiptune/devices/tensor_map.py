"""Builds a `CUtensorMap` from a plan's description of one."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from cuda.bindings import driver

from hiptune.devices.base import DeviceError
from hiptune.model.plan import TENSOR_MAP_TYPES, TensorMapArg

_SIZE, _ALIGNMENT = 128, 64
_Memory = ctypes.c_char * (_SIZE + _ALIGNMENT)


class Encoded:
    """Owns a map's memory. The bindings' own type lacks the alignment that the driver asks for."""

    def __init__(self) -> None:
        self._memory = _Memory()
        self.address = -(-ctypes.addressof(self._memory) // _ALIGNMENT) * _ALIGNMENT


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _array(kind: Any, values: Sequence[int]) -> Any:
    return (kind * len(values))(*values)


def encoder(arg: TensorMapArg) -> Callable[[int, int | None], Encoded]:
    """Takes the tensor's address on the device, and any count of tokens. A context must be current."""
    if arg.dtype not in TENSOR_MAP_TYPES:
        raise DeviceError(f"cannot make a tensor map of {arg.name}: its elements are {arg.dtype}")
    rank, walk, u32, u64 = len(arg.extents), arg.im2col, ctypes.c_uint32, ctypes.c_uint64
    dtype = int(getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{TENSOR_MAP_TYPES[arg.dtype]}"))
    if walk:
        function = _driver().cuTensorMapEncodeIm2col
        corners = (_array(ctypes.c_int, walk.lower), _array(ctypes.c_int, walk.upper))
        box = (*corners, *arg.box, _array(u32, [1, *walk.stride, 1]))
    else:
        function, box = _driver().cuTensorMapEncodeTiled, (_array(u32, arg.box), _array(u32, [1] * rank))
    settings = (
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{arg.swizzle_bytes}B"),
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    rest, pack = (_array(u64, arg.strides), *box, *map(int, settings)), struct.Struct(f"{rank}Q").pack

    def encode(address: int, m: int | None) -> Encoded:
        encoded, extents, pointer = Encoded(), pack(*arg.extents_at(m)), ctypes.c_void_p
        if status := function(pointer(encoded.address), dtype, rank, pointer(address), extents, *rest):
            raise DeviceError(f"cannot make a tensor map of {arg.name}: {driver.CUresult(status).name}")
        return encoded

    return encode
