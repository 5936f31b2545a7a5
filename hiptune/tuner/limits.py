"""Rejects, by arithmetic, a plan that a device could not launch."""

from hiptune.devices.limits import launch_fault
from hiptune.kernels.planning.geometry import workspace_limit
from hiptune.model.device import DeviceInfo
from hiptune.model.plan import Plan


def packed_form(plan: Plan) -> object:
    """Differs between plans that cannot share their packed weights. Only running them shows that they can."""
    return plan.packed_operands, plan.packed_bytes


def violation(plan: Plan, device: DeviceInfo, form: object = None) -> str | None:
    if form and form != packed_form(plan):
        return "packs its weights otherwise than the spans of more tokens do"
    if (needed := plan.workspace_bytes + plan.packed_bytes) > workspace_limit(device):
        return f"needs {needed} bytes of workspace; the limit is {workspace_limit(device)}"
    for launch in plan.launches:
        if fault := launch_fault(launch, device):
            return f"{launch.kernel}: {fault}"
    return None
