"""Seeded random problems, ragged in every way that the contract allows, and the benchmark's lists."""

import json
import math
from functools import partial
from pathlib import Path

from hiptune.model.ops import parse_problem
from tests.oracle import ACTIVATIONS

DTYPES = ["fp32", "fp32", "fp32", "fp64", "fp16", "bf16"]
DIRECTIONS = ("forward", "backward_data", "backward_weight")


def listed(name):
    lines = (Path(__file__).parent.parent / "benchmarks" / "kernels" / name).read_text().splitlines()
    return [parse_problem(json.loads(line)["problem"]) for line in lines]


def extent(random, most):
    """Half are multiples of 4 or 8, which is what turns vector accesses on."""
    step = random.choice([1, 1, 4, 8])
    return step * random.randint(1, max(1, most // step))


def epilogue(random):
    if random.random() < 0.5:
        return {}
    return {
        "alpha": random.choice([1, -2, 0.3]),
        "beta": random.choice([0, 1, -0.7]),
        "bias": random.random() < 0.5,
        "activation": random.choice(["none", *ACTIVATIONS]),
    }


def gemm(random, side=90, **fixed):
    m, n, k = extent(random, side), extent(random, side), extent(random, random.choice([12, 70, 400]))
    fields = {"op": "gemm", "dtype": random.choice(DTYPES), "m": m, "n": n, "k": k, "batch": random.choice([1, 1, 3])}
    fields |= {"trans_a": random.random() < 0.5, "trans_b": random.random() < 0.5} | fixed
    m, n, k = (fields[name] for name in "mnk")
    stored = {"a": (k, m) if fields["trans_a"] else (m, k), "b": (n, k) if fields["trans_b"] else (k, n), "c": (m, n)}
    for name, (lines, length) in stored.items():
        if random.random() < 0.3:
            leading = fields[f"ld{name}"] = length + random.choice([1, 8])
            fields[f"stride_{name}"] = random.choice([lines * leading + 8, lines * leading + 3, *[0] * (name != "c")])
    return parse_problem(fields | epilogue(random))


def window(random):
    rank = random.choice([1, 2, 2, 2, 3])
    taps = [random.randint(1, 3 if rank == 3 else 5) for _ in range(rank)]
    dilation = [random.choice([1, 1, 1, 2, 3]) for _ in taps]
    pad = [random.choice([0, count // 2, count // 2, count + 1]) for count in taps]
    pad_end = [random.choice([0, 1, count]) for count in taps] if random.random() < 0.3 else pad
    sides = zip(taps, dilation, pad, pad_end, strict=True)
    least = [(count - 1) * step + 1 - before - after for count, step, before, after in sides]
    return {
        "dtype": random.choice(DTYPES),
        "layout": random.choice(["nchw", "nhwc"]),
        "n": random.randint(1, 3),
        "input": [max(smallest, extent(random, [40, 14, 6][rank - 1])) for smallest in least],
        "filter": taps,
        "stride": [random.choice([1, 1, 1, 2, 2, 3]) for _ in taps],
        "pad": pad,
        "pad_end": pad_end,
        "dilation": dilation,
    }


def with_batch_strides(random, fields):
    packed = parse_problem(fields)
    if random.random() < 0.7:
        return packed
    written = "input" if fields.get("direction") == "backward_data" else "output"
    for name in ("input", "output"):
        size = getattr(packed, f"{name}_batch_stride")
        fields[f"{name}_batch_stride"] = random.choice([size + 8, size + 5, *[0] * (name != written)])
    return parse_problem(fields)


def conv(random, direction="forward", depthwise=False, least_channels=1, **fixed):
    groups = extent(random, 24) if depthwise else random.choice([1, 1, 1, 2, 3])
    c, k = (1, random.choice([1, 1, 2])) if depthwise else (max(least_channels, extent(random, 20)) for _ in range(2))
    fields = window(random) | {"op": "conv", "c": groups * c, "k": groups * k, "groups": groups, "direction": direction}
    fields |= {"mode": random.choice(["cross_correlation", "convolution"])} | fixed
    return with_batch_strides(random, (epilogue(random) if direction != "backward_weight" else {}) | fields)


def sliding_conv(random, **fixed):
    """Forward, or the data gradient with unit strides."""
    backward = {"direction": "backward_data", "stride": 1} if random.random() < 0.3 else {}
    return conv(random, **backward | fixed)


def pointwise_conv(random):
    """The long ones can give a whole warp the same weights."""
    extents = random.choice([[extent(random, 12)], [extent(random, 12), extent(random, 12)], [extent(random, 600)]])
    stride = {} if random.random() < 0.7 else {"stride": 2, "direction": "forward"}
    fields = {"input": extents, "filter": [1] * len(extents), "dilation": 1, "stride": 1}
    return sliding_conv(random, **fields | stride, pad=random.choice([0, 0, 0, 1]), pad_end=random.choice([None, 0, 2]))


def winograd_conv(random):
    """Half have other filters than 3x3, which may be cut into pieces."""
    taps = [3, 3] if random.random() < 0.5 else [random.randint(1, most) for most in (3, 9, 11)][random.randrange(3) :]
    fields = {"input": [count - 1 + extent(random, 40 // len(taps) ** 2) for count in taps], "filter": taps}
    fields |= {"stride": 1, "dilation": 1, "pad": random.choice([0, 1, 1, 3]), "pad_end": random.choice([None, 0, 2])}
    return conv(random, random.choice(DIRECTIONS), **fields, dtype="fp32", least_channels=8)


def matrix_dtype(random):
    return random.choice(["fp16", "fp16", "bf16", "tf32", "tf32", "fp32", "fp64"])


def matrix_gemm(random):
    """Half are aligned throughout, and need no packing."""
    aligned = {name: 8 * random.randint(1, 40) for name in "mnk"} if random.random() < 0.5 else {}
    return gemm(random, 200, dtype=matrix_dtype(random), **aligned)


def matrix_conv(random, direction):
    """Half have channels that the copy engine can take as they are."""
    fields = {"dtype": matrix_dtype(random)}
    if random.random() < 0.5:
        groups = random.choice([1, 1, 2])
        fields |= {"groups": groups} | {name: groups * random.choice([16, 32, 48, 64]) for name in "ck"}
    return conv(random, direction, **fields)


def fused_layer(random):
    """Aligned, with an addend and mostly a bias: the matrix loops read those ahead of the sums."""
    fields = {"dtype": random.choice(["fp16", "bf16", "tf32"]), "beta": random.choice([1, -0.7])}
    fields |= {"bias": random.random() < 0.8, "activation": random.choice(["relu", "relu6"])}
    m, n, k = random.randint(100, 1500), 8 * random.randint(1, 40), 16 * random.randint(1, 4)
    if random.random() < 0.5:
        return parse_problem({"op": "gemm", "m": m, "n": n, "k": k, "trans_b": True} | fields)
    groups = random.choice([1, 1, 2])
    shape = f"2x{groups * k}x{m // 60}x23,{groups * n}x{k}x1x1"
    return parse_problem({"op": "conv", "shape": shape, "layout": "nhwc"} | fields)


def skinny_gemm(random):
    extents = {"m": extent(random, random.choice([8, 64])), "k": 8 * random.randint(1, 150)}
    return gemm(random, dtype=matrix_dtype(random), trans_a=False, trans_b=True, **extents)


def patch_conv(random):
    groups = random.choice([1, 1, 3, 8])
    channels = {"groups": groups, "c": groups * extent(random, 9), "k": groups * extent(random, 70 // groups)}
    return conv(random, random.choice(DIRECTIONS[:2]), dtype=matrix_dtype(random), **channels)


def narrow_gradient(random, dtypes):
    """Of the weights of a depthwise layer, narrow groups, or few channels on one side."""
    groups = random.choice([1, extent(random, 6), extent(random, 24)])
    c, k = random.choice(
        [(1, 1), (1, 2), (extent(random, 8), extent(random, 8)), (3, 24), (32, 4)][2 * (groups == 1) :]
    )
    return conv(random, "backward_weight", dtype=random.choice(dtypes), groups=groups, c=groups * c, k=groups * k)


def im2col(random):
    groups = random.choice([1, 1, 2, 4])
    return with_batch_strides(
        random, window(random) | {"op": "im2col", "groups": groups, "c": groups * extent(random, 12)}
    )


def transform(random):
    k = random.randint(2, 32)
    batch = random.randint(1, min(70, math.ceil(20_000 / k**3) + 1))
    return parse_problem({"op": "transform", "k": k, "batch": batch, "dtype": random.choice(["fp64", "fp64", "fp32"])})


# Each family: its template, and a way to draw problems that it serves.
FAMILIES = {
    "gemm": ("tiled_gemm", gemm),
    "forward": ("implicit_gemm", conv),
    "backward_data": ("implicit_gemm", lambda random: conv(random, "backward_data")),
    "backward_weight": ("implicit_gemm", lambda random: conv(random, "backward_weight")),
    "explicit": ("explicit_gemm", lambda random: conv(random, random.choice(["forward", "backward_weight"]))),
    "pointwise": ("pointwise", pointwise_conv),
    "direct": ("direct_conv", lambda random: conv(random, random.choice(DIRECTIONS[:2]))),
    "depthwise": ("direct_conv", lambda random: conv(random, random.choice(DIRECTIONS[:2]), depthwise=True)),
    "narrow-gradient": ("patch_wgrad", partial(narrow_gradient, dtypes=DTYPES)),
    "winograd": ("winograd", winograd_conv),
    "im2col": ("im2col", im2col),
    "transform": ("tensor_transform", transform),
}
_MATRIX_PROBLEMS = {
    "gemm": matrix_gemm,
    "fused": fused_layer,
    **{name: partial(matrix_conv, direction=name) for name in DIRECTIONS},
}
MATRIX_FAMILIES = {f"mma-{name}": ("warp_mma", draw) for name, draw in _MATRIX_PROBLEMS.items()} | {
    "skinny": ("skinny_gemm", skinny_gemm),
    "patch": ("patch_conv", patch_conv),
    "patch-gradient": ("patch_wgrad", partial(narrow_gradient, dtypes=["fp16", "bf16", "tf32"])),
}
HOPPER_FAMILIES = {f"wgmma-{name}": ("hopper_wgmma", draw) for name, draw in _MATRIX_PROBLEMS.items()}
