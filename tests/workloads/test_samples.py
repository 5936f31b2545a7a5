"""Public logs. The expectations come from each line's own words, by rules that suit just that file."""

import json
import re
from collections import Counter

import pytest

from hiptune.model.errors import HiptuneError
from hiptune.model.ops import parse_problem
from hiptune.workloads.importer import Importer
from tests.shared import SHARED, needs_shared
from tests.workloads.expecting import counted, found, lines_noted, noted

FOLDER = SHARED / "workloads"
pytestmark = needs_shared

DIRECTIONS = {"1": "forward", "2": "backward_data", "4": "backward_weight"}


def flags(line):
    return dict(re.findall(r" --?([a-zA-Z]\w*) (\S+)", line))


def short_conv(line):
    f = flags(line)
    extents = {"input": "in_d H W", "filter": "fil_d y x", "pad": "pad_d p q"}
    extents |= {"stride": "conv_stride_d u v", "dilation": "dilation_d l j"}
    direction = f["F"][0] if "F" in f else "2" if "BackwardData" in line else "4" if "BackwardWeights" in line else "1"
    return {
        "op": "conv", "dtype": "bf16" if "convbfp16" in line else "fp32", "layout": f.get("in_layout", "nchw"),
        "n": f["n"], "c": f["c"], "k": f["k"], "groups": f["g"], "direction": DIRECTIONS[direction],
    } | {field: [f[name] for name in names.split() if name in f] for field, names in extents.items()}  # fmt: skip


def long_conv(line):
    f = flags(line)
    extents = {"input": "in", "filter": "fil", "pad": "pad", "stride": "conv_stride", "dilation": "dilation"}
    return {
        "op": "conv", "dtype": "fp16" if "convfp16" in line else "fp32", "direction": DIRECTIONS[f["forw"]],
        "n": f["batchsize"], "c": f["in_channels"], "k": f["out_channels"], "groups": f["group_count"],
    } | {field: [f[f"{name}_h"], f[f"{name}_w"]] for field, name in extents.items()}  # fmt: skip


def swapped(f, dtype):
    return {
        "op": "gemm", "dtype": dtype, "m": f["n"], "n": f["m"], "k": f["k"], "batch": f.get("batch_count"),
        "trans_a": f["transb"] == "t", "trans_b": f["transa"] == "t", "alpha": f.get("alpha"), "beta": f.get("beta"),
        "lda": f.get("ldb"), "ldb": f.get("lda"), "ldc": f.get("ldc"),
        "stride_a": f.get("stride_b"), "stride_b": f.get("stride_a"), "stride_c": f.get("stride_c"),
    }  # fmt: skip


def bench(line):
    return swapped(flags(line.lower().replace("transpose", "trans")), "bf16" if "bf16_r" in line else "fp16")


def tunable(line):
    operation, signature, *_ = line.split(",")
    letters, *numbers = signature.replace("_B", "").replace("_ld", "").split("_")
    names = ["m", "n", "k", *["batch_count"] * ("Batched" in operation), "lda", "ldb", "ldc"]
    f = dict(zip(names, numbers, strict=False)) | {"transa": letters[0], "transb": letters[1]}
    return swapped(f, "fp16" if "Half" in operation else "fp32") | {"bias": "Bias" in operation}


@pytest.mark.parametrize(
    ("name", "meaning", "distinct", "skipped", "assumed"),
    [
        ("logs/miopen_bf16_nhwc_3d_groups.txt", short_conv, 36, [], []),
        ("logs/miopen_mobilenet_fp32.txt", long_conv, 20, [], []),
        ("logs/miopen_msra_typo.txt", short_conv, 2, [], [1]),
        ("logs/miopen_resnet50_fp16.txt", long_conv, 22, [2, 21, 22, 23, 26, *range(29, 37)], []),
        ("logs/miopen_resnext101_old_prefix.log", short_conv, 33, [], []),
        ("logs/rocblas_dlrm_bf16.txt", bench, 23, [7, 12, 16, 22], []),
        ("logs/rocblas_megatron_strided_batched.txt", bench, 36, [], []),
        ("logs/hipblaslt_qwen3_32b.log", bench, 13, [], []),
        ("logs/tunableop_results_pt2.4.csv", tunable, 20, [], [*range(6, 26)]),
        ("logs/tunableop_results_pt2.9.csv", tunable, 39, [], [*range(18, 22), *range(26, 38)]),
        ("suite.jsonl", lambda line: json.loads(line)["problem"], 42, [], []),
        ("hard-shapes.jsonl", lambda line: json.loads(line)["problem"], 20, [], []),
    ],
)
def test_a_sample_gives_its_problems_and_notes(name, meaning, distinct, skipped, assumed):
    lines = enumerate((FOLDER / name).read_text().splitlines(), start=1)
    expected = [meaning(line) for number, line in lines if number not in skipped and not line.startswith("Validator")]
    workload = Importer().read(FOLDER / name)
    assert found(workload) == counted(*expected)
    assert len(workload.problems) == distinct
    for kind, numbers in (("skipped", skipped), ("assumed", assumed)):
        assert (noted(workload, kind)[:1], lines_noted(workload, kind)) == (numbers[:1], len(numbers))
    assert len(workload.notes) <= 1


def test_a_layout_brings_in_the_lines_whose_layouts_differ():
    path = FOLDER / "logs/miopen_resnet50_fp16.txt"
    workload = Importer("nhwc").read(path)
    assert found(workload) == counted(*(long_conv(line) | {"layout": "nhwc"} for line in path.read_text().splitlines()))
    assert workload.notes == []


def test_a_profile_counts_its_calls():
    path, expected = FOLDER / "logs/rocblas_onnx_bert_profile.yaml", Counter()
    for line in path.read_text().lower().replace("'", "").splitlines():
        entry = dict(pair.split(": ") for pair in line.strip("-{ }").split(", "))
        expected[parse_problem(swapped(entry, "fp32"))] += int(entry["call_count"])
    workload = Importer().read(path)
    assert (found(workload), workload.notes) == (expected, [])
    assert workload.problems[0].problem == parse_problem({"op": "gemm", "shape": "10496x1024x4096"})


@pytest.mark.parametrize("name", ["deepbench_gemm.csv", "deepbench_conv.csv"])
def test_a_table_that_does_not_say_what_it_means_is_refused(name):
    with pytest.raises(HiptuneError, match=r"no op column.*column-major"):
        Importer().read(FOLDER / name)
