"""Small files with the structure of real ones, each of which was once misread or refused."""

from collections import Counter

import pytest

from hiptune.workloads.importer import Importer
from tests.workloads.expecting import CASES, counted, found


def gemm(dtype, shape, **fields):
    return {"op": "gemm", "dtype": dtype, "shape": shape} | fields


def linear(dtype, shape, **fields):
    return gemm(dtype, shape, trans_b=True, **fields)


def conv(shape, **fields):
    return {"op": "conv", "shape": shape} | fields


LISTED = [
    problem | {"direction": direction}
    for problem in (conv("2x6x12x12,4x6x3x3", pad=1), conv("3x6x12x12,8x6x1x1"))
    for direction in ("forward", "backward_data", "backward_weight")
]
# The problems of each file, and the line, the count and a few words of each note.
ANSWERS = {
    "rocblas-batch-alias.sh": (
        [linear("fp32", "12x20x24x16"), gemm("fp16", "6x28x40x16")],
        [(2, 1, "lda"), (2, 1, "stride_a")],
    ),
    "onnx-stale-value-info.onnx": ([conv("6x2x9x9,3x2x3x3"), conv("6x3x7x7,5x3x1x1")], []),
    "tunableop-blas-log.csv": (
        [
            linear("fp16", "4x20x20x8", lda=32, ldb=32, stride_a=8, stride_b=8, stride_c=400, alpha=0.25),
            gemm("fp16", "12x24x16", alpha=0.5, beta=1),
            linear("fp16", "12x40x16", bias=True, activation="gelu_tanh"),
        ],
        [],
    ),
    "hipblaslt-ignored-flags.log": (
        [gemm("fp16", "3x22x48x32")],
        [
            (1, 1, "--bias_stride"),
            (2, 1, "--compute_input_typeA"),
            (3, 1, "lda"),
            (3, 1, "array of pointers"),
            (4, 1, "--amaxScaleA"),
        ],
    ),
    "miopen-flags-after-command.txt": ([conv("5x10x9x9,14x10x3x3"), *LISTED], [(2, 2, "fp32")]),
    "shell-variable.sh": ([gemm("fp32", "136x200x144"), gemm("fp32", "136x208x144")], []),
    "hipblaslt-profile.yaml": ([linear("bf16", "20x96x48")] * 9, []),
    "cublaslt-trace.log": ([linear("bf16", "20x96x48")], [(1, 1, "alpha is 1")]),
    "aiter-table.csv": ([linear("bf16", "3x96x160", bias=True), linear("bf16", "5x96x160", out_dtype="fp32")], []),
    "miopen-flags-only.txt": (LISTED, [(1, 2, "fp32")]),
    "rocmlir-layouts.txt": (
        [conv("2x12x10x10,20x12x4x4", dtype="fp16", direction="backward_data", stride=2, pad=1)],
        [],
    ),
    "onnx-gemm-rank3.onnx": ([linear("fp32", "12x9x6")], []),
    "csv-decimal-comma.csv": ([gemm("fp32", "40x24x16", alpha=0.75)], []),
    "onnx-conv-same-stride2.onnx": ([conv("2x4x12x12,6x4x3x3", stride=2, pad=0, pad_end=1)], []),
    "hipblaslt-fp8.log": (
        [
            linear("fp8_e4m3", "32x96x64", out_dtype="bf16", a_scale=a_scale, b_scale=b_scale)
            for a_scale, b_scale in [("tensor", "tensor"), ("row", "column")]
        ],
        [(1, 1, "lda"), (1, 1, "f8_fnuz_r")],
    ),
}


@pytest.mark.parametrize("path", sorted(CASES.iterdir()), ids=lambda path: path.name)
def test_a_case_gives_its_problems_and_notes(path):
    if path.suffix == ".onnx":
        pytest.importorskip("onnx")
    problems, notes = ANSWERS[path.name]
    workload = Importer(onnx_dims=["batch=6"] if "stale" in path.name else []).read(path)
    assert Counter(found(workload)) == counted(*problems)
    for note, (line, count, words) in zip(workload.notes, notes, strict=True):
        assert (note.line, note.count, words in note.reason) == (line, count, True), note
