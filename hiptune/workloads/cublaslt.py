"""cuBLASLt's trace, where each product has a descriptor for each matrix, and one for the computation."""

import re
from dataclasses import dataclass

from hiptune.workloads.arguments import Arguments
from hiptune.workloads.blas import POINTER_ARRAYS, Product, scaled, typed
from hiptune.workloads.workload import Call, Fields, Unserved

_ADDRESS = re.compile("=0[xX]0*[1-9a-fA-F][0-9a-fA-F]*")
_PAIR = re.compile(r"\b(\w+)=(\[[^][]*\]|[^\s\[\]\\\"]*)")
_TYPES = {
    "R_16F": "f16_r", "R_16BF": "bf16_r", "R_32F": "f32_r", "R_64F": "f64_r",
    "R_8I": "i8_r", "R_32I": "i32_r", "R_8F_E4M3": "f8_r", "R_8F_E5M2": "bf8_r",
}  # fmt: skip
_TYPE_NUMBERS = {"0": "R_32F", "1": "R_64F", "2": "R_16F", "14": "R_16BF"}  # a bias's type is logged as its enum
_COMPUTE_TYPES = {
    "COMPUTE_16F": "f16_r", "COMPUTE_32F": "f32_r", "COMPUTE_64F": "f64_r", "COMPUTE_32I": "i32_r",
    "COMPUTE_32F_FAST_16F": "f32_f16_r", "COMPUTE_32F_FAST_16BF": "f32_bf16_r", "COMPUTE_32F_FAST_TF32": "xf32_r",
}  # fmt: skip
_AS_EXACT = re.compile("_PEDANTIC$|_EMULATED_.*")
# cuBLASLt's GELU is the tanh approximation.
_EPILOGUES = {
    "DEFAULT": (False, "none"), "RELU": (False, "relu"), "GELU": (False, "gelu_tanh"),
    "BIAS": (True, "none"), "RELU_BIAS": (True, "relu"), "GELU_BIAS": (True, "gelu_tanh"),
}  # fmt: skip
_SCALE_KINDS = {"SCALAR_32F": "tensor", "OUTER_VEC_32F": "vector"}
_BLOCK_MODES = ("BLK128x128_32F", "VEC128_32F")  # of a Product's A and B: the weights and the tokens
_UNSERVED = ("cScalePointer", "dScalePointer", "amaxDPointer", "fillMode", "transc")
_CALL_KEYS = {
    "A", "B", "C", "D", "Adesc", "Bdesc", "Cdesc", "Ddesc", "computeDesc", "alpha", "beta",
    "algo", "workSpace", "workSpaceSizeInBytes", "outOfPlace", "stream",
}  # fmt: skip
_COMPUTE_KEYS = {
    "computeType", "scaleType", "transa", "transb", "pointerMode", "epilogue",
    "biasPointer", "biasDataType", "biasBatchStride", "smCountTarget", "fastAccumulationFlag", "emulationDesc",
    "aScalePointer", "bScalePointer", "aScaleMode", "bScaleMode",
}  # fmt: skip
_MATRIX_KEYS = {"type", "rows", "cols", "ld", "order", "batchCount", "batchMode", "stridedBatchOffset"}


@dataclass(frozen=True)
class _Matrix:
    """As the product takes it, after any transpose."""

    type: str
    rows: int
    columns: int
    by_rows: bool
    leading: int
    batch: int
    stride: int | None  # None for an array of pointers


def without_addresses(text: str) -> str:
    """So that repeats of a call read alike."""
    return _ADDRESS.sub("=0x1", text)


