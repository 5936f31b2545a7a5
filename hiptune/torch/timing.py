"""Times calls in turns: in CUDA graphs on a GPU, so that the host's time does not count."""

import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from math import ceil
from statistics import median
from typing import TypeVar

import torch

_TURNS = 5
_GRAPH_US = 800
_MOST_CALLS = 16
# For a figure that is reported, and not only acted on.
_REPLAYS = 9
_LONG_GRAPH_US = 2000
_MOST_CALLS_OVER_SETS = 256

Set = TypeVar("Set")


def compared_us(calls: Sequence[Callable[[], object]], device: torch.device, expected_us: float) -> list[float]:
    """Briefly, on the same operands each time."""
    if device.type == "cpu":
        return in_turns([partial(_host_us, call) for call in calls], _TURNS)
    repeats = max(1, min(_MOST_CALLS, round(_GRAPH_US / expected_us)))
    with torch.cuda.device(device):
        graphs = [captured(call, repeats) for call in calls]
        return [us / repeats for us in in_turns([partial(replay_us, graph) for graph in graphs], _TURNS)]


def interleaved_us(calls: Sequence[Callable[[Set], object]], sets: Sequence[Set], expected_us: float) -> list[float]:
    """Each call's median time on a GPU, over replays of a graph that goes through all the operand sets."""
    turns = max(1, min(ceil(_LONG_GRAPH_US / (expected_us * len(sets))), _MOST_CALLS_OVER_SETS // len(sets)))
    graphs = [_captured_over(call, sets, turns) for call in calls]
    times = in_turns([partial(replay_us, graph) for graph, _ in graphs], _REPLAYS)
    return [us / (turns * len(sets)) for us in times]


def _captured_over(
    call: Callable[[Set], object], sets: Sequence[Set], turns: int
) -> tuple[torch.cuda.CUDAGraph, object]:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(2):  # the vendor chooses its algorithm here
            call(sets[0])
    # Each set keeps its result alive until its next turn, so results rotate through memory like the inputs.
    results: list[object] = [None] * len(sets)
    with torch.cuda.graph(graph, stream=stream):
        for _ in range(turns):
            for index, inputs in enumerate(sets):
                results[index] = None
                results[index] = call(inputs)
    return graph, results


def in_turns(timers: Sequence[Callable[[], float]], turns: int) -> list[float]:
    """Each timer's median, after a turn that does not count."""
    samples = [[timer() for timer in timers] for _ in range(1 + turns)][1:]
    return [median(times) for times in zip(*samples, strict=True)]


def captured(call: Callable[[], object], repeats: int = 1) -> torch.cuda.CUDAGraph:
    stream, graph = _side_stream(torch.cuda.current_device()), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(2):  # the vendor chooses its algorithm here
            call()
        stream.synchronize()
        # `torch.cuda.graph` would empty the allocator's cache each time, which takes longer than the timing.
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            for _ in range(repeats):
                call()
        finally:
            graph.capture_end()
    return graph


def replay_us(graph: torch.cuda.CUDAGraph) -> float:
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    graph.replay()  # the timed replay is queued behind this one, which hides the host's time to launch it
    start.record()
    graph.replay()
    stop.record()
    stop.synchronize()
    return 1000 * float(start.elapsed_time(stop))


@cache
def _side_stream(ordinal: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(ordinal)  # one will do, and cuBLAS keeps a workspace for each


def _host_us(call: Callable[[], object]) -> float:
    start = time.perf_counter_ns()
    call()
    return (time.perf_counter_ns() - start) / 1000
