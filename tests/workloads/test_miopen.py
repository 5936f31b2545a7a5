import numpy as np
import pytest

from tests import oracle
from tests.workloads.expecting import CONV, CONV_FIELDS, assert_reads, assert_skips

ALL = ("forward", "backward_data", "backward_weight")
LOGGER = "MIOpen(HIP): Command [LogCmdConvolution] ./bin/"


@pytest.mark.parametrize(
    ("flags", "fields"),
    [
        ("-p 1 -q 2 -u 3 -v 1 -l 2 -j 3 -g 2", {"pad": [1, 2], "stride": [3, 1], "dilation": [2, 3], "groups": 2}),
        ("-n 5 --batchsize 7 -g 0 -S -1 -t 1 -U -1", {"n": 7}),
        ("--in_d 5 --conv_stride_d 0", {}),
        ("-I nhwc -f NHWC --out_layout 'NHWC'", {"layout": "nhwc"}),
        ("-I N01GC -f GN01C -O NHWGC -g 2", {"layout": "nhwc", "groups": 2}),
        ("-I GNC01 -f NGC01 -O NC01G", {}),
        ("-M 0 -N 1 --tuning_policy 3", {"dtype": "tf32"}),
        ("-b 1", {"bias": True}),
        ("-p 5 -z valid", {}),
        ("-y 5 -x 5 -u 2 -v 4 -z same", {"filter": [5, 5], "stride": [2, 4], "pad": [2, 0]}),
        ("-p 3 -l 2 -z same", {"pad": [3, 0], "dilation": [2, 1]}),
        (
            r"-_ 3 -\! 7 -@ 2 -$ 1 -# 2 -^ 3",
            {"input": [7, 9, 8], "filter": [2, 3, 2], "pad": [1, 0, 0], "stride": [2, 1, 1], "dilation": [3, 1, 1]},
        ),
        ("-p 1 2>&1 | tee -a log # -p 2", {"pad": [1, 0]}),
    ],
)
def test_flags(read, flags, fields):
    assert_reads(read(f"{CONV} -F 1 {flags}"), [CONV_FIELDS | fields])


@pytest.mark.parametrize(
    ("line", "directions"),
    [
        (CONV, ALL),
        (f"{CONV} -F 6", ALL[1:]),
        (f"miopenConvolutionBackwardData: {CONV}", ["backward_data"]),
        (f"miopenFindConvolutionBackwardWeightsAlgorithm: {CONV}", ["backward_weight"]),
        (f"miopenConvolutionForward: {CONV} -F 0", ALL),
        (f"miopenConvolutionForward: {CONV} -F 4 -b 1", ["backward_weight"]),
    ],
)
def test_directions(read, line, directions):
    assert_reads(read(line), [CONV_FIELDS | {"direction": direction} for direction in directions])


