"""Looks inside an AMD code object, which is as close as the tests come to running one."""

import ctypes
import struct
from collections import defaultdict
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import pairwise

import msgpack

from hiptune.devices import comgr

NOTE_SECTION, METADATA_NOTE = 7, 32
MATRIX = ("v_mfma", "v_wmma")


@dataclass(frozen=True)
class Kernel:
    vgprs: int  # on CDNA these include the accumulation registers
    sgprs: int
    spills: int
    scratch_bytes: int  # for each lane; a kernel can have some without any spills
    lds_bytes: int  # static only
    warp_size: int
    max_threads: int
    arg_sizes: tuple[int, ...]


def kernels(binary):
    """Each kernel's resources, by name."""
    return {
        entry[".name"]: Kernel(
            vgprs=entry[".vgpr_count"],
            sgprs=entry[".sgpr_count"],
            spills=entry.get(".vgpr_spill_count", 0) + entry.get(".sgpr_spill_count", 0),
            scratch_bytes=entry[".private_segment_fixed_size"],
            lds_bytes=entry[".group_segment_fixed_size"],
            warp_size=entry[".wavefront_size"],
            max_threads=entry[".max_flat_workgroup_size"],
            arg_sizes=tuple(
                arg[".size"] for arg in entry.get(".args", []) if not arg[".value_kind"].startswith("hidden")
            ),
        )
        for entry in metadata(binary)["amdhsa.kernels"]
    }


def metadata(binary):
    notes = b"".join(data for kind, data in _sections(binary).values() if kind == NOTE_SECTION)
    while notes:
        name_size, size, kind = struct.unpack_from("<III", notes)
        start = 12 + (name_size + 3) // 4 * 4
        if kind == METADATA_NOTE:
            return msgpack.unpackb(notes[start : start + size])
        notes = notes[start + (size + 3) // 4 * 4 :]
    raise ValueError("the code object has no metadata")


def disassemble(binary):
    """The instructions of all its kernels, one to an item."""
    return list(_instructions(binary).values())


def main_loop(binary):
    """The loop with the most matrix instructions, in an order in which it can run. Every branch of it is included."""
    lines = _instructions(binary)
    after = _successors(lines)
    before = defaultdict(list)
    for address, targets in after.items():
        for target in targets:
            before[target].append(address)
    returns = {target for address, targets in after.items() for target in targets if target <= address}
    loops = (_reached([address], after) & _reached([address], before) for address in returns)
    loop = max(loops, key=lambda loop: sum(lines[address].startswith(MATRIX) for address in loop))
    (entry,) = (address for address in loop if not loop.issuperset(before[address]))
    order = TopologicalSorter({address: before[address] for address in loop - {entry}})
    return [lines[address] for address in order.static_order()]


def barriers_with_stores_pending(binary):
    """The barriers that a wave of gfx9 can reach before its stores to LDS are known to be done."""
    lines = _instructions(binary)
    after = {at: [] if "lgkmcnt(0)" in lines[at] else targets for at, targets in _successors(lines).items()}
    stores = [address for address, line in lines.items() if line.startswith("ds_write")]
    return [address for address in _reached(stores, after) if lines[address].startswith("s_barrier")]


def _successors(lines):
    """The addresses that can follow each. A branch's operand counts words from the next instruction, in 16 bits."""
    after = {address: [] for address in lines}
    for address, following in pairwise(lines):
        name, *operands = lines[address].split()
        if name.startswith(("s_branch", "s_cbranch")):
            after[address].append(following + 4 * ctypes.c_int16(int(operands[0])).value)
        if name not in ("s_branch", "s_endpgm"):
            after[address].append(following)
    return after


def _reached(starts, edges):
    seen, waiting = set(), list(starts)
    while waiting:
        fresh = set(edges[waiting.pop()]) - seen
        seen |= fresh
        waiting += fresh
    return seen


def _instructions(binary):
    """By address."""
    text, lines = _sections(binary)[".text"][1], {}
    word, pointer = ctypes.c_uint64, ctypes.c_void_p

    @ctypes.CFUNCTYPE(word, word, pointer, word, pointer)
    def read(offset, to, size, _):
        chunk = text[offset : offset + size]
        ctypes.memmove(to, chunk, len(chunk))
        return len(chunk)

    @ctypes.CFUNCTYPE(None, ctypes.c_char_p, pointer)
    def emit(line, _):
        lines[offset] = line.decode().strip()

    annotate = ctypes.CFUNCTYPE(None, word, pointer)(lambda *_: None)
    library, handle, size, offset = comgr.library(), word(), word(), 0
    target = metadata(binary)["amdhsa.target"].encode()
    if library.amd_comgr_create_disassembly_info(target, read, emit, annotate, ctypes.byref(handle)):
        raise ValueError(f"cannot disassemble for {target}")
    while offset < len(text):
        failed = library.amd_comgr_disassemble_instruction(handle, word(offset), None, ctypes.byref(size))
        offset += 4 if failed else size.value  # padding need not decode
    library.amd_comgr_destroy_disassembly_info(handle)
    return lines


def _sections(elf):
    (table,) = struct.unpack_from("<Q", elf, 0x28)
    stride, count, names_index = struct.unpack_from("<HHH", elf, 0x3A)
    headers = [struct.unpack_from("<II16xQQ", elf, table + index * stride) for index in range(count)]
    names = headers[names_index][2]
    return {
        elf[names + name : elf.index(0, names + name)].decode(): (kind, elf[offset : offset + size])
        for name, kind, offset, size in headers
    }
