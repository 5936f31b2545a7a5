"""Looks inside an AMD code object, which is as close as the tests come to running one."""

import ctypes
import struct
from dataclasses import dataclass

import msgpack

from hiptune.devices import comgr

NOTE_SECTION, METADATA_NOTE = 7, 32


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
    text, lines = _sections(binary)[".text"][1], []
    word, pointer = ctypes.c_uint64, ctypes.c_void_p

    @ctypes.CFUNCTYPE(word, word, pointer, word, pointer)
    def read(offset, to, size, _):
        chunk = text[offset : offset + size]
        ctypes.memmove(to, chunk, len(chunk))
        return len(chunk)

    emit = ctypes.CFUNCTYPE(None, ctypes.c_char_p, pointer)(lambda line, _: lines.append(line.decode().strip()))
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
