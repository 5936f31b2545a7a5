"""The rows of PyTorch TunableOp's files, tuned or not."""

import re

from hiptune.workloads import profiles
from hiptune.workloads.arguments import Arguments
from hiptune.workloads.workload import Call, Unserved

_TYPES = {"float": "f32_r", "tf32": "f32_r", "double": "f64_r", "Half": "f16_r", "BFloat16": "bf16_r"}
_KINDS = ("Gemm", "GemmAndBias", "GemmStridedBatched")
_NUMBER = "_(?P<{}>[0-9]{{1,18}})".format
_PARAMETERS = re.compile(
    f"(?P<transA>[nt])(?P<transB>[nt]){_NUMBER('m')}{_NUMBER('n')}{_NUMBER('k')}(?:_B{_NUMBER('batch_count')})?"
    f"(?:_ld{_NUMBER('lda')}{_NUMBER('ldb')}{_NUMBER('ldc')})?"
)


def read_row(text: str) -> Call:
    """With `PYTORCH_TUNABLEOP_BLAS_LOG=1` a row ends in an entry like hipBLASLt's, which says more."""
    row, logged, parameters = text.partition("BLAS_PARAMS")
    signed = _read_signature(row)
    entry = profiles.read_mapping(parameters) if logged else Arguments({})
    for name in _PARAMETERS.groupindex.keys() & signed.keys() & entry.keys():
        if entry[name].lower() != signed[name]:
            raise Unserved("BLAS_PARAMS contradicts the row's parameters")
    return profiles.matmul(Arguments(signed | entry))


def _read_signature(row: str) -> dict[str, str]:
    """In the names of hipBLASLt's profile."""
    operation, signature, *_ = (cell.strip(' "') for cell in re.split("[,;\t]", f"{row},", maxsplit=2))
    kind, _, types = operation.partition("TunableOp_")
    dtype, _, transposes = types.rpartition("_")
    if "Float8" in dtype:
        raise Unserved(f"fp8 is not served: {operation!r:.100}")
    if kind not in _KINDS:
        raise Unserved(f"{operation!r:.100} is not served, only {', '.join(_KINDS)}")
    if dtype not in _TYPES:
        raise Unserved(f"the type {dtype!r:.40} is not served, only {', '.join(_TYPES)}")
    if not (parameters := _PARAMETERS.fullmatch(signature)):
        raise Unserved(f"expected parameters like tn_M_N_K_ld_A_B_C, got {signature!r:.60}")
    if signature[:2] != transposes.lower() or bool(parameters["batch_count"]) != (kind == "GemmStridedBatched"):
        raise Unserved(f"the parameters {signature!r:.60} do not belong to {operation!r:.60}")
    values = {name: value for name, value in parameters.groupdict().items() if value}
    values |= {f"{matrix}_type": _TYPES[dtype] for matrix in "abcd"} | {"bias_vector": str(kind == "GemmAndBias")}
    return values | ({"compute_type": "xf32_r"} if dtype == "tf32" else {})
