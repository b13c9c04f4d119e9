"""Fitting the coefficients of a polynomial model whose orders and dead times are given."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from iac_control.model.bootstrap import shifts
from iac_control.model.polynomials import Errors, Polynomials, radius
from iac_control.model.stretches import Stretches

NOISE_FLOOR = 1e-5  # of the output's spread: below it, a misfit is the log's rounding
_SETTLED = 0.05  # a step that gains less, in units of the noise's variance, ends the fit
_DAMPINGS = (0.0, 1e-6, 1e-4, 1e-2, 1.0)
_SIGN_WEIGHT = 1e4


@dataclass(frozen=True)
class Estimate:
    model: Polynomials
    variance: float
    """Of the one-step errors."""
    count: int

    @property
    def description(self) -> float:
        """The Bayesian information criterion: the misfit, and a price on each coefficient."""
        return self.count * np.log(self.variance) + len(self.model.vector) * np.log(self.count)

    @property
    def surprise(self) -> float:
        """Akaike's criterion, which asks less of a coefficient and so leaves less bias."""
        return self.count * np.log(self.variance) + 2 * len(self.model.vector)


class Estimation:
    """Least prediction errors, with a unit normal prior on each standardised coefficient."""

    def __init__(self, data: Stretches, signs: dict[int, float]) -> None:
        """`signs` holds the known sign of the gain from some channels."""
        self.data, self._signs = data, signs
        self.work = 0
        """A measure of the arithmetic done so far."""

    def fit(self, model: Polynomials, steps: int = 25) -> Estimate:
        """Levenberg-Marquardt, among the models whose predictor is stable."""
        errors, sums = Errors(model, self.data), self._signed_sums(model)
        for _ in range(steps):
            variance, vector, slopes = _variance(errors), errors.model.vector, errors.slopes()
            self.work += (len(vector) + 10) * (slopes.shape[1] + 2_000)
            curvature = slopes @ slopes.T + variance * np.eye(len(vector))
            gradient = slopes @ errors.values.ravel() + variance * vector
            before = errors.squares + variance * vector @ vector
            gain = 0.0
            for damping in _DAMPINGS:
                damped = curvature + damping * np.diag(curvature.diagonal())
                moved = self._obeying(model.with_vector(_step(vector, damped, gradient, sums)))
                if moved.predicts:
                    trial = Errors(moved, self.data)
                    gain = before - trial.squares - variance * moved.vector @ moved.vector
                    if gain > -_SETTLED * variance or np.any(sums @ vector < -1e-12):
                        errors = trial
                        break
            if not abs(gain) > _SETTLED * variance or errors.model.vector is vector:
                break
        return Estimate(self._obeying(errors.model), _variance(errors), self.data.count)

    def fit_ahead(self, model: Polynomials, horizons: np.ndarray) -> Polynomials:
        """Least errors over all `horizons`. Only sound where the inputs ignore the output."""
        sizes = np.sqrt(np.mean(Errors(model, self.data).ahead(horizons) ** 2, axis=(1, 2)))
        sizes = np.maximum(sizes, NOISE_FLOOR)[:, None] * np.sqrt(len(horizons))

        def misfit(vector: np.ndarray) -> np.ndarray:
            trial = self._obeying(model.with_vector(vector))
            if not trial.predicts or radius(trial.a) > max(radius(model.a), 1):
                return np.full(len(horizons) * self.data.count + len(vector), 1e3)
            errors = Errors(trial, self.data).ahead(horizons)[:, self.data.real]
            return np.r_[(errors / sizes).ravel(), vector]

        found = optimize.least_squares(misfit, model.vector, x_scale="jac", ftol=1e-3, max_nfev=8)
        return self._obeying(model.with_vector(found.x))

    def rivals(self, model: Polynomials, count: int, rng: np.random.Generator) -> list[Polynomials]:
        """Models that the log might as well have given."""
        if not count:
            return []
        errors, real = Errors(model, self.data), self.data.real.ravel()
        noise = np.sqrt(_variance(errors))
        values, slopes = errors.values.reshape(-1, 1)[real], errors.slopes().T[real, None]
        return [
            self._obeying(model.with_vector(model.vector + shift))
            for shift in shifts(values / noise, slopes / noise, count, rng)
        ]

    def _signed_sums(self, model: Polynomials) -> np.ndarray:
        """For each known sign, the row whose product with the vector must not be negative."""
        rows, start = [], 0
        for path in model.paths:
            if sign := self._signs.get(path.channel):
                rows.append(np.zeros(len(model.vector)))
                rows[-1][start : start + len(path.b)] = sign
            start += len(path.b) + len(path.f) - 1
        return np.reshape(rows, (-1, len(model.vector)))

    def _obeying(self, model: Polynomials) -> Polynomials:
        for place, path in enumerate(model.paths):
            if self._signs.get(path.channel, 0) * path.b.sum() < 0:
                model = model.with_path(place, replace(path, b=path.b - path.b.mean()))
        return model


def _variance(errors: Errors) -> float:
    return max(errors.squares / errors.freedom, NOISE_FLOOR**2)


def _step(
    vector: np.ndarray, curvature: np.ndarray, gradient: np.ndarray, sums: np.ndarray
) -> np.ndarray:
    """The Newton step, with each of the `sums` that would turn negative held at zero."""
    held = np.zeros(len(sums), dtype=bool)
    while True:
        stiff = sums[held].T @ sums[held] * (_SIGN_WEIGHT * curvature.diagonal().mean())
        try:
            moved = vector - np.linalg.solve(curvature + stiff, gradient + stiff @ vector)
        except np.linalg.LinAlgError:
            return vector
        wrong = (sums @ moved < 0) & ~held
        if not wrong.any():
            return moved
        held |= wrong
