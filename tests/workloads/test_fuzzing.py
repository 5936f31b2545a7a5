"""Whatever a file or a shape holds, the answer is problems, notes or a `HiptuneError`."""

from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from hiptune.model.errors import HiptuneError
from hiptune.model.ops import parse_problem
from tests.workloads.expecting import CASES, CONV, HIPBLASLT, ROCBLAS, found

SEEDS = [
    f"miopenConvolutionForward: {CONV} -m trans -g 2 -u 2 -l 1 -Y 1 -b 1",
    f"{CONV} -_ 3 -z same -u 2 -p 1 -g 1 -I NCDHW -F 7 \\\n -r 0",
    "4-9-8-3x2-6-7-7-2-0x0-1x1-1x1-0-NCHW-FP32-F_g2",
    f"{ROCBLAS} -f gemm_strided_batched_ex --batch_count 2 --stride_a 8 --ldd 4 --beta 1 --compute_type s",
    f"{HIPBLASLT} --batch_count 2 --any_stride --stride_d 12 --bias_vector --alpha 2 --transA T",
    "- { rocblas_function: \"rocblas_sgemm\", transA: 'N', M: 4, N: 3, K: 2, lda: 4, beta: 1, call_count: 5 }",
    "GemmStridedBatchedTunableOp_Half_TN,tn_4_3_2_B_5_ld_2_2_4,Default,0.1",
    '{"problem": {"op": "conv", "shape": "2x4x9,6x4x3", "pad": [1], "dtype": "fp16"}, "count": 2}',
    "- { function: matmul, M: 4, N: 3, K: 2, a_type: s, b_type: s, c_type: s, d_type: s, batch_count: 2, stride_a: 8 }",
    (CASES / "cublaslt-trace.log").read_text(),
    (CASES / "tunableop-blas-log.csv").read_text().splitlines()[0],
    (CASES / "aiter-table.csv").read_text(),
    (CASES / "shell-variable.sh").read_text(),
    (CASES / "miopen-flags-only.txt").read_text(),
    '[\n {\n  "op": "gemm",\n  "shape": "3x4x2"\n }, {"op": "gemm", "m": 3, "n": 4, "k": 2}\n]',
    "op,shape,count,alpha\ngemm,3x4x2,2,1",
]
NUMBERS = [
    "0",
    "-1",
    "7",
    "1.5",
    "2147483648",
    "9" * 18,
    "9" * 5000,
    "nan",
    "-inf",
    "1e999",
    "٣",
    "²",
    "",
    "null",
    "[]",
]
SYMBOLS = [*"-\\\"'{}[],;:#|>x×_ \t\r\n\0\x1c\x85", "\\ud800", "MIOpenDriver ", "conv"]
PIECES = st.sampled_from(NUMBERS + SYMBOLS) | st.text(max_size=3)


@st.composite
def damaged(draw):
    text = draw(st.sampled_from(SEEDS))
    for _ in range(draw(st.integers(1, 3))):
        digits = [at for at, character in enumerate(text) if character.isdigit()]
        at = draw(st.sampled_from(digits or [0]) | st.integers(0, len(text)))
        text = text[:at] + draw(PIECES) + text[at + draw(st.sampled_from([1, 1, 0, 5, 200])) :]
    return text


@settings(max_examples=300)
@given(st.lists(damaged(), min_size=1, max_size=3))
def test_no_damaged_log_crashes_and_what_is_found_imports_again(read, lines):
    try:
        workload = read("\n".join(lines))
    except HiptuneError:
        return
    assert all(note.reason.isprintable() and len(note.reason) < 500 for note in workload.notes)
    workload.model_dump_json()
    if workload.problems:
        assert found(read("\n".join(entry.model_dump_json() for entry in workload.problems))) == found(workload)


EXTENTS = st.lists(st.sampled_from(["1", "2", "4", "8"]) | PIECES, min_size=1, max_size=5).map("x".join)


@settings(max_examples=300)
@given(
    st.sampled_from(["gemm", "conv", "im2col", "transform"]), st.lists(EXTENTS, min_size=1, max_size=2).map(",".join)
)
def test_no_shape_crashes(op, shape):
    problem = None
    with suppress(HiptuneError):
        problem = parse_problem({"op": op, "shape": shape})
    assert problem is None or parse_problem(problem.model_dump(mode="json")) == problem
