"""Times and inspects several ways to run one model."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch._inductor.runtime.benchmarking import benchmarker

from hiptune.torch.timing import captured, compared_us, in_turns, replay_us

GPU = torch.cuda.is_available()
COMPILED = "torch.compile"
ERROR_RATIO = 2  # ours may be this much further from the fp32 outputs than `torch.compile`'s
_REPLAYS = 25

Calls = Mapping[str, Callable[[], object]]


def set_up() -> None:
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    # Inductor clears this many bytes before it times a config. Unless that outlasts the host's time for the launch, it
    # times the host, and each side gets its configs by chance.
    benchmarker.L2_cache_size = 2**29
    if (ptxas := Path(torch.__file__).parent / "bin" / "ptxas").exists():
        # Inductor's workers use this one. With another in this process, it would compile all again, one at a time.
        os.environ.setdefault("TRITON_PTXAS_PATH", str(ptxas))


def machine() -> str:
    return f"{torch.cuda.get_device_name() if GPU else 'A dry run on the CPU'}, PyTorch {torch.__version__}"


def timed(calls: Calls) -> tuple[dict[str, float], Calls]:
    """Each side's time in µs, and what was timed, which on a GPU is the replay of a graph."""
    if not GPU:
        return dict(zip(calls, compared_us(list(calls.values()), torch.device("cpu"), 1), strict=True)), calls
    graphs = {side: captured(call) for side, call in calls.items()}
    samples = in_turns([partial(replay_us, graph) for graph in graphs.values()], _REPLAYS)
    return dict(zip(calls, samples, strict=True)), {side: graph.replay for side, graph in graphs.items()}


def wall_us(calls: Sequence[Callable[[], object]]) -> list[float]:
    """Each call's time from its start on the host to its end on the device."""

    def once(call: Callable[[], object]) -> float:
        start = time.perf_counter_ns()
        call()
        if GPU:
            torch.cuda.synchronize()
        return (time.perf_counter_ns() - start) / 1000

    return in_turns([partial(once, call) for call in calls], _REPLAYS if GPU else 1)


def error(output: Tensor, expected: Tensor) -> float:
    return float((output.float() - expected.float()).norm() / expected.float().norm())


def print_kernels(side: str, call: Callable[[], object]) -> None:
    """One run's kernels in order, since many of ours share a name. One that starts early includes its wait."""
    activity = torch.profiler.ProfilerActivity
    with torch.profiler.profile(activities=[activity.CUDA if GPU else activity.CPU]) as profiler:
        call()
        if GPU:
            torch.cuda.synchronize()
    kind = torch.autograd.DeviceType.CUDA if GPU else torch.autograd.DeviceType.CPU
    events = [event for event in profiler.events() if event.device_type == kind and not event.cpu_parent]
    events.sort(key=lambda event: event.time_range.start)
    print(f"\n{side}: {len(events)} kernels\n{'start µs':>10}{'µs':>9}  kernel")
    for event in events:
        span = event.time_range
        print(f"{span.start - events[0].time_range.start:>10.1f}{span.elapsed_us():>9.1f}  {event.name[:90]}")
