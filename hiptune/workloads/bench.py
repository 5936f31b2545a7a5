"""The commands of rocblas-bench and hipblaslt-bench. A line means what that program would run."""

import re
from collections.abc import Mapping

from hiptune.workloads import hipblaslt
from hiptune.workloads.arguments import Arguments, read_flags
from hiptune.workloads.blas import POINTER_ARRAYS, PRODUCT_NAMES, Product, transposes, typed
from hiptune.workloads.workload import Call, Unserved

_FLAGS = {
    "-f": "function", "-r": "precision", "-m": "m", "-n": "n", "-k": "k", "--batch": "batch_count",
    "--sizem": "m", "--sizen": "n", "--sizek": "k", "--transposeA": "transA", "--transposeB": "transB",
    "-i": "iters", "-j": "cold_iters", "-v": "verify", "-h": "help",
}  # fmt: skip
_SWITCHES = frozenset({
    *hipblaslt.SWITCHES, "any_stride", "atomics_allowed", "atomics_not_allowed", "outofplace", "fortran", "HMM",
    "log_function_name", "log_datatype",
})  # fmt: skip
# With one of these, the program reads its problems from a file, or runs none.
_ELSEWHERE = ("yaml", "data", "help", "version", "rocblas_tensile_commit_hash")
_BOTH_KNOW = frozenset({
    *PRODUCT_NAMES, "function", "precision", "any_stride",
    # These only control the run.
    "iters", "cold_iters", "verify", "device", "HMM", "initialization", "solution_index", "workspace",
    "log_function_name", "function_filter",
})  # fmt: skip
_ROCBLAS_KNOWS = _BOTH_KNOW | {
    "math_mode",
    # These belong to its other functions.
    "kl", "ku", "side", "uplo", "diag", "incx", "incy", "stride_x", "stride_y", "geam_ex_op",
    # These only control the run.
    "algo", "flags", "api", "fortran", "atomics_allowed", "atomics_not_allowed", "outofplace", "use_hipblaslt", "init",
    "parallel_devices", "flush_batch_count", "flush_memory_size", "log_datatype", "name_filter", "test", "-t", "z",
}  # fmt: skip
_DEFAULT_EXTENTS = dict.fromkeys("mnk", 128)
_ROCBLAS_FUNCTION = re.compile("gemm(?P<batching>_batched|_strided_batched)?(?P<ex>_ex)?")
_ROCBLAS_LEADING, _ROCBLAS_STRIDE = 128, 16384


def read_rocblas(text: str) -> Call:
    flags = _read(text)
    if "function" not in flags:
        raise Unserved("rocblas-bench needs -f, which names the function")
    if not (function := _ROCBLAS_FUNCTION.fullmatch(flags["function"])):
        raise Unserved(f"rocBLAS's {flags['function']!r:.40} is not served, only its gemm functions")
    flags.note_unknown(_ROCBLAS_KNOWS)
    product = _product(flags, "rocblas-bench", flags.whole("batch_count", 1) if function["batching"] else 1)
    output = "d" if function["ex"] else "c"
    matrices = _matrices(flags, output)
    _place_columns(product, flags, matrices, _ROCBLAS_LEADING)
    if function["batching"] == "_strided_batched":
        _place_batches(product, flags, matrices, _ROCBLAS_STRIDE, raised="cd")
    elif product.batch > 1:
        flags.assumed.append(POINTER_ARRAYS)
    types = typed(_types(flags, matrices, "f32_r"), flags.get("compute_type"), flags.whole("math_mode", 0) == 1)
    return Call([product.row_major(types, output, flags.real("alpha", 1), flags.real("beta", 0))], flags.assumed)


def read_hipblaslt(text: str) -> Call:
    flags = _read(text)
    if flags.get("function", "matmul") != "matmul":
        raise Unserved(f"hipBLASLt's {flags['function']!r:.40} is not served, only matmul")
    if text.split().count("-m") > 1:
        raise Unserved("a grouped product, which repeats -m, is not served")
    flags.note_unknown(_BOTH_KNOW | hipblaslt.NAMES)
    product = _product(flags, "hipblaslt-bench", flags.whole("batch_count", 1))
    output = "c" if flags.is_set("c_equal_d") else "d"
    matrices = _matrices(flags, output)
    _place_columns(product, flags, matrices, 0)
    if not flags.is_set("batch_mode"):
        _place_batches(product, flags, matrices, None, raised=matrices)
    types = _types(flags, matrices, "f16_r")
    hipblaslt.note_fp8(flags, types)
    return Call([hipblaslt.problem(product, flags, types, output)], flags.assumed)


def _read(text: str) -> Arguments:
    flags = read_flags(text, _FLAGS, _SWITCHES)
    flags.refuse(_ELSEWHERE)
    return flags


def _product(flags: Arguments, program: str, batch: int) -> Product:
    flags.note_defaults(program, _DEFAULT_EXTENTS)
    m, n, k = (flags.whole(name, default) for name, default in _DEFAULT_EXTENTS.items())
    return Product(m, n, k, *transposes(flags), batch)


def _matrices(flags: Arguments, output: str) -> str:
    """Those that the product touches."""
    return "abcd" if output == "d" and flags.real("beta", 0) else f"ab{output}"


def _place_columns(product: Product, flags: Arguments, matrices: str, default: int) -> None:
    for matrix in matrices:
        product.leading[matrix] = max(flags.whole(f"ld{matrix}", default), product.stored(matrix)[0])
    _note_changes(flags, {f"ld{matrix}": value for matrix, value in product.leading.items()})


def _place_batches(product: Product, flags: Arguments, matrices: str, default: int | None, raised: str) -> None:
    if product.batch == 1:
        return
    for matrix in matrices:
        packed = product.leading[matrix] * product.stored(matrix)[1]
        stride = flags.whole(f"stride_{matrix}", default or packed)
        product.strides[matrix] = stride if matrix not in raised or flags.is_set("any_stride") else max(stride, packed)
    _note_changes(flags, {f"stride_{matrix}": value for matrix, value in product.strides.items()})


def _note_changes(flags: Arguments, values: Mapping[str, int]) -> None:
    given = Arguments(flags)
    if changed := [name for name, value in values.items() if given.whole(name, -1) != value]:
        flags.assumed.append(f"not given or too small, so as the program sets them: {', '.join(changed)}")


def _types(flags: Arguments, matrices: str, default: str) -> dict[str, str]:
    return {matrix: flags.get(f"{matrix}_type", flags.get("precision", default)) for matrix in matrices}
