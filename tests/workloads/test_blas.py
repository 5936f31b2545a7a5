"""The BLAS formats are column-major, and hiptune's problems are row-major."""

from contextlib import ExitStack, closing
from itertools import product

import numpy as np
import pytest

from hiptune.kernels import registry
from tests.running import FORWARD, compiled, device_for
from tests.workloads.expecting import GEMM_FIELDS, HIPBLASLT, ROCBLAS, assert_reads, assert_skips, found

M, N, K, BATCH = 5, 3, 4, 2
LD = {"a": 7, "b": 6, "c": 8}
STRIDE = {"a": 41, "b": 29, "c": 31}
ALPHA, BETA = 2, -3
PROFILE = "- { rocblas_function: \"rocblas_sgemm\", transA: 'N', transB: 'N', M: 4, N: 3, K: 2, lda: 4, ldb: 2, ldc: 4"
BATCHED = f"{ROCBLAS} -f gemm_strided_batched --batch_count 2"
MATMUL = "- { function: matmul, M: 4, N: 3, K: 2, lda: 4, ldb: 2, ldc: 4, ldd: 4, " + ", ".join(
    f"{matrix}_type: f16_r" for matrix in "abcd"
)
HALF = {"dtype": "fp16"}
FNUZ = {"dtype": "fp8_e4m3fnuz", "out_dtype": "fp16"}
FNUZ_FLAGS = f"{HIPBLASLT} --a_type f8_fnuz_r --b_type f8_fnuz_r"
SCALED = "ScaledGemmTunableOp_Float8_e4m3fnuz_Float8_e4m3fnuz_Half_NN,nn_4_3_2_ld_4_2_4"
TENSORS, VECTORS = {"a_scale": "tensor", "b_scale": "tensor"}, {"a_scale": "row", "b_scale": "column"}


def blas(trans_a, trans_b, a, b, c, bias):
    """By the definition, on flat memory: element (i, j) of a matrix is at i + j·ld."""
    d = c.copy()
    for batch, i, j in product(range(BATCH), range(M), range(N)):
        total = sum(
            a[batch * STRIDE["a"] + (i + p * LD["a"] if trans_a == "N" else p + i * LD["a"])]
            * b[batch * STRIDE["b"] + (p + j * LD["b"] if trans_b == "N" else j + p * LD["b"])]
            for p in range(K)
        )
        at = batch * STRIDE["c"] + i + j * LD["c"]
        d[at] = ALPHA * total + BETA * c[at] + bias[i]
    return d


def run_on_the_cpu(problem, memories):
    device = device_for(FORWARD)
    program = registry.default_candidate(problem, device.info).program
    memories |= {"workspace": np.zeros(program.plan.workspace_bytes, np.uint8)}
    with ExitStack() as owner:
        addresses = {name: device.allocate(memory.nbytes) for name, memory in memories.items()}
        for name, address in addresses.items():
            owner.callback(device.free, address)
            device.upload(address, memories[name].tobytes())
        module = owner.enter_context(closing(device.load(compiled(device.info, program.source))))
        for launch in program.plan.launches:
            module.launcher(launch)(addresses, device.stream)
        return np.frombuffer(device.download(addresses["out"], memories["out"].nbytes), np.float32).copy()


@pytest.mark.parametrize(("trans_a", "trans_b"), list(product("NT", repeat=2)))
def test_the_imported_problem_computes_what_blas_does_on_the_same_memory(read, trans_a, trans_b):
    values = {f"ld{x}": LD[x] for x in "abc"} | {f"stride_{x}": STRIDE[x] for x in "abc"}
    values |= {"ldd": LD["c"], "stride_d": STRIDE["c"], "batch_count": BATCH, "alpha": ALPHA, "beta": BETA}
    flags = f"-r f32_r -m {M} -n {N} -k {K} " + " ".join(f"--{name} {value}" for name, value in values.items())
    [problem] = found(read(f"hipblaslt-bench {flags} --transA {trans_a} --transB {trans_b} --bias_vector"))
    random = np.random.default_rng(0)
    a, b, c, bias = (random.integers(-9, 10, size).astype(np.float32) for size in (96, 96, 96, M))
    result = run_on_the_cpu(problem, {"a": b, "b": a, "bias": bias, "addend": c, "out": c})
    np.testing.assert_array_equal(result, blas(trans_a, trans_b, a, b, c, bias))  # the gaps too

    # The other formats give the same problem, as far as each can spell it.
    def less(**fields):
        return problem.model_copy(update={"bias": False} | fields)

    bench = f"rocblas-bench -f gemm_strided_batched_ex {flags} --transposeA {trans_a} --transposeB {trans_b}"
    pairs = values | {"transA": trans_a, "transB": trans_b, "M": M, "N": N, "K": K, "call_count": 7}
    mapping = ", ".join(f"{name}: {value!r}" for name, value in pairs.items())
    assert found(read(f'{bench}\n- {{ rocblas_function: "rocblas_sgemm_strided_batched", {mapping} }}')) == {less(): 8}
    types = ", ".join(f"{matrix}_type: f32_r" for matrix in "abcd")
    assert found(read(f"- {{ function: matmul, {mapping}, {types}, bias_vector: true }}")) == {problem: 7}
    letters = trans_a + trans_b
    row = f"GemmAndBiasTunableOp_float_{letters},{letters.lower()}_{M}_{N}_{K}_ld_{LD['a']}_{LD['b']}_{LD['c']}"
    assert found(read(row)) == {less(bias=True, batch=1, alpha=1, beta=0).settled(): 1}


