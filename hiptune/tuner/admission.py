"""Refuses a job that cannot finish on a device, before anything is allocated."""

from collections.abc import Sequence
from math import ceil, prod

from hiptune.kernels import registry
from hiptune.kernels.planning.geometry import ceil_div, workspace_limit
from hiptune.kernels.references import reference
from hiptune.model.device import DeviceInfo
from hiptune.model.errors import HiptuneError
from hiptune.model.plan import Launch
from hiptune.model.problem import Problem, as_range
from hiptune.model.task import MAX_SECONDS, Budget, Options
from hiptune.tuner.bands import bands, time_limit
from hiptune.tuner.rig import operand_sets
from hiptune.tuner.verifier_source import THREADS, hidden_bytes

_USABLE_MEMORY = 0.95
_ALWAYS_SERVED = ("gemm", "conv")  # by `tiled_gemm` and `implicit_gemm`, whose spaces are the slowest to build

# What one core of a 2.6 GHz Xeon does in a second. The dtype hardly matters.
_CPU_REFERENCE_FLOPS = 7e8  # from 3e8 to 1.3e9, as a sum strides through memory or runs along it
_CPU_KERNEL_FLOPS = 3e9  # the tiled product; the direct kernels are up to nine times faster
_CPU_FIBERS = 1.6e7  # started and run to their end, which is all the cost of a tile that is nearly empty
_CPU_ELEMENTS = 5e6  # filled, given intervals and compared, on integers and again on floats
_CPU_RUNS = 9  # in the shortest search: one trial, four in the race, and the winner's checks
_CPU_SECONDS_FOR_TRIALS = 60.0  # where the budget names only trials


def admit(problem: Problem, options: Options, device: DeviceInfo, quickly: bool = False) -> None:
    """Raises `HiptuneError`, naming the field at fault.

    Planning holds the GIL for tenths of a second. `quickly` goes without it, so a problem that nothing serves fails
    as a job.
    """
    check_memory(memory_needed(problem, device), device, "shape")
    if device.backend != "cpu" and problem.op in _ALWAYS_SERVED and not options.templates:
        return
    largest, *others = bands(whole) if (whole := as_range(problem)) else [problem]
    launches = () if quickly else registry.default_candidate(largest, device, options.templates).program.plan.launches
    if device.backend == "cpu":
        seconds = _cpu_seconds(largest, launches, device) + sum(_cpu_seconds(band, (), device) for band in others)
        _check_budget(seconds, options.budget, time_limit(problem, Budget()))


def check_memory(needed: int, device: DeviceInfo, field: str) -> None:
    if needed > (available := int(_USABLE_MEMORY * device.memory_bytes)):
        detail = (
            f"{field}: tuning this problem takes {needed / 2**30:.1f} GiB of memory for its operands, their "
            f"copies and the reference, but {device.name} has {available / 2**30:.1f} GiB."
        )
        raise HiptuneError(detail, "too_large", field)


def memory_needed(problem: Problem, device: DeviceInfo) -> int:
    """The verifier's operands and expected intervals, the operand sets for timing, and a workspace."""
    operands = sum(operand.span_bytes for operand in problem.operands)
    copies = 1 + operand_sets(problem, device)
    expected = 2 * problem.output.span_bytes + hidden_bytes(reference(problem))
    return copies * operands + expected + workspace_limit(device)


def _check_budget(seconds: float, budget: Budget, default_seconds: float) -> None:
    allowed = max(default_seconds, budget.seconds or (_CPU_SECONDS_FOR_TRIALS if budget.trials else 0))
    if seconds > allowed:
        fix = "Raise it, send a smaller problem," if seconds <= MAX_SECONDS else "Send a smaller problem,"
        detail = (
            f"budget.seconds: verifying and timing even one candidate would take about {ceil(seconds)} s on "
            f"the CPU backend, over the {allowed:g} s allowed. {fix} or use a GPU."
        )
        raise HiptuneError(detail, "too_large", "budget.seconds")


def _cpu_seconds(problem: Problem, launches: Sequence[Launch], device: DeviceInfo) -> float:
    """The length of a search that tries only these launches."""
    naive, cores = reference(problem), device.compute_units
    # A thread of the reference owns a whole sum, so a small output cannot keep every core busy.
    references = 2 * naive.flops / _CPU_REFERENCE_FLOPS / min(cores, ceil_div(naive.out.count, THREADS))
    fibers = sum(prod(launch.grid) * prod(launch.block) for launch in launches)
    runs = _CPU_RUNS * (problem.flops / _CPU_KERNEL_FLOPS + fibers / _CPU_FIBERS)
    elements = sum(max(operand.count, operand.span) for operand in problem.operands) / _CPU_ELEMENTS
    return float(references + (runs + elements) / cores)
