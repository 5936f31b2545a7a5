"""Times our kernel and the vendor's in turns, in one process, on the same operands."""

from collections.abc import Callable, Sequence
from functools import partial
from math import ceil

import torch

from hiptune.torch.timing import in_turns, replay_us

Call = Callable[[Sequence[torch.Tensor]], torch.Tensor]
REPLAYS = 9
_GRAPH_US = 2000
_MOST_CALLS = 256


def interleaved_us(calls: Sequence[Call], sets: Sequence[Sequence[torch.Tensor]], expected_us: float) -> list[float]:
    """Each call's median time over replays of a graph that goes through all the operand sets."""
    turns = max(1, min(ceil(_GRAPH_US / (expected_us * len(sets))), _MOST_CALLS // len(sets)))
    graphs = [_captured(call, sets, turns) for call in calls]
    times = in_turns([partial(replay_us, graph) for graph, _ in graphs], REPLAYS)
    return [us / (turns * len(sets)) for us in times]


def _captured(call: Call, sets: Sequence[Sequence[torch.Tensor]], turns: int) -> tuple[torch.cuda.CUDAGraph, object]:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(2):  # the vendor chooses its algorithm here
            call(sets[0])
    # Each set keeps its result alive until its next turn, so results rotate through memory like the inputs.
    results = [None] * len(sets)
    with torch.cuda.graph(graph, stream=stream):
        for _ in range(turns):
            for index, inputs in enumerate(sets):
                results[index] = None
                results[index] = call(inputs)
    return graph, results
