"""Rejects, by arithmetic, a plan that a device could not launch."""

from math import prod

from hiptune.kernels.planning.geometry import workspace_limit
from hiptune.model.device import DeviceInfo
from hiptune.model.plan import Plan


def violation(plan: Plan, device: DeviceInfo) -> str | None:
    if plan.workspace_bytes > workspace_limit(device):
        return f"needs {plan.workspace_bytes} bytes of workspace; the limit is {workspace_limit(device)}"
    for launch in plan.launches:
        if prod(launch.block) > device.max_threads_per_block:
            return f"{launch.kernel} has {prod(launch.block)} threads a block; the device allows {device.max_threads_per_block}"
        if launch.shared_bytes > device.shared_bytes_per_block:
            return f"{launch.kernel} needs {launch.shared_bytes} bytes of shared memory; the device allows {device.shared_bytes_per_block}"
        for blocks, threads, most in zip(launch.grid, launch.block, device.max_grid, strict=True):
            if not 1 <= blocks <= most or blocks * threads > device.max_grid_threads:
                return f"{launch.kernel} has a grid of {launch.grid}, which the device cannot launch"
    return None
