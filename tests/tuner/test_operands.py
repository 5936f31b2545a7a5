"""The tuner, the client and the header follow what an op declares, and the verifier knows every type."""

from contextlib import closing

import ml_dtypes
import numpy as np
import pytest

from hiptune import HiptuneError
from hiptune.client.kernel import Kernel
from hiptune.devices.targets import describe
from hiptune.exports.header import header
from hiptune.kernels.references import FOLDER
from hiptune.kernels.source import expand
from hiptune.model.dtype import DType
from hiptune.model.plan import BufferArg, Launch, Plan
from hiptune.model.task import Budget, Options, Task
from hiptune.tuner.verifier_source import verifier_source
from tests.running import FORWARD, compiled, device_for
from tests.tuner.experts import FAULTS, GROUPS, TOKENS, Experts, Faulty, K, M, N


def search(tuner, device, out_dtype, *faults):
    problem, template = Experts(out_dtype=out_dtype), Faulty(*faults)
    task = Task(problem=problem, options=Options(budget=Budget(trials=len(faults))))
    return tuner.tune(task, spaces={template: template.space(problem, device)})


@pytest.fixture(scope="module")
def report(tuner, device):
    return search(tuner, device, "fp32", *FAULTS[:-1])


def test_a_kernel_that_misreads_any_one_input_is_refused(report):
    outcomes = {FAULTS[trial.config["fault"]]: trial.outcome for trial in report.trials}
    assert outcomes == {"sound": "ok"} | dict.fromkeys(FAULTS[1:-1], "wrong_result")


def test_an_unwritten_element_shows_where_the_poison_is_its_right_value(tuner, device):
    (trial,) = search(tuner, device, "int8", "skips_minus_one").trials
    assert "was never written, on a later launch" in trial.detail


def test_the_client_checks_each_type_and_makes_out_of_its_own(report, device):
    if device.backend != "cpu":
        pytest.skip("its arrays are NumPy's")
    result, random = report.answer.result, np.random.default_rng(0)
    a, b = random.integers(-128, 128, (TOKENS, K), np.int8), random.integers(0, 16, (GROUPS, K, N), np.uint8)
    scale, zero = random.integers(126, 130, N, np.uint8), random.integers(0, 16, N, np.uint8)
    rows, offsets = random.integers(0, TOKENS, M, np.int32), np.array([4, 4, 9, 20, M], np.int32)
    weights = (b - zero.astype(float)) * 2.0 ** (scale - 127.0)
    expected = np.einsum("mk,mkn->mn", a[rows], weights[np.searchsorted(offsets, range(M), "right")]) - 1
    operands = [a, b[:, ::2] | b[:, 1::2] << 4, scale, zero, rows, offsets]
    with closing(device_for(FORWARD).load(report.answer.binary)) as module:
        kernel = Kernel(result, [module.launcher(*result.launches)], None)
        out = kernel(*operands)
        with pytest.raises(HiptuneError, match="offsets: expected dtype int32, got int64"):
            kernel(*operands[:-1], offsets.astype(np.int64))
    assert out.dtype == np.float32
    np.testing.assert_array_equal(out, expected)


def test_the_plan_and_the_header_keep_the_declaration(report):
    result = report.answer.result
    assert Plan.model_validate_json(result.model_dump_json()).operands == result.problem.operands
    on_a_gpu = result.model_copy(update={"device": describe("gfx942").identity})
    text = header(report.answer.model_copy(update={"result": on_a_gpu}), "experts")
    assert "launch(stream, d_a, d_b, d_scale, d_zero, d_rows, d_offsets, d_out, d_workspace)" in text
    assert "int4 in pairs along axis 1" in text
    assert f"d_b_bytes = {GROUPS * K * N // 2};" in text


TYPES = {
    DType.FP16: np.float16,
    DType.BF16: ml_dtypes.bfloat16,
    DType.FP8_E4M3: ml_dtypes.float8_e4m3fn,
    DType.FP8_E5M2: ml_dtypes.float8_e5m2,
    DType.FP8_E4M3FNUZ: ml_dtypes.float8_e4m3fnuz,
    DType.FP8_E5M2FNUZ: ml_dtypes.float8_e5m2fnuz,
    DType.MXFP4: ml_dtypes.float4_e2m1fn,
    DType.E8M0: ml_dtypes.float8_e8m0fnu,
    DType.INT32: np.int32,
    DType.INT8: np.int8,
    DType.UINT8: np.uint8,
    DType.INT4: ml_dtypes.uint4,
}
CODECS = expand(FOLDER / "tensor.hip") + "".join(
    f"""
    extern "C" __global__ void decode_{name}({name}::Raw* x, double* y) {{ y[blockIdx.x] = {name}::decode(x[blockIdx.x]); }}
    extern "C" __global__ void encode_{name}(double* x, {name}::Raw* y) {{ y[blockIdx.x] = {name}::encode(x[blockIdx.x]); }}
    """  # noqa: E501
    for name in map(str.capitalize, TYPES)
)


def converted(kernel, x, dtype):
    device, y = device_for(FORWARD), np.empty(len(x), dtype)
    launch = Launch(kernel=kernel, grid=(len(x), 1, 1), block=(1, 1, 1), args=[BufferArg(name=it) for it in "xy"])
    with closing(device.load(compiled(device.info, CODECS))) as module:
        module.launcher(launch)({"x": x.ctypes.data, "y": y.ctypes.data}, device.stream)
    return y


@pytest.mark.filterwarnings("ignore:invalid value encountered")
@pytest.mark.parametrize("dtype", TYPES)
def test_every_code_and_every_rounding_agrees_with_ml_dtypes(dtype):
    step = 65_537 if dtype.bits == 32 else 1
    codes = np.arange(0, 2**dtype.bits, step).astype(f"u{dtype.size}").view(TYPES[dtype])
    values = codes.astype(float)
    np.testing.assert_array_equal(converted(f"decode_{dtype.capitalize()}", codes, float), values)

    finite = np.unique(values[np.isfinite(values)])
    if dtype is DType.E8M0:
        finite = finite[1:]  # ml_dtypes goes through fp32, where the lowest is subnormal
    between = np.concatenate([finite[:-1] + share * np.diff(finite) for share in (0, 0.25, 0.5, 0.75, 1)])
    expected = (np.rint(between) if dtype.is_integer else between).astype(TYPES[dtype]).astype(float)
    np.testing.assert_array_equal(
        converted(f"encode_{dtype.capitalize()}", between, TYPES[dtype]).astype(float), expected
    )
    if dtype not in (DType.E8M0, DType.INT32):
        beyond = converted(f"encode_{dtype.capitalize()}", np.array([-1e300, 1e300]), TYPES[dtype]).astype(float)
        assert beyond.tolist() == [np.nanmin(values), np.nanmax(values)]


@pytest.mark.parametrize(
    "arch", [pytest.param("gfx942", marks=pytest.mark.hiprtc), pytest.param("sm_90", marks=pytest.mark.nvrtc)]
)
def test_the_verifier_of_mixed_types_compiles_for_gpus(arch):
    assert b"compare" in compiled(describe(arch), verifier_source(Experts(out_dtype="fp8_e4m3fnuz")))
