"""An Optuna sampler over the valid configs of several templates. It never repeats one or proposes an invalid one."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial

from hiptune.kernels.space import Space
from hiptune.model.plan import Config
from hiptune.tuner.surrogate import Surrogate

_SIGMAS = 1.0
_JITTER = 0.004  # of the logarithm: the seed decides between near ties

optuna.logging.set_verbosity(optuna.logging.WARNING)


class ValidSetSampler(optuna.samplers.BaseSampler):
    """Starts with each template's default and the given configs, then takes whichever config might be fastest."""

    def __init__(self, spaces: Mapping[str, Space], seed: int, first: Iterable[tuple[str, Config]] = ()) -> None:
        self._spaces = spaces
        self._models = {name: Surrogate(space) for name, space in spaces.items()}
        random = np.random.default_rng(seed)
        self._jitter = {name: random.normal(0, _JITTER, len(space)) for name, space in spaces.items()}
        known = [(name, spaces[name].find(config)) for name, config in first if name in spaces]
        opening = [*((name, 0) for name in spaces), *((name, index) for name, index in known if index is not None)]
        self._opening = deque(dict.fromkeys(opening))
        self._picks: dict[int, tuple[str, int]] = {}

    @property
    def exhausted(self) -> bool:
        return not any(model.untried.any() for model in self._models.values())

    def suggest(self, trial: optuna.Trial) -> tuple[str, Config]:
        """The trial's template and config."""
        name = trial.suggest_categorical("template", list(self._spaces))
        return name, {key: trial.suggest_int(f"{name}.{key}", 0, 2**31) for key in self._spaces[name].parameters}

    def before_trial(self, study: optuna.Study, trial: FrozenTrial) -> None:
        name, index = self._picks[trial.number] = self._opening.popleft() if self._opening else self._most_promising()
        self._models[name].start(index)

    def after_trial(
        self, study: optuna.Study, trial: FrozenTrial, state: optuna.trial.TrialState, values: Sequence[float] | None
    ) -> None:
        name, index = self._picks[trial.number]
        self._models[name].finish(index, values[0] if values else None)

    def _most_promising(self) -> tuple[str, int]:
        bounds = {name: model.optimistic_log_us(_SIGMAS) + self._jitter[name] for name, model in self._models.items()}
        name = min(bounds, key=lambda name: bounds[name].min())
        return name, int(bounds[name].argmin())

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        name, index = self._picks[trial.number]
        return (
            name if param_name == "template" else self._spaces[name].config(index)[param_name.removeprefix(f"{name}.")]
        )

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return {}  # the whole config is chosen in `before_trial`

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}
