"""The sampler, on landscapes whose times are known."""

import numpy as np
import optuna
import pytest

from hiptune.kernels.space import Table
from hiptune.tuner import surrogate
from hiptune.tuner.samplers import SAMPLERS

SIZES = [1, 2, 4, 8, 16, 32, 64]


def space_of(table):
    return table.ranked([name for name in "abcd" if hasattr(table, name)], np.full(len(table), 100.0))


def search(spaces, time_us, trials, seed=0, first=(), name="model"):
    sampler = SAMPLERS[name](spaces, seed)
    sampler.open_with(sampler.find(*known) for known in first)
    study, tried = optuna.create_study(sampler=sampler), []
    while len(tried) < trials and not sampler.exhausted:
        trial = study.ask()
        tried.append(sampler.suggest(trial))
        value = time_us(*tried[-1])
        study.tell(trial, value, state=None if value else optuna.trial.TrialState.FAIL)
    return tried


def bowl(name, config):
    lowest = {"a": 8, "b": 2, "c": 32, "d": 4}
    return 50 * (1 + 0.05 * sum(np.log2(config[key] / lowest[key]) ** 2 for key in config))


@pytest.mark.parametrize("name", SAMPLERS)
def test_each_visits_every_valid_config_once_despite_failures_and_a_full_model(monkeypatch, name):
    monkeypatch.setattr(surrogate, "_CAPACITY", 12)
    table = Table().vary(a=SIZES, b=SIZES)
    spaces = {"t": space_of(table.keep(table.a * table.b <= 64)), "u": space_of(Table().vary(a=[1, 8]))}
    tried = search(spaces, lambda _, config: None if config["a"] == 4 else bowl(name, config), 1000, name=name)
    found = sorted((template, spaces[template].find(config)) for template, config in tried)
    assert found == [*(("t", index) for index in range(28)), ("u", 0), ("u", 1)]


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_batch_holds_no_config_twice(name):
    sampler = SAMPLERS[name]({"t": space_of(Table().vary(a=SIZES, b=SIZES))}, 0)
    study = optuna.create_study(sampler=sampler)
    assert len({tuple(sampler.suggest(study.ask())[1].values()) for _ in range(30)}) == 30


def test_tpe_learns_where_random_search_does_not():
    spaces = {"t": space_of(Table().vary(a=SIZES, b=SIZES, c=SIZES, d=SIZES))}
    tpe, random = (
        np.mean([bowl(*it) for it in search(spaces, bowl, 60, name=name)[30:]]) for name in ("tpe", "random")
    )
    assert tpe < 0.8 * random


def test_it_finds_the_bottom_of_a_bowl_in_a_fortieth_of_the_space():
    spaces = {"t": space_of(Table().vary(a=SIZES, b=SIZES, c=SIZES, d=SIZES))}
    assert min(bowl(*pick) for pick in search(spaces, bowl, 60)) == 50


@pytest.mark.parametrize("seed", range(3))
def test_it_finds_an_optimum_that_the_estimates_miss_beside_a_runner_up(seed):
    best, runner_up = {"a": 1, "b": 1, "c": 1, "d": 1}, {"a": 64, "b": 64, "c": 1, "d": 2}
    optimum = runner_up | {"d": 1}
    table = Table().vary(a=SIZES, b=SIZES, c=SIZES, d=[1, 2])
    hidden = (table.a == 64) & (table.b == 64) & (table.c == 1) & (table.d == 1)
    spaces = {"t": table.ranked("abcd", np.where(hidden, 300.0, 100.0))}

    def time_us(name, config):
        return 80 if config == optimum else 90 if config == best else 92 if config == runner_up else 110

    assert ("t", optimum) in search(spaces, time_us, 140, seed, [("t", best), ("t", runner_up)])


def test_a_hopeless_template_gets_little_of_the_budget():
    space = space_of(Table().vary(a=SIZES, b=SIZES, c=SIZES))
    tried = search({"slow": space, "fast": space}, lambda name, c: bowl(name, c) * (5 if name == "slow" else 1), 40)
    assert sum(name == "slow" for name, _ in tried) <= 4


def test_a_seed_repeats_and_known_configs_come_first():
    spaces = {"t": space_of(Table().vary(a=SIZES, b=SIZES))}
    first = [("t", {"a": 16, "b": 4}), ("t", {"a": 3, "b": 3}), ("gone", {"a": 1, "b": 1})]
    tried = search(spaces, bowl, 12, 1, first)
    assert tried[0] == first[0]
    assert first[1] not in tried
    assert tried == search(spaces, bowl, 12, 1, first) != search(spaces, bowl, 12, 2, first)


def test_of_equally_fast_configs_the_model_mostly_takes_those_that_compile_quickly():
    table = Table().vary(a=SIZES, b=SIZES, c=SIZES, d=[1, 2])
    space = table.ranked("abcd", np.full(len(table), 100.0), compile_cost=table.d)
    tried = search({"t": space}, lambda name, config: bowl(name, config | {"d": 4}), 60)
    assert sum(config["d"] == 1 for _, config in tried) >= 40
