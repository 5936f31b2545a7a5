"""The benchmark's PyTorch calls compute the problems that they stand for, and its error measure can fail."""

import json
from dataclasses import asdict
from random import Random

import numpy as np
import pytest
import typer

from benchmarks.kernels import report
from benchmarks.kernels.drawn import drawn
from benchmarks.kernels.rows import cliffs, suite
from benchmarks.kernels.targets import Measurement, judged, sweep_targets
from hiptune.model.ops import parse_problem
from tests import oracle, problems

torch = pytest.importorskip("torch")
from benchmarks.kernels import accuracy, sweep  # noqa: E402
from benchmarks.serving import ranges  # noqa: E402
from hiptune.torch import vendor  # noqa: E402

PLAIN = {"dtype": "fp64", "alpha": 1, "beta": 0, "bias": False, "activation": "none", "mode": "cross_correlation"}


def plain(problem):
    fields = problem.model_dump()
    fused = ("alpha", "beta", "bias", "activation") if problem.op == "conv" else ()
    return parse_problem(fields | {name: value for name, value in PLAIN.items() if name in fields.keys() - fused})


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("family", ["gemm", "forward", "backward_data", "backward_weight", "im2col", "transform"])
def test_pytorch_agrees_with_the_numpy_oracle(family, seed, monkeypatch):
    problem = plain(problems.FAMILIES[family][1](Random(seed)))
    inputs = [vendor.random_tensor(operand, "cpu") for operand in problem.inputs]
    expected = oracle.compute(problem, {o.name: t.numpy() for o, t in zip(problem.inputs, inputs, strict=True)})
    np.testing.assert_allclose(vendor.call(problem, inputs).numpy(), expected, atol=1e-10)

    monkeypatch.setattr(accuracy, "_SLAB_ELEMENTS", 100)
    result = torch.from_numpy(expected.copy())
    if result.abs().max() > 0:
        assert accuracy.error(problem, inputs, result) < accuracy.LIMITS["fp64"]
        result[(-1,) * result.ndim] += result.abs().max() / 100
        assert accuracy.error(problem, inputs, result) == pytest.approx(0.01)


def test_the_extra_row_adds_in_place():
    (row,) = suite(["rank8-update-beta1"])
    a, b, c = (vendor.random_tensor(operand, "cpu") for operand in row.problem.inputs)
    expected = c + a @ b
    vendor.call(row.problem, [a, b, c])
    torch.testing.assert_close(c, expected)


def test_a_target_is_judged_only_on_all_its_rows():
    def measured(row, vendor_us):
        return Measurement(row.name, row.kind, 1.0, vendor_us, 1.0, 0.0, True, 1.0, 1, "", {})

    rows = [measured(row, vendor_us) for row, vendor_us in zip(suite(["transform"]), (1, 2, 8, 16), strict=True)]
    assert {target.label: figure for target, figure in judged(rows)} == pytest.approx(
        {"transform, mean": 4, "transform, worst": 1}
    )
    assert not list(judged(rows[1:]))


@pytest.mark.parametrize("seed", range(3))
def test_a_seed_gives_every_kind_of_problem_once(seed):
    rows = drawn(seed)
    assert rows == drawn(seed) != drawn(seed + 1)
    convolutions, gemms = ([row for row in rows if row.problem.op == op] for op in ("conv", "gemm"))
    assert len({(it.kind, it.problem.direction, it.problem.dtype.size) for it in convolutions}) == 60 == len(rows) - 20
    assert all(2e6 <= it.problem.image.count + it.problem.features.count <= 60e6 for it in convolutions)
    assert len({(it.problem.dtype, it.problem.trans_a, it.problem.trans_b) for it in gemms}) == 20


def test_the_sweep_finds_a_slow_row_and_judges_only_what_it_measured(capsys):
    everything = [*cliffs(), *drawn(0)]
    rows = sweep.chosen(everything, [], ["backward_weight"])
    times = {"half-depthwise-wgrad": 0.5, "vgg-3x3-wgrad": 1.5}
    measured = [
        Measurement(it.name, it.kind, 1.0, times.get(it.name, 2), 0.5, 0.0, True, 1.0, 1, "", {}) for it in rows
    ]
    figures = {target.label: figure for target, figure in judged(measured, sweep_targets(everything), everything)}
    assert figures == pytest.approx({"vgg-3x3-wgrad": 1.5, "weight gradients, mean": 2 / 4 ** (1 / 20)})
    sweep.print_worst(rows, measured)
    assert "vendor:\n  0.50×  half-depthwise-wgrad" in capsys.readouterr().out
    assert len(sweep.chosen(everything, ["grouped", "3d"], ["forward"])) == 4
    with pytest.raises(typer.BadParameter, match="groups is no row"):
        sweep.chosen(everything, ["groups"], [])


def test_the_report_shows_losses_as_well_as_gains(tmp_path, capsys):
    rows = [
        Measurement(name, "", 4.0, vendor_us, 1.0, 0.0, True, 1.0, 1, "t", {})
        for name, vendor_us in (("a", 10), ("b", 3))
    ]
    (tmp_path / "saved").write_text("".join(f"{json.dumps(asdict(row))}\n" for row in rows))
    report.main(tmp_path / "saved", tmp_path / "chart.svg")
    assert "| `b` | 4.0 | 3.0 | 0.75× | 25% |" in capsys.readouterr().out
    assert all(label in (tmp_path / "chart.svg").read_text() for label in ("2.50×", "0.75×"))


def test_a_range_is_judged_by_each_of_its_targets():
    good = {"tuning_seconds": 59, "shares": [0.81, 1.1], "errors": [1e-3], "host_ratio": 1.4}
    assert ranges.judge("", "gemm", ranges.Figures(**good))
    misses = {"tuning_seconds": [61], "shares": [[0.79, 2], [0.92]], "errors": [[np.nan], [0.01]], "host_ratio": [1.6]}
    for name, values in misses.items():
        assert not any(ranges.judge("", "gemm", ranges.Figures(**good | {name: it})) for it in values)
    counts = ranges.drawn_counts(8192, 2000, seed=0)
    assert (counts[0], counts[1000]) == (1, pytest.approx(8192**0.5, rel=0.25))
    assert 8000 < counts[-1] <= 8192
