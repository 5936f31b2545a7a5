"""Every op in NumPy, in fp64, written from the public contract."""

import itertools
import math

import ml_dtypes
import numpy as np

TYPES = {"fp64": np.float64, "fp32": np.float32, "tf32": np.float32, "fp16": np.float16, "bf16": ml_dtypes.bfloat16}
TYPES |= {"fp8_e4m3": ml_dtypes.float8_e4m3fn, "fp8_e5m2": ml_dtypes.float8_e5m2, "int8": np.int8, "int32": np.int32}
TYPES |= {"fp8_e4m3fnuz": ml_dtypes.float8_e4m3fnuz, "fp8_e5m2fnuz": ml_dtypes.float8_e5m2fnuz}
TYPES |= dict.fromkeys(["int4", "mxfp4", "e8m0", "uint8"], np.uint8)

ACTIVATIONS = {
    "none": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "silu": lambda x: x / 2 * (1 + np.tanh(x / 2)),
    "gelu": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
}


def compute(problem, inputs):
    """The result, from arrays by operand name."""
    inputs = {name: np.asarray(array, dtype=np.float64) for name, array in inputs.items()}
    if problem.op == "transform":
        return np.einsum("fijl,ip,jq,lr->fpqr", inputs["t"], *[inputs["c"]] * 3, optimize=True)
    if problem.op == "im2col":
        return _im2col(problem, inputs["x"])
    if problem.op == "moe":
        return _moe(problem, inputs)
    if problem.op == "gemm":
        product, bias_shape = scaled(problem, inputs, "a") @ scaled(problem, inputs, "b"), (-1,)
    elif problem.op == "grouped_gemm":
        product, inputs = _grouped(problem, inputs)
        bias_shape = product.shape
    else:
        product, bias_shape = _conv(problem, inputs), (-1, *[1] * problem.rank)
    bias = inputs["bias"].reshape(bias_shape) if problem.bias else 0
    activation, addend = ACTIVATIONS[problem.activation], problem.beta * inputs.get("addend", 0)
    if getattr(problem, "gated", False):
        gates, values = np.split(problem.alpha * product + bias, 2, axis=-1)
        return activation(gates) * values + addend
    return activation(problem.alpha * product + addend + bias)


def scaled(problem, inputs, name):
    values, scales, zeros = inputs[name], inputs.get(f"{name}_scale", 1), 0
    if name == "b" and problem.b_dtype in ("int4", "mxfp4"):
        values = np.stack([values % 16, values // 16], axis=2).reshape(len(values), -1, values.shape[2])
        zeros = 8
        if problem.b_dtype == "mxfp4":
            values, scales, zeros = values.astype(np.uint8).view(ml_dtypes.float4_e2m1fn), 2 ** (scales - 127), 0
    zeros, kind = inputs.get(f"{name}_zero", zeros), getattr(problem, f"{name}_scale")
    if kind in ("block", "group"):
        shared = (128 if name == "b" else 1, 128) if kind == "block" else (values.shape[1] // scales.shape[1], 1)
        scales, zeros = (
            np.kron(it, np.ones(shared))[:, : values.shape[1], : values.shape[2]]
            for it in np.broadcast_arrays(scales, zeros)
        )
    return (values.astype(np.float64) - zeros) * scales


def _grouped(problem, inputs):
    """The product, with NaN in the rows that are in no group, and the inputs with a bias for each row."""
    a = scaled(problem, {name: it[None] for name, it in inputs.items()}, "a")[0]
    b = scaled(problem, inputs, "b")
    product, bias = np.full((2, len(a), b.shape[2]), np.nan)
    for group, rows in enumerate(itertools.starmap(slice, itertools.pairwise([0, *inputs["offsets"].astype(int)]))):
        product[rows] = a[rows] @ b[group]
        bias[rows] = inputs["bias"][group] if problem.bias else 0
    return product, inputs | {"bias": bias}


def _moe(problem, inputs):
    """The hidden values are not rounded."""
    up, down = (
        scaled(
            problem,
            {"b" + name.removeprefix(side): it.swapaxes(1, 2) for name, it in inputs.items() if side in name},
            "b",
        )
        for side in ("up", "down")
    )
    out = np.zeros(inputs["x"].shape)
    for (token, choice), expert in np.ndenumerate(inputs["indices"].astype(int)):
        if 0 <= expert < len(up):
            gates, values = np.split(inputs["x"][token] @ up[expert], 2)
            hidden = ACTIVATIONS[problem.activation](gates) * values
            out[token] += inputs["routing"][token, choice] * (hidden @ down[expert])
    return out


def _padded(problem, x):
    return np.pad(x, [(0, 0), (0, 0), *zip(problem.pad, problem.pad_end or problem.pad, strict=True)])


def _taps(problem):
    """Each filter tap, with the slice of the padded image that it meets."""
    for tap in itertools.product(*map(range, problem.filter)):
        sides = zip(tap, problem.dilation, problem.stride, problem.output_extents, strict=True)
        yield tap, (..., *(slice(t * d, t * d + (count - 1) * s + 1, s) for t, d, s, count in sides))


def _im2col(problem, x):
    x = _padded(problem, x)
    columns = np.stack([x[window] for _, window in _taps(problem)])
    columns = columns.reshape(len(columns), problem.n, problem.groups, problem.c // problem.groups, -1)
    return columns.transpose(1, 4, 2, 0, 3).reshape(problem.output.shape)


def _conv(problem, inputs):
    n, groups = problem.n, problem.groups
    x = _padded(problem, inputs.get("x", np.zeros(problem.image.shape)))
    w = inputs.get("w", np.zeros(problem.weights.shape))
    y = inputs.get("dy", np.zeros(problem.features.shape))
    taps = np.flip(w, range(2, w.ndim)) if problem.mode == "convolution" else w
    for tap, window in _taps(problem):
        pixels = x[window].reshape(n, groups, problem.c // groups, -1)
        filters = taps[(..., *tap)].reshape(groups, problem.k // groups, -1)
        features = y.reshape(n, groups, problem.k // groups, -1)
        if problem.direction == "forward":
            y += (filters @ pixels).reshape(y.shape)
        elif problem.direction == "backward_data":
            x[window] += (filters.swapaxes(1, 2) @ features).reshape(x[window].shape)
        else:
            taps[(..., *tap)] = np.einsum("ngkp,ngcp->gkc", features, pixels, optimize=True).reshape(problem.k, -1)
    inside = (..., *(slice(pad, pad + extent) for pad, extent in zip(problem.pad, problem.input, strict=True)))
    return {"forward": y, "backward_data": x[inside], "backward_weight": w}[problem.direction]
