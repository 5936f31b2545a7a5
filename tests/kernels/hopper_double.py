"""A device that runs plans for sm_90 through `hopper_double.h`, and checks tensor maps as the driver would."""

import ctypes
import math
import platform
import re
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest

from hiptune.devices.cpu.native import GuardedMemory
from hiptune.devices.targets import describe

_FOOTER = """
const int instruction_depth = gpu::DEPTH_BYTES / sizeof(ElementA);
template <class In> void widened_row(unsigned long long tile, bool transposed, unsigned row, float* values) {
    In elements[instruction_depth];
    gpu::read_row(tile, transposed, row, sizeof(In), elements);
    for (int k = 0; k < instruction_depth; ++k) values[k] = widen(elements[k]);
}
void row_of_a(unsigned long long tile, unsigned row, float* to) { widened_row<ElementA>(tile, TRANSPOSE_A, row, to); }
// With the weights in registers, the tokens take their place.
using Second = Choose<sizeof(ElementB) == sizeof(ElementA), ElementB, ElementA>;
void row_of_b(unsigned long long tile, unsigned row, float* to) { widened_row<Second>(tile, TRANSPOSE_B, row, to); }
float value_of_fragment(const void* fragment, unsigned index) { return widen(((const ElementA*)fragment)[index]); }
// Sums of fp8 keep 13 bits of fraction.
float kept_by_the_unit(float sum) {
    return bit_cast<float>(bit_cast<unsigned>(sum) & (sizeof(ElementA) == 1 ? ~0x3ffu : ~0u));
}
#define EXPORT(K) extern "C" [[gnu::visibility("default")]] auto run_##K(void** args, unsigned* sizes) { \\
    return gpu::launch([](void** values) { gpu::call(K, values); }, args, sizes); \\
}
"""
_HEADER = Path(__file__).with_suffix(".h")
_COMPILER = ["c++", "-std=c++17", "-O1", "-w", "-fno-strict-aliasing", "-Wno-psabi", "-fPIC", "-pipe"]
_COMPILER += ["-fvisibility=hidden", "-fno-gnu-unique"]  # the CPU backend's runtime has the same names
_COMPILER += ["-march=native", "-ffp-contract=off"] if platform.machine() == "x86_64" else []  # for fp16 conversions


class HopperDouble:
    # With few units, small problems make blocks stride over several tiles.
    info = describe("sm_90").model_copy(update={"compute_units": 10})
    stream = 0

    def __init__(self):
        if not shutil.which("c++"):
            pytest.skip("needs the system's C++ compiler, to build a double of a Hopper GPU")
        self._memories, self._last = {}, (None, None)
        self._folder = tempfile.TemporaryDirectory()
        self._machine = f"{self._folder.name}/machine.o"
        subprocess.run([*_COMPILER, "-O2", "-c", _HEADER.with_suffix(".cpp"), "-o", self._machine], check=True)

    def allocate(self, size):
        memory = GuardedMemory(max(size, 1), alignment=16)
        self._memories[memory.address] = memory
        return memory.address

    def free(self, address):
        del self._memories[address]

    def upload(self, address, data):
        ctypes.memmove(address, data, len(data))

    def download(self, address, size):
        return ctypes.string_at(address, size)

    def load_source(self, source):
        if self._last[0] != source:
            self._last = source, self._compiled(source)
        return self._last[1]

    def _compiled(self, source):
        exports = (f"EXPORT({name})\n" for name in re.findall(r"^KERNEL\(.*?\)\s(\w+)\(", source, re.MULTILINE))
        with tempfile.TemporaryDirectory() as folder:
            files = [self._machine, "-include", _HEADER, "-x", "c++", "-"]
            command = [*_COMPILER, "-shared", *files, "-o", f"{folder}/kernel.so"]
            subprocess.run(command, input=source + _FOOTER + "".join(exports), text=True, check=True)
            return _Module(ctypes.CDLL(f"{folder}/kernel.so"))


class _Module:
    def __init__(self, library):
        self._library = library

    def launcher(self, launch):
        function = self._library[f"run_{launch.kernel}"]
        function.restype = ctypes.c_char_p
        sizes = (ctypes.c_uint * 5)(launch.grid[0], *launch.block[:2], launch.cluster[0], launch.shared_bytes)

        def run(addresses, stream):
            values = [_encoded(arg, addresses) for arg in launch.args]
            assert function((ctypes.c_char_p * len(values))(*values), sizes) is None

        return run

    def close(self):
        pass


def _encoded(arg, addresses):
    if arg.kind == "scalar":
        return struct.pack("q", arg.value)
    address = addresses[arg.name] + arg.offset
    if arg.kind == "buffer":
        return struct.pack("q", address)
    rank, size, walk = len(arg.extents), arg.dtype.size, arg.im2col
    assert all(number % 16 == 0 for number in (address, *arg.strides))
    assert len(arg.strides) + 1 == rank <= 5
    assert max(arg.box) <= 256
    assert arg.box[0] * size == arg.swizzle_bytes in (32, 64, 128)
    (pair_axis,) = [axis for axis in range(2, len(arg.box)) if arg.box[axis] > 1] or [0]
    assert len(arg.box) == (2 if walk else rank)
    assert not pair_axis or arg.box[1] == 2
    corners = (walk.lower, walk.upper, walk.stride) if walk else ((), (), ())
    numbers = [*_padded((size, *arg.strides), 5), *_padded(arg.extents, 5), arg.box[0], math.prod(arg.box[1:]), size]
    numbers += [arg.dtype == "tf32", pair_axis]
    numbers += [number for values in corners for number in _padded(values, 3)]
    return struct.pack("6q5i14h", address, *numbers).ljust(128, b"\0")


def _padded(values, count):
    return (*values, *[0] * count)[:count]
