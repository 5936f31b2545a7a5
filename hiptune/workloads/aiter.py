"""AITER's tables of GEMMs, tuned or not. A row is a linear layer: `x[M,K]` times the transpose of `w[N,K]`."""

import re

from hiptune.model.dtype import BYTE_TYPES, DType
from hiptune.workloads.arguments import Arguments
from hiptune.workloads.tables import Table
from hiptune.workloads.workload import Call, Fields, Unserved

_OWN_COLUMNS = {"outdtype", "scaleab", "bpreshuffle", "q_dtype_w", "cu_num", "kernelid", "libtype", "solidx"}
# These describe the kernel that won and its time.
_UNREAD = ("", "libtype", "solidx", "kernelid", "splitk", "us", "soltimes", "tflops", "bw", "errratio", "err_ratio")
_KNOWN = {*"bmnk", "bias", "dtype", "outdtype", "q_dtype_w", "scaleab", "bpreshuffle", "kernelname", "gfx", "cu_num"}
# In the names of kernels.
_MX_FORMAT = re.compile("a[46]w[46]|a8w[46]|a16w|fp?4|mx|group32")
_EIGHT_BITS = re.compile("a8w8|[ip]8gemm")
_SHUFFLED = re.compile("preshuf")
_GFX950_UNITS = "256"


def is_header(table: Table) -> bool:
    """An untuned table of batches has no column of AITER's own, and is told by its B."""
    columns = set(table.columns)
    if not columns >= {*"mnk"} or any(name.startswith(("trans", "ld", "layout")) for name in columns):
        return False
    return not columns.isdisjoint(_OWN_COLUMNS) or ("b" in columns and "dtype" not in columns)


def read_row(text: str, table: Table) -> Call:
    row = Arguments(table.cells(text, _UNREAD), "column")
    if row.keys() <= {"gfx", "cu_num"}:
        return Call()
    row.note_unknown(_KNOWN)
    extents = {name: row.whole(name) for name in "mnk"} | {"batch": row.whole("b", 1)}
    kernel = row.get("kernelname", "").lower()
    if _MX_FORMAT.search(kernel):
        raise Unserved(f"the kernel {kernel!r:.60} is for a 4-bit, 6-bit or MX format, which is not served")
    fields = {"op": "gemm", "trans_b": True, "bias": row.get("bias", False)} | _types_and_scales(row, kernel)
    if row.is_set("bpreshuffle") or _SHUFFLED.search(kernel):
        row.assumed.append("shuffled weights are read as constant_weights, which lie as a Linear holds them")
        fields["constant_weights"] = True
    return Call([fields | extents], row.assumed)


def _types_and_scales(row: Arguments, kernel: str) -> Fields:
    """The tables of quantized products have their scales only in their file's name, and in those of their kernels."""
    if "dtype" in row and "q_dtype_w" not in row:
        if scaled := row.is_set("scaleab"):
            row.assumed.append("scaleAB is read as one scale for each matrix")
        scales = {"a_scale": "tensor", "b_scale": "tensor"} if scaled else {}
        return {"dtype": row["dtype"], "out_dtype": row.get("outdtype")} | scales
    blocks = "blockscale" in kernel
    dtype = row.get("q_dtype_w") or _implied_type(row, kernel, blocks)
    if dtype is DType.BF16:
        return {"dtype": dtype}
    if not any(dtype.endswith(it.array_type) or dtype is it for it in BYTE_TYPES):
        raise Unserved(f"the q_dtype_w {dtype!r:.40} is not served, only int8 and fp8")
    a_scale, b_scale = ("block", "block") if blocks else ("row", "column")
    result = row.get("outdtype") or row.get("dtype")
    if not result:
        row.assumed.append(f"the table names no result's type, so it is bf16, with {a_scale} and {b_scale} scales")
    return {"dtype": dtype, "out_dtype": result, "a_scale": a_scale, "b_scale": b_scale}


def _implied_type(row: Arguments, kernel: str, blocks: bool) -> DType:
    if _EIGHT_BITS.search(kernel):
        gfx942 = row["gfx"] == "gfx942" if "gfx" in row else row.get("cu_num") != _GFX950_UNITS
        dtype = DType.INT8 if not blocks else DType.FP8_E4M3FNUZ if gfx942 else DType.FP8_E4M3
        row.assumed.append(f"the table names no type, so by its kernels and device it is {dtype}")
        return dtype
    if "b" not in row or (kernel and not kernel.startswith("bf16_")):
        raise Unserved("a row of AITER's with no dtype needs a q_dtype_w, or a kernelName that tells its type")
    if not kernel:
        row.assumed.append("the table names no type or layout, so it is read as AITER's bf16 batches, with trans_b")
    return DType.BF16
