"""Checks a launch against a device. Runtimes do so only in part, and HIP not at all during capture."""

from math import prod

from hiptune.devices.base import DeviceError
from hiptune.devices.entry import ENTRY, argument_fault
from hiptune.model.device import DeviceInfo
from hiptune.model.plan import Launch


def check_launch(launch: Launch, info: DeviceInfo, binary: bytes) -> None:
    if fault := launch_fault(launch, info) or (launch.kernel == ENTRY and argument_fault(binary, launch.args)):
        raise DeviceError(f"cannot launch {launch.kernel}: {fault}")


def launch_fault(launch: Launch, info: DeviceInfo) -> str | None:
    if min(*launch.grid, *launch.block, *launch.cluster) < 1:
        return "its grid, block or cluster is empty"
    if prod(launch.block) > info.max_threads_per_block:
        return f"a block of {prod(launch.block)} threads is over the limit of {info.max_threads_per_block}"
    if not 0 <= launch.shared_bytes <= info.shared_bytes_per_block:
        return f"it needs {launch.shared_bytes} bytes of shared memory, of {info.shared_bytes_per_block}"
    if launch.cluster != (1, 1, 1) and info.backend != "cuda":
        return f"the {info.backend} backend has no clusters"
    if info.backend != "cuda" and any(arg.kind == "tensor_map" for arg in launch.args):
        return f"the {info.backend} backend has no tensor maps"
    axes = zip(launch.grid, launch.block, launch.cluster, info.max_grid, strict=True)
    for blocks, threads, cluster, most in axes:
        if blocks > most or blocks * threads > info.max_grid_threads:
            return f"a grid of {launch.grid} blocks of {launch.block} threads is too large"
        if blocks % cluster:
            return f"clusters of {launch.cluster} do not divide a grid of {launch.grid}"
    return None
