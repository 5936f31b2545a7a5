"""What hipBLASLt adds to a BLAS product. Its bench program and its profile log use the same names."""

from collections.abc import Mapping

from hiptune.workloads.arguments import Arguments
from hiptune.workloads.blas import POINTER_ARRAYS, Product, scaled, typed
from hiptune.workloads.workload import Fields, Unserved

# hipBLASLt's GELU is the tanh approximation.
_ACTIVATIONS = {"none": "none", "relu": "relu", "gelu": "gelu_tanh", "swish": "silu"}
_UNSERVED_SWITCHES = (
    "grouped_gemm", "gradient", "use_e", "amaxD", "amaxScaleA", "amaxScaleB", "swizzleA", "swizzleB",
    "scaleAlpha_vector",
)  # fmt: skip
_SCALES = ("scaleA", "scaleB", "scaleC", "scaleD")
# Early releases took the flag alone, and then a letter. Higher numbers are the MX formats' blocks.
_SCALE_KINDS = dict.fromkeys(("0", "false", "none"), "none") | dict.fromkeys(("2", "v", "vector"), "vector")
_SCALE_KINDS |= dict.fromkeys(("1", "s", "scalar", "true", ""), "tensor")
_CONVERSIONS = {"a": "compute_input_typeA", "b": "compute_input_typeB"}
_ADAPTIVE_TIMING = (
    "warmup_time", "sample_time", "measure_time", "max_measure_time", "min_iters", "max_iters", "noise_threshold",
    "stability_threshold", "stability_window", "stability_interval",
)  # fmt: skip

SWITCHES = frozenset({
    *_UNSERVED_SWITCHES, "bias_vector", "c_equal_d", "flush", "print_kernel_info", "use_gpu_timer", "use_user_args",
    "dump_matrix", "adaptive", "ulp",
})  # fmt: skip
NAMES = SWITCHES | {
    *_SCALES, *_CONVERSIONS.values(), "batch_mode", "bias_type", "bias_source", "bias_stride",
    "activation_type", "activation_arg1", "activation_arg2",
    # These matter only with something that is not served.
    "lde", "stride_e", "aux_type", "int4_encoding", "scale_type",
    # These only control the run, or choose a kernel.
    "api_method", "algo_method", "requested_solution", "rotating", "splitk", "wgm", "skip_slow_solution_ratio",
    "sm_count_target", "streamk_tile_scheduling", "hybrid_assignment_policy", "uniform_summation_order",
    "cotenant-cus", "cotenant-max-occupancy", *(f"adaptive_{name}" for name in _ADAPTIVE_TIMING),
}  # fmt: skip


def problem(product: Product, given: Arguments, types: Mapping[str, str], output: str) -> Fields:
    """The product with its epilogue. `types` are those of its matrices."""
    bias = given.is_set("bias_vector")
    bias_type = given.get("bias_type", "default")  # which is logged even where there is no bias
    bias_types = {"bias": bias_type} if bias and bias_type != "default" else {}
    dtypes = typed({**types, **bias_types}, given.get("compute_type"))
    given.refuse((*_UNSERVED_SWITCHES, "scaleC", "scaleD"))
    scales = scaled(product, given, _scale_kind(given, "scaleA"), _scale_kind(given, "scaleB"))
    for matrix, name in _CONVERSIONS.items():
        if given.get(name, types[matrix]) != types[matrix]:
            raise Unserved(f"{given.spelled(name)} {given[name]!r:.20} converts an operand, which is not served")
    if bias and given.get("bias_source", "d").lower() != "d":
        raise Unserved(f"a bias is served only with {given.spelled('bias_source')} d")
    if bias and product.batch > 1 and given.is_set("bias_stride"):
        raise Unserved(f"{given.spelled('bias_stride')} gives each product a bias of its own, which is not served")
    if product.batch > 1 and given.is_set("batch_mode"):
        given.assumed.append(POINTER_ARRAYS)
    fields = product.row_major(dtypes, output, given.real("alpha", 1), given.real("beta", 0))
    return fields | scales | {"bias": bias, "activation": _activation(given)}


def note_fp8(given: Arguments, types: Mapping[str, str]) -> None:
    if {"f8_r", "bf8_r"}.intersection(map(str.lower, types.values())):
        given.assumed.append(
            "f8_r and bf8_r are fp8_e4m3 and fp8_e5m2, but hipBLASLt logs the fnuz types by these names too: "
            "in a log from gfx942, replace f8_r by f8_fnuz_r"
        )


def _scale_kind(given: Arguments, name: str) -> str:
    if kind := _SCALE_KINDS.get(given.get(name, "0").lower()):
        return kind
    raise Unserved(f"{given.spelled(name)} {given[name]!r:.20} is not served, only 1 (a scalar) and 2 (a vector)")


def _activation(given: Arguments) -> str:
    name = given.get("activation_type", "none").lower()
    if name == "clamp" and (given.real("activation_arg1", 0), given.real("activation_arg2", 0)) == (0, 6):
        return "relu6"
    if name not in _ACTIVATIONS:
        served = ", ".join(_ACTIVATIONS)
        raise Unserved(f"the activation {name!r:.40} is not served, only {served}, and clamp from 0 to 6")
    return _ACTIVATIONS[name]
