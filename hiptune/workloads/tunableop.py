"""The rows of PyTorch TunableOp's files, tuned or not."""

import re

from hiptune.workloads import profiles
from hiptune.workloads.arguments import Arguments
from hiptune.workloads.workload import Call, Unserved

_TYPES = {
    "float": "f32_r", "Float": "f32_r", "tf32": "f32_r", "double": "f64_r", "Half": "f16_r", "BFloat16": "bf16_r",
    "Float8_e4m3fn": "f8_r", "Float8_e5m2": "bf8_r", "Float8_e4m3fnuz": "f8_fnuz_r", "Float8_e5m2fnuz": "bf8_fnuz_r",
}  # fmt: skip
_TYPE = re.compile("(?:Float8_)?[^_]+")
_KINDS = ("Gemm", "GemmAndBias", "GemmStridedBatched", "ScaledGemm")
_NUMBER = "_(?P<{}>[0-9]{{1,18}})".format
_PARAMETERS = re.compile(
    f"(?P<transA>[nt])(?P<transB>[nt]){_NUMBER('m')}{_NUMBER('n')}{_NUMBER('k')}(?:_B{_NUMBER('batch_count')})?"
    f"(?:_ld{_NUMBER('lda')}{_NUMBER('ldb')}{_NUMBER('ldc')})?"
    "(?:_rw_(?P<rowwise>[01])(?:_bias_(?P<bias>[A-Za-z0-9]{1,20}))?)?"
)


def read_row(text: str) -> Call:
    """With `PYTORCH_TUNABLEOP_BLAS_LOG=1` a row ends in an entry like hipBLASLt's, which says more."""
    row, logged, parameters = text.partition("BLAS_PARAMS")
    signed = _read_signature(row)
    entry = profiles.read_mapping(parameters) if logged else Arguments({})
    for name in ("scaleA", "scaleB"):  # there they hold the scales' type
        entry.pop(name, None)
    for name in _PARAMETERS.groupindex.keys() & signed.keys() & entry.keys():
        if entry[name].lower() != signed[name]:
            raise Unserved("BLAS_PARAMS contradicts the row's parameters")
    return profiles.matmul(Arguments(signed | entry))


def _read_signature(row: str) -> dict[str, str]:
    """In the names of hipBLASLt's profile."""
    operation, signature, *_ = (cell.strip(' "') for cell in re.split("[,;\t]", f"{row},", maxsplit=2))
    kind, _, types = operation.partition("TunableOp_")
    listed, _, transposes = types.rpartition("_")
    if kind not in _KINDS:
        raise Unserved(f"{operation!r:.100} is not served, only {', '.join(_KINDS)}")
    scaled, dtypes = kind == "ScaledGemm", _TYPE.findall(listed)
    if len(dtypes) != (3 if scaled else 1):
        raise Unserved(f"{operation!r:.100} should name {'three types' if scaled else 'one type'}")
    # The first type is that of PyTorch's first matrix, which is BLAS's B.
    b_type, a_type, result_type = map(_blas_type, dtypes if scaled else 3 * dtypes)
    if not (parameters := _PARAMETERS.fullmatch(signature)):
        raise Unserved(f"expected parameters like tn_M_N_K_ld_A_B_C, got {signature!r:.60}")
    values = {name: value for name, value in parameters.groupdict().items() if value}
    rowwise, bias = values.pop("rowwise", None), values.pop("bias", "None")
    batched = "batch_count" in values
    if signature[:2] != transposes.lower() or batched != (kind == "GemmStridedBatched") or (rowwise and not scaled):
        raise Unserved(f"the parameters {signature!r:.60} do not belong to {operation!r:.60}")
    values |= {"a_type": a_type, "b_type": b_type, "c_type": result_type, "d_type": result_type}
    values["bias_vector"] = str(kind == "GemmAndBias" or bias != "None")
    if bias != "None":
        values["bias_type"] = _blas_type(bias)
    if scaled:
        values["scaleA"] = values["scaleB"] = "vector" if rowwise == "1" else "scalar"
    return values | ({"compute_type": "xf32_r"} if dtypes == ["tf32"] else {})


def _blas_type(name: str) -> str:
    if name not in _TYPES:
        raise Unserved(f"the type {name!r:.40} is not served, only {', '.join(_TYPES)}")
    return _TYPES[name]
