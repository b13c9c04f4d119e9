"""A plant model whose dynamics change with the operating point, where the log shows that they do.

For one entry of the state, the correction to the fitted model's prediction is

    sum over knots k of w_k(z) * theta_k' phi

where phi holds recent values of the entry's inputs, z is one of them, and the weights w_k
are piecewise linear in z, with knots at its quantiles. It is kept only if it predicts better than
one linear model on the same phi, in blocked cross-validation. Both have more lags than the fitted
model, which limits the bias from sensor noise, feedback and a drifting load.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import interpolate, linalg

from iac_control.model.channels import Channels, find_model_lags, gather_history
from iac_control.model.estimator import hidden_states
from iac_control.model.stretches import thinned
from iac_control.model.tape import Tape

_MAX_ROWS, _MIN_ROWS = 8_000, 100
_MAX_WORK = 3e10  # multiplications in all the Gram matrices
_MAX_TRIALS = 120  # of a scheduling variable, over all entries
_EXTRA_LAGS, _MAX_REGRESSORS, _MAX_CANDIDATES, _MAX_SCHEDULES = 3, 48, 6, 2
_KNOT_QUANTILES = (0.02, 0.25, 0.5, 0.75, 0.98)
_RIDGES = (0.1, 3.0, 100.0)
_EXTRAPOLATION = 0.3  # of the knots' range
_FOLD_COUNT = 10
_MIN_IMPROVEMENT, _MIN_T_STATISTIC = 0.01, 2.0


@dataclass(frozen=True)
class _Schedule:
    channel: int
    lag: int
    knots: np.ndarray

    @property
    def bounds(self) -> tuple[float, float]:
        """The trend continues a little beyond the outer knots, up to these values."""
        margin = _EXTRAPOLATION * (self.knots[-1] - self.knots[0])
        return self.knots[0] - margin, self.knots[-1] + margin

    def compute_weights(self, history: np.ndarray) -> np.ndarray:
        """Return (batch, knots)."""
        return self._spline(history[:, -1 - self.lag, self.channel].clip(*self.bounds))

    @cached_property
    def _spline(self) -> interpolate.BSpline:
        return interpolate.make_interp_spline(self.knots, np.eye(len(self.knots)), k=1)


@dataclass(frozen=True)
class _Correction:
    output: int
    lags: list[tuple[int, np.ndarray]]
    """Each channel with its ascending lags."""
    mean: np.ndarray | float = 0.0
    deviation: np.ndarray | float = 1.0
    schedules: tuple[_Schedule, ...] = ()
    coefficients: np.ndarray | None = None

    def compute_regressors(self, history: np.ndarray) -> np.ndarray:
        """Return each channel's newest value and its differences, which are far less collinear."""
        parts = [np.diff(history[:, -1 - lags, c], prepend=0, axis=1) for c, lags in self.lags]
        return (np.hstack(parts) - self.mean) / self.deviation

    def compute_features(self, history: np.ndarray) -> np.ndarray:
        linear = np.column_stack([self.compute_regressors(history), np.ones(len(history))])
        local = (s.compute_weights(history)[..., None] * linear[:, None] for s in self.schedules)
        return np.hstack([linear, *(part.reshape(len(history), -1) for part in local)])


@dataclass(frozen=True)
class LocalModels:
    corrections: list[_Correction]
    state_count: int

    @property
    def depth(self) -> int:
        """The longest lag of any correction."""
        return max(int(lags[-1]) for item in self.corrections for _, lags in item.lags)

    @property
    def scheduling_channels(self) -> list[int]:
        return list(dict.fromkeys(s.channel for item in self.corrections for s in item.schedules))

    def find_uncovered(self, states: np.ndarray) -> np.ndarray:
        """Return whether each of (..., states) is at an operating point with no local model."""
        is_uncovered = np.zeros(states.shape[:-1], bool)
        for schedule in (s for item in self.corrections for s in item.schedules):
            if schedule.channel < self.state_count:
                values = states[..., schedule.channel]
                is_uncovered |= values != values.clip(*schedule.bounds)
        return is_uncovered

    def compute_correction(self, history: np.ndarray) -> np.ndarray:
        """From (batch, at least depth + 1, channels) to (batch, states), in plant units."""
        result = np.zeros((len(history), self.state_count))
        for item in self.corrections:
            result[:, item.output] = item.compute_features(history) @ item.coefficients
        return result


