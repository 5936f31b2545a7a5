"""A Gaussian process over one space, which learns how real times differ from the space's estimates."""

import numpy as np

from hiptune.kernels.space import Column, Space

_LENGTH = 4.0  # doublings of a parameter, over which the difference changes
_ODD_DISTANCE = 2.0  # doublings that a size lies from the next power of two, if it is not one
_NOISE = 0.02  # as a share of the variance
_PRIOR_SPREAD = 0.25  # of the logarithm, until there are measurements
_LEAST_SPREAD = 0.06
_PRIOR_WEIGHT = 2  # in measurements
_CAPACITY = 384  # each costs a row as long as the space


class Surrogate:
    def __init__(self, space: Space) -> None:
        self._prior = np.log(space.estimate_us)
        self._features = _features(space)
        self._squares = np.square(self._features).sum(axis=1)
        self._errors: dict[int, float | None] = {}  # log(time / estimate); None for a failure
        self._forget()

    def _forget(self) -> None:
        size = len(self._prior)
        self._points: list[int] = []
        self._covariances = np.empty((min(size, _CAPACITY), size), dtype=np.float32)
        self._factors = np.empty_like(self._covariances)  # the rows of an incremental Cholesky factorisation
        self._variance = np.ones(size, dtype=np.float32)
        self._fitted: tuple[Column | float, float] | None = None

    def start(self, index: int) -> None:
        """Note a config that is being measured. Its neighbours become less interesting at once."""
        if len(self._points) == _CAPACITY:
            # Go on with the fastest, and with those whose measurement is still to come.
            def time(point: int) -> float:
                error = self._errors.get(point, -np.inf)
                return np.inf if error is None else float(self._prior[point] + error)

            kept = sorted(self._points, key=time)[: _CAPACITY * 2 // 3]
            self._forget()
            for point in kept:
                self._add(point)
        self._add(index)

    def finish(self, index: int, time_us: float | None) -> None:
        self._errors[index] = None if time_us is None else float(np.log(time_us) - self._prior[index])
        self._fitted = None

    def _add(self, index: int) -> None:
        count = len(self._points)
        squared = self._squares + self._squares[index] - 2 * (self._features @ self._features[index])
        distance = np.sqrt(3 * np.maximum(squared, 0))
        self._covariances[count] = (1 + distance) * np.exp(-distance)  # Matérn 3/2
        explained = self._factors[:count, index] @ self._factors[:count]
        self._factors[count] = (self._covariances[count] - explained) / np.sqrt(self._variance[index] + _NOISE)
        self._variance = np.maximum(self._variance - np.square(self._factors[count]), 0)
        self._points.append(index)

    def log_us(self, sigmas: float) -> Column:
        """For each config, the logarithm of its expected time plus so many standard deviations."""
        self._fitted = mean, spread = self._fitted or self._fit()
        return np.asarray(self._prior + mean + sigmas * spread * np.sqrt(self._variance))

    def _fit(self) -> tuple[Column | float, float]:
        rows = [row for row, point in enumerate(self._points) if point in self._errors]
        errors = np.array([self._errors[self._points[row]] for row in rows], dtype=float)  # a failure is NaN
        measured = errors[~np.isnan(errors)]
        if not len(measured):
            return 0.1 * len(rows), _PRIOR_SPREAD
        # A config that spills or fails only has to be known as bad: how bad would swamp the rest.
        centre = float(np.median(measured))
        errors = np.fmin(errors, centre + 0.5) - centre
        covariance = self._covariances[np.ix_(rows, [self._points[row] for row in rows])].astype(float)
        solved = np.linalg.solve(covariance + _NOISE * np.eye(len(rows)), errors)
        variance = (_PRIOR_WEIGHT * _PRIOR_SPREAD**2 + errors @ solved) / (_PRIOR_WEIGHT + len(rows))
        weights = np.zeros(len(self._points), dtype=np.float32)
        weights[rows] = solved
        return centre + weights @ self._covariances[: len(weights)], max(_LEAST_SPREAD, float(np.sqrt(variance)))


def _features(space: Space) -> Column:
    """Sizes compare by ratio, and by whether they are powers of two, as warps, vectors and banks are."""
    traits = space.traits.astype(np.int64)
    # Switches, which may be zero, compare by difference.
    sizes = traits.min(axis=0) > 0
    scaled = np.where(
        sizes, np.log2(np.maximum(traits, 1)), np.where(traits.max(axis=0) <= 4, 1.5 * traits, np.log2(traits + 1))
    )
    odd = (traits & (traits - 1) != 0)[:, : len(space.parameters)] & sizes[: len(space.parameters)]
    features = np.column_stack([scaled, _ODD_DISTANCE * odd, 3 * np.log(space.estimate_us)])
    varying = features[:, features.min(axis=0) < features.max(axis=0)]
    return np.asarray((varying - varying.mean(axis=0)) / _LENGTH, dtype=np.float32)
