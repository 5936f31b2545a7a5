"""Refuses a job that cannot finish on a device, before anything is allocated."""

from hiptune.kernels import registry
from hiptune.kernels.planning.geometry import workspace_limit
from hiptune.kernels.references import reference
from hiptune.model.device import DeviceInfo
from hiptune.model.errors import HiptuneError
from hiptune.model.problem import Problem
from hiptune.model.task import DEFAULT_SECONDS, Options
from hiptune.tuner.rig import operand_sets

_USABLE_MEMORY = 0.95
# What one core does in a second, through the reference and through a typical template.
_CPU_REFERENCE_FLOPS = 1e9
_CPU_KERNEL_FLOPS = 2e9
_CPU_ELEMENTS = 1e7  # filled and compared
_CPU_RUNS = 8  # in the shortest search: one trial, the race and the second check
_CPU_SECONDS_FOR_TRIALS = 60.0  # where the budget names only trials


def admit(problem: Problem, options: Options, device: DeviceInfo) -> None:
    """Raises `HiptuneError`, naming the field at fault."""
    needed, available = memory_needed(problem, device), int(_USABLE_MEMORY * device.memory_bytes)
    if needed > available:
        detail = (
            f"shape: tuning this problem takes {needed / 2**30:.1f} GiB of memory for its operands, their copies "
            f"and the reference, but {device.name} has {available / 2**30:.1f} GiB."
        )
        raise HiptuneError(detail, "too_large", "shape")
    if device.backend == "cpu":
        budget = options.budget
        allowed = max(DEFAULT_SECONDS, budget.seconds or (_CPU_SECONDS_FOR_TRIALS if budget.trials else 0))
        if (seconds := _cpu_seconds(problem, device)) > allowed:
            detail = (
                f"budget.seconds: verifying and timing even one candidate would take about {seconds:.0f} s on the CPU "
                f"backend, over the {allowed:.0f} s allowed. Raise it, send a smaller problem, or use a GPU."
            )
            raise HiptuneError(detail, "too_large", "budget.seconds")
    registry.spaces(problem, device, options.templates)


def memory_needed(problem: Problem, device: DeviceInfo) -> int:
    """The verifier's operands and expected intervals, the operand sets for timing, and a workspace."""
    operands = sum(operand.span_bytes for operand in problem.operands)
    copies = 1 + operand_sets(problem, device)
    return copies * operands + 2 * problem.output.span_bytes + workspace_limit(device)


def _cpu_seconds(problem: Problem, device: DeviceInfo) -> float:
    references = 2 * reference(problem).flops / _CPU_REFERENCE_FLOPS
    runs = _CPU_RUNS * problem.flops / _CPU_KERNEL_FLOPS
    elements = sum(max(operand.count, operand.span) for operand in problem.operands) / _CPU_ELEMENTS
    return (references + runs + elements) / device.compute_units
