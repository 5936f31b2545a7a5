"""AITER's tables of GEMMs, tuned or not. A row is a linear layer: `x[M,K]` times the transpose of `w[N,K]`."""

from hiptune.workloads.arguments import Arguments
from hiptune.workloads.tables import Table
from hiptune.workloads.workload import Call, Unserved

_OWN_COLUMNS = {"outdtype", "scaleab", "bpreshuffle", "q_dtype_w", "cu_num", "kernelid", "libtype", "solidx"}
# These describe the device, the kernel that won and its time.
_UNREAD = (
    "", "gfx", "cu_num", "libtype", "solidx", "kernelid", "splitk", "us", "soltimes", "tflops", "bw",
    "errratio", "err_ratio",
)  # fmt: skip
_KNOWN = {"b", "m", "n", "k", "bias", "dtype", "outdtype", "q_dtype_w", "scaleab", "bpreshuffle", "kernelname"}
_DTYPES = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32"}


def is_header(table: Table) -> bool:
    """An untuned table of batches has no column of AITER's own, and is told by its B."""
    columns = set(table.columns)
    if not columns >= {*"mnk"} or any(name.startswith(("trans", "ld", "layout")) for name in columns):
        return False
    return not columns.isdisjoint(_OWN_COLUMNS) or ("b" in columns and "dtype" not in columns)


def read_row(text: str, table: Table) -> Call:
    if not (row := Arguments(table.cells(text, _UNREAD), "column")):
        return Call()
    row.note_unknown(_KNOWN)
    extents = {name: row.whole(name) for name in "mnk"} | {"batch": row.whole("b", 1)}
    fields = {"op": "gemm", "dtype": _dtype(row), "trans_b": True, "bias": row.get("bias", False)}
    row.refuse(("scaleab", "bpreshuffle"))
    return Call([fields | extents], row.assumed)


def _dtype(row: Arguments) -> str:
    operands = row.get("q_dtype_w") or row.get("dtype") or _implied_type(row)
    name, result = (it.lower().removeprefix("torch.") for it in (operands, row.get("outdtype", operands)))
    if "float8" in name:
        raise Unserved(f"fp8 is not served: {operands!r:.40}")
    if name not in _DTYPES:
        raise Unserved(f"the type {operands!r:.40} is not served, only {', '.join(_DTYPES)}")
    if result != name:
        wanted = f"an {_DTYPES[result]} result" if result in _DTYPES else f"a result of {result!r:.40}"
        raise Unserved(f"{wanted} from {_DTYPES[name]} operands is not served")
    return _DTYPES[name]


def _implied_type(row: Arguments) -> str:
    """A table with no type has it in its file's name. Of those, only the batches' may be bf16."""
    kernel = row.get("kernelname", "")
    if "b" not in row or (kernel and "bf16" not in kernel.split("_")[:1]):
        raise Unserved("a row of AITER's with no dtype is of fp8, int8 or 4-bit operands, which are not served")
    if not kernel:
        row.assumed.append("the table names no type or layout, so it is read as AITER's bf16 batches, with trans_b")
    return "bfloat16"
