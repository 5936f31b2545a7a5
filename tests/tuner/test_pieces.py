"""Trials may run from pieces of a program, but only the binary of its whole source is served."""

from concurrent.futures import Future

import pytest

from hiptune.devices.base import CompileError
from hiptune.devices.compile_pool import CompilePool
from hiptune.kernels import registry
from hiptune.model.ops import parse_problem
from hiptune.model.task import Budget, Options, Task
from hiptune.tuner.compiles import Compiles

CONV = parse_problem({"op": "conv", "shape": "1x64x10x9,12x64x3x3", "pad": 1, "bias": True, "activation": "relu"})
TASK = Task(problem=CONV, options=Options(budget=Budget(trials=4), templates=["winograd"]))
PRODUCT, TRANSFORMS = "#define TEMPLATE_NAME winograd", ") winograd_transform("


def rewrite(monkeypatch, change):
    """Passes each source through `change`, and gives the list that collects the compiles."""
    compiles, submit = [], CompilePool.submit

    def submitting(pool, source):
        compiles.append((source, submit(pool, change(source))))
        return compiles[-1][1]

    monkeypatch.setattr(CompilePool, "submit", submitting)
    return compiles


def test_configs_share_their_transforms_and_the_answer_is_the_whole_source_compiled(tuner, monkeypatch):
    compiles = rewrite(monkeypatch, str)
    report = tuner.tune(TASK)
    assert [trial.outcome for trial in report.trials] == ["ok"] * 4
    products = [source for source, _ in compiles if PRODUCT in source and TRANSFORMS not in source]
    transforms = [source for source, _ in compiles if TRANSFORMS in source and PRODUCT not in source]
    assert len(products) == 4 > len(transforms) == len(set(transforms))
    assert PRODUCT in report.answer.source
    assert TRANSFORMS in report.answer.source
    assert report.answer.binary == dict(compiles)[report.answer.source].result()


@pytest.mark.parametrize(("fault", "outcome"), [("1", "wrong_result"), ("unknown", "compile_error")])
def test_sound_pieces_do_not_vouch_for_a_faulty_whole(tuner, device, monkeypatch, fault, outcome):
    default = registry.default_candidate(CONV, device, ["winograd"])
    rewrite(monkeypatch, lambda text: text.replace("-0.0", fault) if text == default.program.source else text)
    report = tuner.tune(TASK.model_copy(update={"options": Options(budget=Budget(trials=1), templates=["winograd"])}))
    assert [trial.outcome for trial in report.trials] == [outcome, "ok"]
    assert report.answer.result.config == report.trials[1].config != default.config


def test_the_sum_of_splits_belongs_to_the_products_piece(device):
    ((template, space),) = registry.spaces(CONV, device, ["winograd"]).items()
    split = next(config for config in map(space.config, range(len(space))) if config["split_k"] > 1)
    program = template.program(CONV, device, split)
    assert [launch.kernel for launch in program.plan.launches][1:3] == ["winograd", "reduce_splits"]
    assert program.pieces[0] == program.pieces[3] != program.pieces[1] == program.pieces[2]


@pytest.mark.parametrize(
    ("end", "again"),
    [
        (lambda future: None, False),
        (lambda future: future.set_result(b"binary"), False),
        (lambda future: future.set_exception(CompileError("the compiler was killed")), True),
        (Future.cancel, True),
    ],
)
def test_only_a_compile_that_gave_nothing_starts_again(end, again):
    class Pool:
        def submit(self, source):
            return Future()

    compiles = Compiles(Pool())
    end(first := compiles.start("source"))
    assert (compiles.start("source") is not first) == again