def read_call(text: str) -> Call:
    call = Arguments(dict(_PAIR.findall(text)))
    call.note_unknown(_CALL_KEYS)
    compute = _descriptor(call, "computeDesc", _COMPUTE_KEYS)
    a, b, c, d = (
        _matrix(call, name, compute.get(f"trans{name.lower()}", "OP_N") != "OP_N" and name in "AB") for name in "ABCD"
    )
    if (a.rows, a.columns, b.columns) != (d.rows, b.rows, d.columns):
        raise Unserved("the shapes of A, B and D do not fit together")
    if "alpha" not in call:
        call.assumed.append("alpha is 1, since cuBLASLt does not log it")
    if call.get("beta", "?") == "?":
        call.assumed.append("beta is 0, since the log does not give it")
        call["beta"] = "0"
    beta = call.real("beta", 0)
    if beta and c.by_rows != d.by_rows:
        raise Unserved("C and D lie differently in memory, and an addend must lie like the result")
    # A Product's result lies by columns. One that lies by rows is its transpose, whose operands trade places.
    first, second, m, n = (b, a, d.columns, d.rows) if d.by_rows else (a, b, d.rows, d.columns)
    product = Product(m, n, a.columns, first.by_rows != d.by_rows, second.by_rows != d.by_rows, d.batch)
    matrices = {"a": first, "b": second, "d": d} | ({"c": c} if beta else {})
    product.leading = {name: it.leading for name, it in matrices.items()}
    product.strides = {name: it.stride for name, it in matrices.items() if it.stride is not None}
    if d.batch > 1 and len(product.strides) < len(matrices):
        call.assumed.append(POINTER_ARRAYS)
    types, epilogue = _computation(compute, {name: it.type for name, it in matrices.items()}, d)
    sides = zip("ba" if d.by_rows else "ab", _BLOCK_MODES, strict=True)
    scales = scaled(product, call, *(_scale_kind(compute, matrix, block_mode) for matrix, block_mode in sides))
    if "block" in scales.values():
        call.assumed.append("block scales lie as hiptune packs them, which is not as cuBLASLt does")
    return Call([product.row_major(types, "d", call.real("alpha", 1), beta) | scales | epilogue], call.assumed)


def _scale_kind(compute: Arguments, matrix: str, block_mode: str) -> str:
    mode, kinds = compute.get(f"{matrix}ScaleMode", "SCALAR_32F"), _SCALE_KINDS | {block_mode: "block"}
    if mode not in kinds:
        raise Unserved(f"the {matrix}ScaleMode {mode!r:.40} is not served here, only {', '.join(kinds)}")
    return kinds[mode] if mode != "SCALAR_32F" or compute.is_set(f"{matrix}ScalePointer") else "none"


def _descriptor(call: Arguments, name: str, known: set[str]) -> Arguments:
    if not call.get(name, "").startswith("["):
        raise Unserved(f"{name} is missing, or does not end on its line")
    descriptor = Arguments(dict(_PAIR.findall(call[name])))
    descriptor.assumed = call.assumed
    descriptor.note_unknown(known)
    return descriptor


def _matrix(call: Arguments, name: str, transposed: bool) -> _Matrix:
    """The log leaves out whatever has its default, which for a batch stride is 0."""
    given = _descriptor(call, f"{name}desc", _MATRIX_KEYS)
    order, batching = given.get("order", "ORDER_COL"), given.get("batchMode", "STRIDED")
    if order not in ("ORDER_COL", "ORDER_ROW"):
        raise Unserved(f"the order {order!r:.40} is not served")
    if batching not in ("STRIDED", "POINTER_ARRAY"):
        raise Unserved(f"the batchMode {batching!r:.40} is not served")
    rows, columns = map(given.whole, ("cols", "rows") if transposed else ("rows", "cols"))
    stride = given.whole("stridedBatchOffset", 0) if batching == "STRIDED" else None
    by_rows = (order == "ORDER_ROW") != transposed
    leading, batch = given.whole("ld"), given.whole("batchCount", 1)
    return _Matrix(given.get("type", ""), rows, columns, by_rows, leading, batch, stride)


def _computation(compute: Arguments, types: dict[str, str], d: _Matrix) -> tuple[Fields, Fields]:
    """The types and the epilogue."""
    epilogue = compute.get("epilogue", "DEFAULT").removeprefix("EPILOGUE_")
    if epilogue not in _EPILOGUES:
        raise Unserved(f"the epilogue {epilogue!r:.40} is not served, only {', '.join(_EPILOGUES)}")
    bias, activation = _EPILOGUES[epilogue]
    fp8 = types["a"].startswith("R_8F")
    if bias and (bias_type := compute.get("biasDataType", "R_16BF" if fp8 and d.type == "R_32F" else d.type)):
        types = types | {"bias": _TYPE_NUMBERS.get(bias_type, bias_type)}
    compute_type = _AS_EXACT.sub("", compute.get("computeType", ""))
    names = {matrix: _TYPES.get(name, name) for matrix, name in types.items()}
    dtypes = typed(names, _COMPUTE_TYPES.get(compute_type, compute_type))
    dtypes["fast_accumulation"] = fp8 and compute.is_set("fastAccumulationFlag")
    compute.refuse(_UNSERVED)
    if "VECTOR" in compute.get("pointerMode", ""):
        raise Unserved("a pointerMode that makes alpha a vector is not served")
    if bias and d.by_rows:
        raise Unserved("a bias is not served with a D of ORDER_ROW")
    if bias and d.batch > 1 and compute.is_set("biasBatchStride"):
        raise Unserved("biasBatchStride gives each product a bias of its own, which is not served")
    return dtypes, {"bias": bias, "activation": activation}