def fit_local_models(tape: Tape) -> LocalModels | None:
    """Return the corrections of all entries whose dynamics vary, or None if there are none."""
    plant, log = tape.design.plant, tape.log
    hidden, actions = hidden_states(plant), Channels(plant).actions
    outputs, model_lags = np.flatnonzero(tape.is_inexact & ~hidden), find_model_lags(tape.design)
    rows = tape.rows[~log.filled[tape.rows] & ~log.filled[tape.rows + 1]]
    candidate_count = int(np.clip(_MAX_TRIALS // max(len(outputs), 1), 1, _MAX_CANDIDATES))
    corrections = []
    for output in outputs.tolist():
        used = {output: {0}} | model_lags[output]
        used = {c: lags for c, lags in used.items() if c not in np.flatnonzero(hidden)}
        order = sorted(used, key=lambda channel: (channel != output, channel not in actions))
        extra_count = _EXTRA_LAGS if sum(map(len, used.values())) < _MAX_REGRESSORS / 2 else 0
        lags = [
            (c, np.arange(max(min(used[c]) - bool(extra_count), 0), max(used[c]) + extra_count + 1))
            for c in order
        ]
        sizes = np.cumsum([len(own) for _, own in lags])
        lags = lags[: max(2, int(np.searchsorted(sizes, _MAX_REGRESSORS, "right")))]
        size = sum(len(own) for _, own in lags) * (len(_KNOT_QUANTILES) + 1)
        max_rows = _MAX_WORK / (len(outputs) * candidate_count * size**2)
        sample = thinned(rows, int(np.clip(max_rows, _MIN_ROWS * 10, _MAX_ROWS)))
        if len(sample) >= _MIN_ROWS:
            depth = max(int(own[-1]) for _, own in lags)
            history = gather_history(log, sample, depth, tape.first)
            candidates = [(c, min(used[c])) for c in order[: min(len(lags), candidate_count)]]
            target = tape.compute_residuals(sample)[:, output]
            if found := _fit_correction(_Correction(output, lags), history, target, candidates):
                corrections.append(found)
    return LocalModels(corrections, len(hidden)) if corrections else None


def _fit_correction(
    linear: _Correction, history: np.ndarray, target: np.ndarray, candidates: list[tuple[int, int]]
) -> _Correction | None:
    """Add the scheduling variables among `candidates` one at a time, while each clearly helps."""
    regressors = linear.compute_regressors(history)
    mean, deviation = regressors.mean(axis=0), regressors.std(axis=0)
    deviation = np.where(deviation > 1e-12 * np.abs(mean), deviation, np.inf)
    best, errors = _cross_validate(replace(linear, mean=mean, deviation=deviation), history, target)
    schedules = [
        _Schedule(channel, lag, knots)
        for channel, lag in candidates
        if len(knots := np.unique(np.quantile(history[:, -1 - lag, channel], _KNOT_QUANTILES))) > 1
    ]
    for _ in range(_MAX_SCHEDULES if len(mean) <= _MAX_REGRESSORS else 1):
        trials = [
            _cross_validate(replace(best, schedules=(*best.schedules, schedule)), history, target)
            for schedule in schedules
            if not any(schedule is used for used in best.schedules)
        ]
        trial, new_errors = min(trials, key=lambda pair: pair[1].sum(), default=(best, errors))
        gains = np.log(errors / new_errors)
        threshold = max(_MIN_IMPROVEMENT, _MIN_T_STATISTIC * gains.std(ddof=1) / _FOLD_COUNT**0.5)
        if not gains.mean() > threshold:
            break
        best, errors = trial, new_errors
    return best if best.schedules else None


def _cross_validate(
    correction: _Correction, history: np.ndarray, target: np.ndarray
) -> tuple[_Correction, np.ndarray]:
    """Return `correction` fitted with the best ridge, and its squared error on each fold."""
    features = correction.compute_features(history)
    folds = list(
        zip(np.array_split(features, _FOLD_COUNT), np.array_split(target, _FOLD_COUNT), strict=True)
    )
    grams, moments = [x.T @ x for x, _ in folds], [x.T @ y for x, y in folds]
    gram, moment = np.sum(grams, axis=0), np.sum(moments, axis=0)
    is_local = np.arange(len(gram)) > np.size(correction.mean)

    def solve_ridge(matrix: np.ndarray, vector: np.ndarray, ridge: float) -> np.ndarray:
        penalty = np.diag(np.where(is_local, ridge, _RIDGES[0]))
        return linalg.cho_solve(linalg.cho_factor(matrix + penalty), vector)

    errors = {
        ridge: np.array(
            [
                np.sum((x @ solve_ridge(gram - own_gram, moment - own_moment, ridge) - y) ** 2)
                for (x, y), own_gram, own_moment in zip(folds, grams, moments, strict=True)
            ]
        )
        for ridge in _RIDGES
    }
    ridge = min(errors, key=lambda ridge: errors[ridge].sum())
    return replace(correction, coefficients=solve_ridge(gram, moment, ridge)), errors[
        ridge
    ] + 1e-300
