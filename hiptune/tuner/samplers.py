"""The ways of choosing the next config."""

from collections.abc import Mapping
from itertools import count, islice
from math import inf, log

import numpy as np
import optuna

from hiptune.kernels.space import Space
from hiptune.model.task import SamplerName
from hiptune.tuner.sampler import Pick, ValidSetSampler
from hiptune.tuner.surrogate import Surrogate

_BY_ESTIMATE = 6  # first choices, for which a model would have nothing to go on
_JITTER = 0.004  # of the logarithm: the seed decides between near ties
_THRIFT = 0.25  # a config that takes half as long again to compile must promise 10% more
_STEP = 0.1  # of the logarithm: two steps from the best config are as far as one from a config that is 10% slower
_TIE_BREAK = 1e-6


class ModelSampler(ValidSetSampler):
    """Takes the config, of any template, that might be fastest. A template's share thus follows its promise.

    It hopes for one and two standard deviations in turn. Every third choice is the most promising untried neighbour
    of the best config, and then of each runner-up, because a GPU's optimum is often too narrow for a smooth model.
    The other choices favour configs that compile quickly, since compiling is most of a search's time.
    """

    def __init__(self, spaces: Mapping[str, Space], seed: int) -> None:
        super().__init__(spaces, seed)
        random = np.random.default_rng(seed)
        self._models = {name: Surrogate(space) for name, space in spaces.items()}
        self._jitter = {name: random.normal(0, _JITTER, len(space)) for name, space in spaces.items()}
        costs = {name: space.compile_cost for name, space in spaces.items() if space.compile_cost is not None}
        self._handicaps = {name: _THRIFT * np.log(cost / cost.min()) for name, cost in costs.items()}
        self._turns = count()
        # The least, over the measured configs, of the logarithm of a time plus a step for each parameter that differs.
        self._remoteness = {name: np.full(len(space), inf) for name, space in spaces.items()}

    def _choose(self) -> Pick:
        turn = next(self._turns)
        if turn < _BY_ESTIMATE:
            return self._least({name: np.log(s.estimate_us) + self._jitter[name] for name, s in self._spaces.items()})
        scores = {name: model.log_us(-1 - turn % 2) + self._jitter[name] for name, model in self._models.items()}
        if turn % 3 == 0 and turn > 3 * _BY_ESTIMATE:
            name, index = self._least({name: self._remoteness[name] + _TIE_BREAK * scores[name] for name in scores})
            if self._untried[name][index] and self._remoteness[name][index] < inf:
                return name, index
        return self._least({name: score + self._handicaps.get(name, 0) for name, score in scores.items()})

    def _started(self, pick: Pick) -> None:
        self._models[pick[0]].start(pick[1])

    def _finished(self, pick: Pick, time_us: float | None) -> None:
        name, index = pick
        self._models[name].finish(index, time_us)
        if time_us is not None:
            values = self._spaces[name].values
            steps = np.count_nonzero(values != values[index], axis=1)
            self._remoteness[name] = np.minimum(self._remoteness[name], log(time_us) + _STEP * steps)


class TpeSampler(ValidSetSampler):
    """Optuna's TPE over each parameter's rank. A proposal moves to the closest config that is valid and untried."""

    def __init__(self, spaces: Mapping[str, Space], seed: int) -> None:
        super().__init__(spaces, seed)
        self._inner = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, multivariate=False))
        self._ranks = {
            name: np.column_stack([np.unique(column, return_inverse=True)[1] for column in space.values.T])
            for name, space in spaces.items()
        }
        self._ranges = {
            name: {
                f"{name}.{key}": optuna.distributions.IntDistribution(0, highest)
                for key, highest in zip(space.parameters, self._ranks[name].max(axis=0).tolist(), strict=True)
            }
            for name, space in spaces.items()
        }
        self._templates = optuna.distributions.CategoricalDistribution(list(spaces))

    def _choose(self) -> Pick:
        proposal = self._inner.ask({"template": self._templates})
        name = next(it for it in (proposal.params["template"], *self._spaces) if self._untried[it].any())
        ranges = self._ranges[name]
        wanted = [proposal.suggest_int(key, 0, ranks.high) for key, ranks in ranges.items()]
        # The proposal itself is not what gets measured, so TPE must not learn from it.
        self._inner.tell(proposal, state=optuna.trial.TrialState.FAIL)
        spans = [max(ranks.high, 1) for ranks in ranges.values()]
        return self._least({name: (np.abs(self._ranks[name] - wanted) / spans).sum(axis=1)})

    def _finished(self, pick: Pick, time_us: float | None) -> None:
        name, index = pick
        if time_us is not None:
            ranks = dict(zip(self._ranges[name], self._ranks[name][index].tolist(), strict=True))
            distributions = {"template": self._templates, **self._ranges[name]}
            self._inner.add_trial(
                optuna.create_trial(params={"template": name, **ranks}, distributions=distributions, value=time_us)
            )


class RandomSampler(ValidSetSampler):
    """Optuna's random sampler, over the untried configs of all templates."""

    def __init__(self, spaces: Mapping[str, Space], seed: int) -> None:
        super().__init__(spaces, seed)
        self._inner = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))

    def _choose(self) -> Pick:
        left = {name: np.flatnonzero(untried) for name, untried in self._untried.items()}
        place = self._inner.ask().suggest_int("place", 0, sum(map(len, left.values())) - 1)
        picks = ((name, int(index)) for name, indices in left.items() for index in indices)
        return next(islice(picks, place, None))


class ExhaustiveSampler(ValidSetSampler):
    """Every config, in the order of the estimates."""

    def _choose(self) -> Pick:
        return self._least({name: space.estimate_us for name, space in self._spaces.items()})


SAMPLERS: dict[SamplerName, type[ValidSetSampler]] = {
    "model": ModelSampler,
    "tpe": TpeSampler,
    "random": RandomSampler,
    "exhaustive": ExhaustiveSampler,
}
