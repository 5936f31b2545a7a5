"""What planning needs to know of an architecture, beyond what a device reports of itself."""

from dataclasses import dataclass, replace

from hiptune.model.device import DeviceInfo


@dataclass(frozen=True)
class Architecture:
    """The defaults are NVIDIA's. AMD's figures come from its manuals, and none has been measured."""

    register_margin: int = 15  # for the error of a rough guess at a thread's registers
    shared_reserve: int = 1024  # the runtime's own bytes of shared memory in each block
    shared_bytes_per_clock: int = 128
    issue_cycles: float = 1.25  # from one of a warp's instructions to its next
    lanes_per_clock: int = 0  # of a compute unit, for any instruction; 0: as many as it has fp32 multiply-adds
    chiplet_units: int = 0  # compute units that share an L2 cache; 0: all


# AMD's compiler keeps addresses in 64 bits, and needs a wider margin.
_RDNA = Architecture(register_margin=95, shared_reserve=0)
# A wave of 64 passes through one of four SIMDs of 16 lanes. Only packed multiply-adds go faster.
_GCN = replace(_RDNA, issue_cycles=4, lanes_per_clock=64)
_KNOWN = {
    "gfx942": replace(_GCN, chiplet_units=38),
    "gfx950": replace(_GCN, chiplet_units=32, shared_bytes_per_clock=256),
}


def architecture(device: DeviceInfo) -> Architecture:
    if device.backend != "hip":
        return Architecture()
    return _KNOWN.get(device.arch, _GCN if device.warp_size == 64 else _RDNA)


def lanes_per_clock(device: DeviceInfo) -> int:
    return architecture(device).lanes_per_clock or device.fma_per_clock


def chiplets(device: DeviceInfo) -> int:
    """A partition of a GPU has fewer. A model whose chiplets have an unknown size counts as one."""
    size = architecture(device).chiplet_units
    return device.compute_units // size if size and device.compute_units % size == 0 else 1
