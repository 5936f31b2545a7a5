"""The benchmark's PyTorch calls compute the problems that they stand for, and its error measure can fail."""

import json
from dataclasses import asdict
from random import Random

import numpy as np
import pytest

from benchmarks.kernels import report
from benchmarks.kernels.rows import suite
from benchmarks.kernels.targets import Measurement, judged
from hiptune.model.ops import parse_problem
from tests import oracle, problems

torch = pytest.importorskip("torch")
from benchmarks.kernels import accuracy, vendor  # noqa: E402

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


def test_the_report_shows_losses_as_well_as_gains(tmp_path, capsys):
    rows = [
        Measurement(name, "", 4.0, vendor_us, 1.0, 0.0, True, 1.0, 1, "t", {})
        for name, vendor_us in (("a", 10), ("b", 3))
    ]
    (tmp_path / "saved").write_text("".join(f"{json.dumps(asdict(row))}\n" for row in rows))
    report.main(tmp_path / "saved", tmp_path / "chart.svg")
    assert "| `b` | 4.0 | 3.0 | 0.75× | 25% |" in capsys.readouterr().out
    assert all(label in (tmp_path / "chart.svg").read_text() for label in ("2.50×", "0.75×"))
