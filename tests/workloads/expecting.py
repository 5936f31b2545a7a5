"""Comparing a workload with what a test expects."""

from collections import Counter
from pathlib import Path

from hiptune.model.ops import parse_problem

CASES = Path(__file__).parent / "cases"
CONV = "MIOpenDriver conv -n 2 -c 4 -H 9 -W 8 -k 6 -y 3 -x 2"
CONV_FIELDS = {"op": "conv", "n": 2, "c": 4, "k": 6, "input": [9, 8], "filter": [3, 2]}
ROCBLAS = "./rocblas-bench -f gemm -m 4 -n 3 -k 2 --lda 4 --ldb 2 --ldc 4"
HIPBLASLT = "hipblaslt-bench -m 4 -n 3 -k 2 --lda 4 --ldb 2 --ldc 4 --ldd 4"
GEMM_FIELDS = {"op": "gemm", "m": 3, "n": 4, "k": 2}


def found(workload):
    return {entry.problem: entry.count for entry in workload.problems}


def counted(*problems):
    return Counter(map(parse_problem, problems))


def noted(workload, kind):
    return [note.line for note in workload.notes if note.kind == kind]


def lines_noted(workload, kind):
    return sum(note.count for note in workload.notes if note.kind == kind)


def assert_reads(workload, problems, assumed=None):
    assert found(workload) == counted(*problems), workload.notes
    assert [(note.kind, assumed in note.reason if assumed else note.reason) for note in workload.notes] == (
        [("assumed", True)] if assumed else []
    )


def assert_skips(workload, reason):
    [note] = workload.notes
    assert (workload.problems, note.line, note.kind) == ([], 1, "skipped")
    assert reason in note.reason