@pytest.mark.parametrize(
    ("line", "fields", "assumed"),
    [
        (
            "MIOpenDriver.exe convbfp16 -F 1",
            {"dtype": "bf16", "n": 100, "c": 3, "k": 32, "input": [32, 32], "filter": [3, 3]},
            "defaults",
        ),
        (f"{CONV} -F 1 --later 3", {}, "later"),
        (f"{CONV} -F 1.", {}, "'1.' is read as 1"),
        (f"{CONV} -F 2 -m trans -g 2", {"c": 6, "k": 4, "input": [11, 9], "groups": 2}, "all groups"),
        (f"{LOGGER}{CONV} -F 2 -m trans -g 2", {"c": 12, "k": 4, "input": [11, 9], "groups": 2}, "one group"),
        (f"{CONV} -F 2 -m trans -g 4", {"c": 24, "k": 4, "input": [11, 9], "groups": 4}, "one group"),
        (f"{CONV} -F 2 -m trans -u 2", {"c": 6, "k": 4, "input": [19, 9], "stride": [2, 1]}, "output padding"),
        (
            f"{CONV} -F 1 -m trans -b 1",
            {"c": 6, "k": 4, "input": [11, 9], "direction": "backward_data", "bias": True},
            None,
        ),
        (f"{CONV} -F 2 -m trans -p 1 -Y 1", {"c": 6, "k": 4, "input": [10, 9], "pad": [1, 0], "pad_end": 0}, None),
        ("4-9-8-3x2-6-7-7-2-0x0-1x1-1x1-0-NCHW-FP32-F=Solver:1,2", {}, None),
        (
            "4-9-8-3x2-6-7-7-2-0x0-1x1-1x1-0-NHWC-NHWC-NHWC-BF16-F_g2",
            {"layout": "nhwc", "dtype": "bf16", "groups": 2},
            None,
        ),
        ("6-7-7-3x2-4-9-8-2-0x0-1x1-1x1-0-NCHW-FP32-W", {"direction": "backward_weight"}, "output first"),
        ("4-5-9-8-1x3x2-6-5-7-7-2-0x0x0-1x1x1-1x1x1-0-NCDHW-FP32-F", {"input": [5, 9, 8], "filter": [1, 3, 2]}, None),
    ],
)
def test_what_is_assumed_is_said(read, line, fields, assumed):
    assert_reads(read(line), [CONV_FIELDS | fields], assumed)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (CONV.replace("conv", "convint8"), "'convint8' is not served"),
        (CONV.replace("conv", "convfp8"), "'convfp8' is not served"),
        ("MIOpenDriver bnormfp16 -n 2 -c 4", "'bnormfp16' is not served"),
        (f"{CONV} -O NHWC", "--layout"),
        (f"{CONV} -I CHWN -f CHWN -O CHWN", "layout is not served"),
        (f"{CONV} -I GNC01 -f GNC01 -O GNC01 -g 2", "--layout"),
        (f"{CONV} -R fp8", "mixed types"),
        (f"{CONV} -Z 1 -L 4", "vectorised"),
        (f"{CONV} -r 1", "value other than 0"),
        (f"{CONV} --pad_h=1", "a flag, a space and a value"),
        (f"{CONV} -p", "no value"),
        (f"{CONV} -p 1 2", "follows no flag"),
        (f"{CONV} -p 1.5", "whole number"),
        (f"{CONV} -F 8", "from 0 to 7"),
        (f"{CONV} -m fft", "mode must be"),
        (f"{CONV} -u 0 -z same", "stride"),
        (f"{CONV} -g 3", "does not divide"),
        (f"{CONV} -m trans -Y 1", "matches no plain convolution"),
        ("4-9-8-3x2-6-7-6-2-0x0-1x1-1x1-0-NCHW-FP32-F", "do not follow"),
        ("4-9-8-3x2-6-7-7-2-0x0-1x1-1x1-0-NCHW-INT8-F", "dtype"),
    ],
)
def test_what_cannot_be_served_is_skipped(read, line, reason):
    assert_skips(read(line), reason)


def test_a_layout_overrides_all_three(read):
    assert_reads(read(f"{CONV} -F 1 -I CHWN -O NCHW", "channels_last"), [CONV_FIELDS | {"layout": "nhwc"}])


def test_a_transposed_convolution_and_its_gradients_match_pytorch(read):
    torch = pytest.importorskip("torch")
    workload = read(f"{CONV} -m trans -g 2 -u 3 -v 2 -p 1 -q 0 -l 2 -j 1 -Y 2 -X 1")
    problems = {entry.problem.direction: entry.problem for entry in workload.problems}
    x, w = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((2, 4, 9, 8), (4, 3, 3, 2)))
    y = torch.nn.functional.conv_transpose2d(x, w, None, (3, 2), (1, 0), (2, 1), 2, (2, 1))
    dy = torch.randn_like(y)
    y.backward(dy)
    for direction, inputs, expected in [
        ("backward_data", {"dy": x, "w": w}, y),
        ("forward", {"x": dy, "w": w}, x.grad),
        ("backward_weight", {"x": dy, "dy": x}, w.grad),
    ]:
        result = oracle.compute(problems[direction], {name: it.detach().numpy() for name, it in inputs.items()})
        np.testing.assert_allclose(result, expected.detach().numpy(), atol=1e-9)
