"""Counts LDS bank conflicts, from the addresses that a kernel forms when one of its blocks runs on the CPU backend."""

import re
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from hiptune.devices.cpu.compiler import HostCompiler
from hiptune.model.plan import BufferArg, Launch

_SITES, _VISITS, _THREADS, _WAVE, _BANKS = 1024, 8, 512, 64, 32
_SITE = np.dtype(f"u8, i4, i4, ({_THREADS},)i4, ({_VISITS}, {_THREADS})i4")

# The lanes that gfx90a and gfx942 serve together, by the bytes of a lane's access. Only 16-byte reads take lanes that
# are not neighbours. The source is Composable Kernel's manual, "Understanding AMD GPU LDS and Bank Conflicts".
_WIDE_READS = [
    [half + start + lane for start in starts for lane in range(4)]
    for half in (0, 32)
    for starts in ((0, 20), (4, 16), (8, 28), (12, 24))
]


@dataclass(frozen=True)
class Access:
    """One load or store of the kernel."""

    writes: bool
    bytes: int  # of a lane
    visits: int  # by the busiest thread
    ways: int  # the most words that one bank must serve at a time; 1 is no conflict


def ways(offsets, size, writes):
    """`offsets` holds a row of byte offsets for each wave, with -1 for a lane that takes no part."""
    neighbours = np.arange(_WAVE).reshape(-1, 4 * _BANKS // max(size, 4))
    groups = offsets[:, _WIDE_READS if size == 16 and not writes else neighbours]
    worst = 0
    for group in np.unique(groups.reshape(-1, groups.shape[-1]), axis=0):
        words = np.unique(group[group >= 0, None] // 4 + np.arange(max(size // 4, 1)))
        worst = max(worst, np.bincount(words % _BANKS, minlength=1).max())
    return int(worst)


def accesses(device, program):
    """Those of the first block of a program's first launch. `device` is a CPU backend with waves of 64."""
    launch = program.plan.launches[0]
    sizes = {operand.name: operand.span_bytes for operand in program.plan.operands}
    sizes |= {"workspace": program.plan.workspace_bytes, "trace": _SITES * _SITE.itemsize}
    copy = Launch(kernel="copy_trace", grid=(1, 1, 1), block=(1, 1, 1), args=(BufferArg(name="trace"),))
    with ExitStack() as owner:
        addresses = {name: device.allocate(size) for name, size in sizes.items()}
        for address in addresses.values():
            owner.callback(device.free, address)
        device.fill(addresses["trace"], 0, sizes["trace"])
        module = owner.enter_context(closing(device.load(_traced(program.source, launch, device.info.target))))
        for each in (launch.model_copy(update={"grid": (1, 1, 1)}), copy):
            module.launcher(each)(addresses, device.stream)
        sites = np.frombuffer(device.download(addresses["trace"], sizes["trace"]), _SITE)
    found = []
    for _, size, writes, visits, offsets in sites[sites["f0"] != 0]:
        taken = np.where(np.arange(_VISITS)[:, None] < visits, offsets, -1).reshape(-1, _WAVE)
        found.append(Access(bool(writes), int(size), int(visits.max()), ways(taken, size, writes)))
    return found


def instructions(lines):
    """How many accesses these instructions make, by `writes` and `bytes`. `ds_read2` and `ds_write2` make two."""
    counts = Counter()
    for kind, two, bits in re.findall(r"ds_(read|write)(2?)(?:st64)?_[a-z](\d+)", "\n".join(lines)):
        counts[kind == "write", int(bits) // 8] += 2 if two else 1
    return counts


class _TracingCompiler(HostCompiler):
    def options(self, target):
        # Joined into wider accesses, the host's would not be the kernel's.
        as_written = ("-O1", "-fno-vectorize", "-fno-slp-vectorize", "-mllvm", "-disable-vector-combine")
        return (*super().options(target), *as_written, "-fsanitize-coverage=func,trace-loads,trace-stores")


def _traced(source, launch, target):
    compiler = _TracingCompiler()
    if "clang" not in compiler.version:
        pytest.skip("needs the `cpu` extra, whose Clang can trace loads and stores")
    assert launch.block[0] <= _THREADS
    skipped = "".join(f"#define {name} lds_trace::skip\n" for name in set(re.findall(r"\bmfma_f\w+", source)))
    hooks = Path(__file__).with_name("lds_trace.h").read_text()
    return compiler.compile(f"#define TRACED_BYTES {launch.shared_bytes}\n{hooks}{skipped}{source}", target)
