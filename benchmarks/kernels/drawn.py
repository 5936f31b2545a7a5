"""The sweep's problems, drawn from a seed: every kind of convolution in every direction, and GEMMs of every type."""

from collections.abc import Callable, Iterator
from itertools import product
from random import Random
from typing import Any

from benchmarks.kernels.rows import Row
from hiptune.model.ops import parse_problem
from hiptune.model.problem import Problem

Fields = dict[str, Any]
GEMM = "gemm"
DIRECTIONS = {"forward": "fwd", "backward_data": "dgrad", "backward_weight": "wgrad"}
FEWEST_ELEMENTS, MOST_ELEMENTS = 2e6, 60e6  # of a convolution's input and output together
_LARGEST_BATCH = 256
_WIDTHS = (32, 48, 64, 96, 128, 192, 256, 320, 384, 512)


def _layer(random: Random, taps: int, stride: int = 1, widest: int = 512) -> Fields:
    c, k = random.choices([width for width in _WIDTHS if width <= widest], k=2)
    side = random.choice([7, 14, 16, 20, 28, 32, 40, 56, 64, 80, 112, random.randint(9, 128)]) * stride
    return {"c": c, "k": k, "input": [side, side], "filter": [taps, taps], "stride": stride, "pad": taps // 2}


def _grouped(random: Random) -> Fields:
    groups, width = random.choice([4, 8, 16, 32]), random.choice([4, 8, 16, 32])
    return _layer(random, 3, random.choice([1, 1, 2])) | {"groups": groups, "c": groups * width, "k": groups * width}


def _depthwise(random: Random, stride: int) -> Fields:
    channels = random.choice([*_WIDTHS, 144, 576, 960])
    return _layer(random, random.choice([3, 3, 5, 7]), stride) | dict.fromkeys(("c", "k", "groups"), channels)


def _few_channels(random: Random) -> Fields:
    layer = _layer(random, random.choice([3, 3, 5, 7]), random.choice([1, 1, 2]), widest=128)
    return layer | {random.choice("ck"): random.choice([1, 3, 4, 8, 12, 16])}


def _sequence(random: Random) -> Fields:
    taps = random.choice([3, 3, 5, 7, 9])
    layer = _layer(random, taps, random.choice([1, 1, 2]))
    return layer | {"input": [random.choice([256, 1000, 1500, 4096, 16000])], "filter": [taps]}


def _volume(random: Random) -> Fields:
    side = random.choice([14, 16, 28, 32, 48])
    return _layer(random, 3, widest=128) | {"input": [random.choice([4, 8, 16, side]), side, side], "filter": [3] * 3}


KINDS: dict[str, Callable[[Random], Fields]] = {
    "3x3": lambda random: _layer(random, 3),
    "large": lambda random: _layer(random, random.choice([5, 7]), widest=192),
    "strided": lambda random: _layer(random, random.choice([1, 3, 3, 5]), 2),
    "pointwise": lambda random: _layer(random, 1),
    "grouped": _grouped,
    "depthwise": lambda random: _depthwise(random, 1),
    "dw-strided": lambda random: _depthwise(random, 2),
    "narrow": _few_channels,
    "1d": _sequence,
    "3d": _volume,
}


def _convolution(random: Random, kind: str, direction: str, dtype: str) -> Problem:
    """The batch is the one that comes nearest to a drawn size."""
    fields = {"op": "conv", "direction": direction, "dtype": dtype, "layout": random.choice(["nchw", "nhwc"])}
    while True:
        layer, wanted = fields | KINDS[kind](random), _log_uniform(random, FEWEST_ELEMENTS, MOST_ELEMENTS)
        one = parse_problem(layer | {"n": 1}).model_dump()
        elements = one["input_batch_stride"] + one["output_batch_stride"]
        n = round(wanted / elements)
        if n <= _LARGEST_BATCH and FEWEST_ELEMENTS <= n * elements <= MOST_ELEMENTS:
            return parse_problem(layer | {"n": n})


def _log_uniform(random: Random, least: float, most: float) -> float:
    return least * (most / least) ** random.random()


# The ranges of the batch, m, n and k.
_ASPECTS = {
    "square": ((1, 1), (512, 4096), (512, 4096), (512, 4096)),
    "batched": ((8, 128), (64, 768), (64, 768), (64, 768)),
    "tall": ((1, 1), (20_000, 200_000), (16, 256), (16, 256)),
    "flat": ((1, 1), (8, 128), (2048, 16_384), (1024, 8192)),
    "deep": ((1, 1), (16, 256), (16, 256), (20_000, 200_000)),
}


def _gemms(seed: int) -> Iterator[Row]:
    """Each type meets each transposition once, and each aspect comes equally often."""
    aspects = list(_ASPECTS) * 4
    Random(seed).shuffle(aspects)
    for (dtype, a, b), aspect in zip(
        product(("fp32", "tf32", "fp16", "bf16", "fp64"), "nt", "nt"), aspects, strict=True
    ):
        name = f"{dtype}-{aspect}-{a}{b}"
        random = Random(f"{seed} {name}")
        step = random.choice([1, 8, 8, 64])
        batch, *sides = (round(_log_uniform(random, *bounds)) for bounds in _ASPECTS[aspect])
        extents = {axis: side // step * step or side for axis, side in zip("mnk", sides, strict=True)}
        fields = {"op": GEMM, "dtype": dtype, "batch": batch, "trans_a": a == "t", "trans_b": b == "t"}
        yield Row(name, GEMM, parse_problem(fields | extents))


def drawn(seed: int) -> list[Row]:
    """Each row has a random stream of its own, so a change to one kind leaves the others as they were."""
    rows = []
    for kind, (direction, short), precision in product(KINDS, DIRECTIONS.items(), ("fp32", "half")):
        name = f"{precision}-{kind}-{short}"
        random = Random(f"{seed} {name}")
        dtype = random.choice(["fp16", "bf16"]) if precision == "half" else precision
        rows.append(Row(name, kind, _convolution(random, kind, direction, dtype)))
    return [*rows, *_gemms(seed)]