@pytest.mark.parametrize(
    ("line", "fields", "assumed"),
    [
        (f"{ROCBLAS} --batch_count 9 --ldd 99 --atomics_not_allowed -v 1 --alpha -1e-1", {"alpha": -0.1}, None),
        (f"{ROCBLAS} -r d --transposeA C --lda 2", {"dtype": "fp64", "trans_b": True}, None),
        (f"{ROCBLAS} --math_mode 1", {"dtype": "tf32"}, None),
        (f"{ROCBLAS} -f gemm_ex --ldd 6 -r bf16_r --compute_type s", {"dtype": "bf16", "ldc": 6}, None),
        ("rocblas-bench -f gemm --sizem 4 -n 3 -k 2 --ldb 1", {"ldb": 128, "ldc": 128}, "lda, ldb, ldc"),
        (
            f"{BATCHED} --stride_a 0 --stride_c 0",
            {"batch": 2, "stride_a": 16384, "stride_b": 0},
            ": stride_b, stride_c",
        ),
        (f"{BATCHED} -f gemm_batched", {"batch": 2}, "array of pointers"),
        (f"{HIPBLASLT} --bias_type f32_r --stride_a 0 --scaleA 0 -v --solution_index -1", HALF, None),
        (f"{HIPBLASLT} --bias_vector --activation_type gelu", HALF | {"bias": True, "activation": "gelu_tanh"}, None),
        (f"{HIPBLASLT} -r f32_r --compute_type xf32_r", {"dtype": "tf32"}, None),
        ("hipblaslt-bench -m 4 -n 3 -k 2", HALF, "lda, ldb, ldd"),
        (f"{HIPBLASLT} --batch_count 2 --stride_a 0", HALF | {"batch": 2}, "stride_a, stride_b, stride_d"),
        (
            f"{HIPBLASLT} --batch_count 2 --any_stride --stride_a 0 --stride_b 6 --stride_d 12",
            HALF | {"batch": 2, "stride_b": 0},
            None,
        ),
        (f"{PROFILE}, flags: none }}", {}, None),
        (f"{PROFILE}, batch_count: 2 }}".replace("sgemm", "hgemm_batched"), HALF | {"batch": 2}, "pointers"),
        (f"{PROFILE}, batch_count: 2 }}".replace("sgemm", "sgemm_strided_batched"), {"batch": 2}, "stride_a"),
        (f"{PROFILE}, later: 2 }}", {}, "keys are taken not to change the problem: 'later'"),
        (f"{ROCBLAS} --later 2 -q", {}, "flags are taken not to change the problem: '-q, --later'"),
        (f"{ROCBLAS} --bias_vector", {}, "--bias_vector"),
        (f"{HIPBLASLT} --later", HALF, "--later"),
        (f"{HIPBLASLT} --c_equal_d --ldc 9 --compute_input_typeA f16_r -i 5 --flush", HALF | {"ldc": 9}, None),
        (f"{HIPBLASLT} --bias_vector --bias_stride 4", HALF | {"bias": True}, None),
        (
            f"{HIPBLASLT} --activation_type clamp --activation_arg1 0 --activation_arg2 6",
            HALF | {"activation": "relu6"},
            None,
        ),
        (
            f"{MATMUL}, bias_vector: true, bias_type: f16_r, activation_type: swish, kernel_name: Cijk }}",
            HALF | {"bias": True, "activation": "silu"},
            None,
        ),
        ("GemmTunableOp_tf32_NN,nn_4_3_2_ld_4_2_4,Default,0.1,BLAS_PARAMS: - { M: 4, k: 2 }", {"dtype": "tf32"}, None),
        ('"GemmTunableOp_Half_NN";"nn_4_3_2"', HALF, "lda, ldb, ldc"),
        ("GemmStridedBatchedTunableOp_float_NN,nn_4_3_2_B_5_ld_9_2_4", {"batch": 5, "ldb": 9}, "stride_a"),
        (f"{ROCBLAS} -f gemm_ex --ldd 4 -r h --d_type f32_r --compute_type s", HALF | {"out_dtype": "fp32"}, None),
        (f"{ROCBLAS} -f gemm_ex --ldd 4 -r i8_r --d_type i32_r --compute_type i32_r", {"dtype": "int8"}, None),
        (f"{PROFILE}, a_type: i8_r, b_type: i8_r, c_type: i32_r, d_type: i32_r }}", {"dtype": "int8"}, None),
        (f"{FNUZ_FLAGS} --a_type bf8_fnuz_r --scaleA 2", FNUZ | {"b_dtype": "fp8_e5m2fnuz", "b_scale": "column"}, None),
        (f"{FNUZ_FLAGS} --scaleA s --scaleB v", FNUZ | {"a_scale": "row", "b_scale": "tensor"}, None),
        (f"{FNUZ_FLAGS} --scaleA --scaleB --bias_vector", FNUZ | TENSORS | {"bias": True}, None),
        (
            f"{FNUZ_FLAGS} --scaleB 1 --batch_count 2 --stride_a 8 --stride_b 6 --stride_d 12",
            FNUZ | {"a_scale": "tensor", "batch": 2},
            "scales of its own",
        ),
        (
            f"{MATMUL}, a_type: f8_r, b_type: bf8_r, scaleA: 2, scaleB: 2, compute_type: c_f32_r }}",
            VECTORS | {"dtype": "fp8_e5m2", "b_dtype": "fp8_e4m3", "out_dtype": "fp16"},
            "fnuz",
        ),
        (f"{SCALED}_rw_0_bias_Half", FNUZ | TENSORS | {"bias": True}, None),
        (
            SCALED.replace("e4m3", "e5m2", 1),
            FNUZ | TENSORS | {"dtype": "fp8_e5m2fnuz", "b_dtype": "fp8_e4m3fnuz"},
            None,
        ),
        (f"{SCALED}_rw_1_bias_None,BLAS_PARAMS: - {{ scaleA: f32_r, scaleB: f32_r }}", FNUZ | VECTORS, None),
    ],
)
def test_each_format_has_its_own_defaults(read, line, fields, assumed):
    assert_reads(read(line), [GEMM_FIELDS | fields], assumed)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (f"{ROCBLAS} -f gemv", "'gemv' is not served"),
        ("rocblas-bench -m 4", "needs -f"),
        (f"{ROCBLAS} -r z", "'f64_c' is not served"),
        (f"{ROCBLAS} -m 0", "m is 0"),
        (f"{ROCBLAS} --transposeA X", "N, T or C"),
        (f"{ROCBLAS} --alpha nan", "alpha"),
        (f"{ROCBLAS} -f gemm_ex -r h --d_type bf16_r", "out_dtype: with dtype fp16"),
        (f"{ROCBLAS} -f gemm_ex --ldd 5 --beta 1", "C and D lie differently"),
        (f"{HIPBLASLT} -r i8_r", "out_dtype"),
        (f"{FNUZ_FLAGS} --a_type f4_r", "'f4_r' is not served"),
        (f"{FNUZ_FLAGS} --scaleA 3", "--scaleA '3'"),
        (f"{FNUZ_FLAGS} --scaleD", "--scaleD"),
        (f"{HIPBLASLT} -r f32_r --compute_type f32_bf16_r", "compute type"),
        (f"{HIPBLASLT} --bias_vector --bias_type f32_r", "bias 'f32_r'"),
        (f"{HIPBLASLT} --bias_vector --bias_source a", "bias_source"),
        (f"{HIPBLASLT} --scaleA s", "b_scale: must be none"),
        (f"{HIPBLASLT} --gradient --activation_type gelu", "--gradient"),
        (f"{HIPBLASLT} --activation_type clamp", "clamp"),
        (f"{HIPBLASLT} -m 8 -n 8 -k 8", "grouped"),
        ("hipblaslt-bench --yaml problems.yaml", "--yaml"),
        ("rocblas-bench --yaml problems.yaml", "--yaml"),
        (f"{HIPBLASLT} --bias_vector $MORE", "shell variable '$MORE'"),
        (f"{HIPBLASLT} --flush 128", "follows no flag"),
        (f"{MATMUL}, scaleB: 1 }}", "a_scale: must be none"),
        (f"{MATMUL}, grouped_gemm: m: 4, n: 3, k: 2 }}", "grouped_gemm"),
        ("GemmTunableOp_float_NN,nn_4_3_2,BLAS_PARAMS: - { function: matmul, M: 5 }", "contradicts"),
        (PROFILE, "does not end"),
        (f"{PROFILE}, lda: 3 }}", "lda is 3"),
        ('- { rocblas_function: "rocblas_saxpy", N: 4 }', "rocblas_saxpy"),
        (f"{SCALED}_rw_0_bias_Float", "bias 'f32_r'"),
        (SCALED.replace("_Half", ""), "three types"),
        ("GemmTunableOp_c10::complex<float>_NN,nn_4_3_2", "complex"),
        ("GemmTunableOp_Float8_e5m2_NN,nn_4_3_2", "out_dtype"),
        ("GemmTunableOp_float_NN,nn_4_*_2", "expected parameters"),
        ("GemmTunableOp_float_NN,tn_4_3_2", "do not belong"),
    ],
)
def test_what_cannot_be_served_is_skipped(read, line, reason):
    assert_skips(read(line), reason)
