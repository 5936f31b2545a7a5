"""The profile logs of rocBLAS and hipBLASLt: a flat YAML mapping on each line, with the number of such calls."""

import re

from hiptune.workloads import hipblaslt
from hiptune.workloads.arguments import Arguments
from hiptune.workloads.blas import POINTER_ARRAYS, PRODUCT_NAMES, Product, transposes, typed
from hiptune.workloads.workload import Call, Fields, Unserved

# Not a YAML parser's job: the mapping may have passed through a spreadsheet, or stand inside a row of TunableOp's.
_PAIR = re.compile(r"""\b(\w+)["']*\s*:\s*["']*([^\s,;"']*)""")
_ALIASES = {"M": "m", "N": "n", "K": "k", "activation": "activation_type"}
_FUNCTION = re.compile("rocblas_(?P<type>[hsdcz]?)gemm(?P<batching>_batched|_strided_batched)?(?:_ex)?(?:_64)?")
_BOTH_KNOW = PRODUCT_NAMES | {"call_count", "solution_index", "iters", "cold_iters", "initialization", "device"}
_ROCBLAS_KNOWS = _BOTH_KNOW | {"rocblas_function", "math_mode", "atomics_mode", "algo", "flags"}
_HIPBLASLT_KNOWS = _BOTH_KNOW | hipblaslt.NAMES | {"function", "any_stride", "solution_Name", "kernel_name"}


def read_mapping(text: str) -> Arguments:
    mapping, closed, _ = text.partition("}")
    if not closed:
        raise Unserved("the profile entry does not end on its line")
    return Arguments({_ALIASES.get(name, name): value for name, value in _PAIR.findall(mapping)})


def read_rocblas(text: str) -> Call:
    entry = read_mapping(text)
    name = entry.get("rocblas_function", "")
    if not (function := _FUNCTION.fullmatch(name)):
        raise Unserved(f"{name!r:.40} is not served, only rocBLAS's gemm functions")
    entry.note_unknown(_ROCBLAS_KNOWS)
    product = _product(entry, strided=function["batching"] != "_batched")
    if function["batching"] == "_batched" and product.batch > 1:
        entry.assumed.append(POINTER_ARRAYS)
    types = typed(_types(entry, function["type"]), entry.get("compute_type"), entry.whole("math_mode", 0) == 1)
    return _counted(product.row_major(types, _output(entry), entry.real("alpha", 1), entry.real("beta", 0)), entry)


def read_hipblaslt(text: str) -> Call:
    entry = read_mapping(text)
    hipblaslt.note_fp8(entry, _types(entry, ""))
    return matmul(entry)


def matmul(entry: Arguments) -> Call:
    """The call that an entry of hipBLASLt's stands for."""
    entry.refuse(["grouped_gemm"])  # first, since it repeats the other keys for each member
    entry.note_unknown(_HIPBLASLT_KNOWS)
    product = _product(entry, strided=not entry.is_set("batch_mode"))
    return _counted(hipblaslt.problem(product, entry, _types(entry, ""), _output(entry)), entry)


def _product(entry: Arguments, strided: bool) -> Product:
    m, n, k = map(entry.whole, "mnk")
    product = Product(m, n, k, *transposes(entry), entry.whole("batch_count", 1))
    product.leading = {matrix: entry.whole(f"ld{matrix}") for matrix in "abcd" if f"ld{matrix}" in entry}
    missing = [f"ld{matrix}" for matrix in "abc" if matrix not in product.leading]
    if strided and product.batch > 1:
        product.strides = {matrix: entry.whole(f"stride_{matrix}") for matrix in "abcd" if f"stride_{matrix}" in entry}
        missing += [f"stride_{matrix}" for matrix in "abc" if matrix not in product.strides]
    if missing:
        entry.assumed.append(f"not given, so packed: {', '.join(missing)}")
    return product


def _types(entry: Arguments, default: str) -> dict[str, str]:
    return {matrix: entry.get(f"{matrix}_type", default) for matrix in "abcd"}


def _output(entry: Arguments) -> str:
    return "d" if "ldd" in entry else "c"


def _counted(fields: Fields, entry: Arguments) -> Call:
    if (count := entry.whole("call_count", 1)) < 1:
        raise Unserved(f"call_count must be at least 1, got {count}")
    return Call([fields], entry.assumed, count)
