"""Choosing the form, the orders and the dead times of one output's model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from iac_control.model.estimation import NOISE_FLOOR, Estimate, Estimation
from iac_control.model.polynomials import Errors, Path, Polynomials, one
from iac_control.model.regression import Regression
from iac_control.model.stretches import Stretches, horizons

FITTING_SHARE = 0.75  # the rest validates
ROWS_PER_COEFFICIENT = 5
_ORDERS = (1, 2, 3, 4, 6, 8)
_MOST_COEFFICIENTS = 64
_MOST_POLES = 6
_BLOCKS, _FINALISTS = 8, 3
_CHANCE = 10.0  # in either criterion: what the luckiest of many trials may gain
_TIED = 20.0  # in Akaike's criterion: generous, as no form is the true one
_LEAST_SETTLING = 1e-7  # of the common denominator at rest; below it, solvers lose the gain
_SHORTEST_STRETCH = 25  # for a model whose start has to be fitted in each
_WORTHWHILE = 0.05  # the share of the squared error that a doubtful refinement must save


@dataclass(frozen=True)
class Question:
    """The channels of one output's model."""

    output: int
    inputs: list[int]
    actions: list[int]
    siblings: list[int]
    """The other entries of a vector state. They are used only if they clearly help."""
    signs: dict[int, float]
    longest: dict[int, int]
    """The longest dead time to consider for each input."""


class Search:
    def __init__(
        self, question: Question, data: Stretches, regression: Regression, horizon: int, work: float
    ) -> None:
        """`regression` is on the fitting share of `data`. Refining stops after so much `work`."""
        self._question, self._data, self._regression = question, data, regression
        early = data.early(FITTING_SHARE)
        self._late, self._work = data.real & ~early.real, work
        self._early = Estimation(early.trimmed(), question.signs)
        self._whole = Estimation(data, question.signs)
        self._horizons = horizons(horizon, data.real.shape[1])
        self._has_room = data.count >= _SHORTEST_STRETCH * len(data.real)

    def best(self, final: Estimation) -> list[Polynomials]:
        """The best model, fitted again by `final`, then any of other forms that do as well."""
        asked, regression = self._question, self._regression
        channels = [asked.output, *asked.inputs, *asked.siblings]
        locks = [regression.locked(a, [c for c in channels if c != a]) for a in asked.actions]
        if order := max(locks, default=0):
            # Any choice of lags would hide that the log cannot tell plant from controller.
            plain = regression.arx(asked.output, dict.fromkeys(channels[1:], 0), order)
            return [final.fit(plain).model]
        finalists = self._finalists(list(self._candidates()))
        refits = [self._whole.fit(self._refined(self._whole, m, 0.15)) for m in finalists]
        ranked = sorted(range(len(refits)), key=lambda place: _rank(refits[place]))
        chosen = finalists[ranked[0]]
        if asked.siblings and not asked.signs:
            # Siblings are known only one step ahead, so only that error compares fairly.
            coupled = min(self._arx_models(asked.siblings), key=self._next_step_score)
            if self._next_step_score(coupled) < self._next_step_score(chosen) - _WORTHWHILE:
                return [final.fit(self._refined(self._whole, coupled, 0.2)).model]
        limit = refits[ranked[0]].surprise + _TIED
        tied = [refits[place] for place in ranked if refits[place].surprise <= limit]
        models = [final.fit(refit.model).model for refit in tied]
        if self._gains_from_looking_ahead(chosen):
            models.insert(0, self._whole.fit_ahead(models[0], self._horizons))
        return models

    def _finalists(self, models: list[Polynomials]) -> list[Polynomials]:
        """The best on the validation data, and those that it cannot tell from the best."""
        scores = np.array([self._scores(model, self._horizons) for model in models])
        order = np.argsort(scores.mean(axis=1))
        behind = scores - scores[order[0]]
        close = behind.mean(axis=1) <= 2.5 * behind.std(axis=1) / np.sqrt(scores.shape[1]) + 0.01
        return [models[place] for place in order if close[place]][:_FINALISTS]

    def _candidates(self) -> Iterator[Polynomials]:
        asked = self._question
        plain = list(self._arx_models([]))
        yield from plain
        if not self._has_room:
            return
        if 0 < len(asked.inputs) <= _MOST_POLES:
            paths = self._regression.first_order_paths(asked.output, asked.longest)
            drift = np.array([1, -0.6]), np.array([1, -0.9])
            start = Polynomials(asked.output, paths, c=drift[0], d=drift[1])
            if self._allows(start):
                separate = self._refined(self._early, start, 0.5)
                if self._allows(separate):
                    yield separate
        for model in plain[:3]:
            noisy = replace(model, c=np.eye(len(model.a))[0])
            if self._allows(noisy) and self._early.work < self._work:
                yield self._refined(self._early, noisy, 0.15)

    def _arx_models(self, siblings: list[int]) -> Iterator[Polynomials]:
        asked, regression = self._question, self._regression
        for order in _ORDERS:
            size = order * (1 + len(asked.inputs) + len(siblings)) + 1
            if order == 1 or (order <= regression.reach and self._affords(size)):
                delays = regression.delays(asked.output, asked.longest, siblings, order)
                yield self._early.fit(regression.arx(asked.output, delays, order), 1).model

    def _affords(self, size: int) -> bool:
        return size <= min(self._early.data.count / ROWS_PER_COEFFICIENT, _MOST_COEFFICIENTS)

    def _allows(self, model: Polynomials) -> bool:
        paths = model.paths
        return (
            self._affords(len(model.vector))
            and all(0 <= p.delay <= self._regression.reach - len(p.b) for p in paths)
            and all(p.delay <= self._question.longest.get(p.channel, 0) for p in paths)
            and sum(len(p.f) - 1 for p in paths) <= _MOST_POLES
            and np.prod([p.f.sum() for p in paths]) >= _LEAST_SETTLING
        )

    def _refined(self, estimation: Estimation, model: Polynomials, share: float) -> Polynomials:
        """Take each small change that the information criterion favours, within a share of work."""
        limit, best = estimation.work + share * self._work, estimation.fit(model)
        parts, unchanged, turn = len(model.paths) + 1, 0, 0
        while unchanged < parts and estimation.work < limit:
            better = self._better(estimation, best, turn % parts)
            best, unchanged, turn = (better, 0, turn) if better else (best, unchanged + 1, turn + 1)
        return best.model

    def _better(self, estimation: Estimation, best: Estimate, part: int) -> Estimate | None:
        model = best.model
        if part < len(model.paths):
            changed = [model.with_path(part, path) for path in _changes(model.paths[part])]
        else:
            changed = list(_noise_changes(model)) if self._has_room else []
        trials = [estimation.fit(trial, 2) for trial in changed if self._allows(trial)]

        def price(trial: Estimate) -> float:
            grown = part < len(model.paths) and len(trial.model.vector) > len(model.vector)
            return trial.description + _CHANCE * grown

        found = min(trials, key=price, default=best)
        if not price(found) < best.description - 0.5:
            return None
        found = estimation.fit(found.model)
        return found if self._allows(found.model) else None

    def _gains_from_looking_ahead(self, model: Polynomials) -> bool:
        """Under feedback, later inputs betray later noise, and a multi-step fit learns that."""
        asked = self._question
        if len(self._horizons) == 1 or not self._has_room or self._early.work > self._work:
            return False
        for source in asked.inputs:
            others = [channel for channel in asked.inputs if channel != source]
            if self._regression.reacts(source, asked.output, others):
                return False
        ahead = self._early.fit_ahead(model, self._horizons)
        return self._score(ahead) < self._score(model) - _WORTHWHILE

    def _scores(self, model: Polynomials, horizons: np.ndarray) -> np.ndarray:
        """For each block of the validation data: the log squared error, and a price on size."""
        squares = Errors(model, self._data).ahead(horizons)[:, self._late] ** 2
        blocks = np.array_split(squares, min(_BLOCKS, squares.shape[1]), axis=1)
        means = np.array([block.mean(axis=1) for block in blocks]) + NOISE_FLOOR**2
        overall = means.mean(axis=0)
        scores = np.mean(np.log(overall) + means / overall - 1, axis=1)
        return np.nan_to_num(scores, nan=1e3) + 2 * len(model.vector) / squares.shape[1]

    def _score(self, model: Polynomials) -> float:
        return float(self._scores(model, self._horizons).mean())

    def _next_step_score(self, model: Polynomials) -> float:
        return float(self._scores(model, self._horizons[:1]).mean())


def _rank(estimate: Estimate) -> float:
    """Shared lags blur each input's dead time, so they must clearly beat separate ones."""
    separate = any(len(path.f) > 1 for path in estimate.model.paths)
    return estimate.surprise - _CHANCE * separate


def _changes(path: Path) -> Iterator[Path]:
    """The path with another dead time, or with a coefficient more or less."""
    for shift in (-1, 1, -3, 3):
        yield replace(path, delay=path.delay + shift)
    if len(path.b) > 1:
        yield replace(path, delay=path.delay + 1, b=np.r_[path.b[:2].sum(), path.b[2:]])
        yield replace(path, b=np.r_[path.b[:-2], path.b[-2:].sum()])
    if len(path.b) < len(path.f):
        yield replace(path, b=np.r_[path.b, 0])
    if len(path.f) == 2:
        # A second lag passes for dead time in a first-order model.
        for lag in (1, 3):
            pole = lag / (lag + 1)
            slower = np.convolve(path.f, [1, -pole])
            yield Path(path.channel, max(path.delay - lag, 0), path.b * (1 - pole), slower)


def _noise_changes(model: Polynomials) -> Iterator[Polynomials]:
    """The model with a richer or a plainer description of its noise."""
    if len(model.a) == 1 and len(model.d) == 2:
        yield replace(model, c=one(), d=one())
    if (
        (len(model.a) == 1 or len(model.c) > 1)
        and len(model.c) <= len(model.a) + 1
        and len(model.d) < 3
    ):
        c, d = np.convolve(model.c, [1, -0.8]), np.convolve(model.d, [1, -0.85])
        yield replace(model, c=c, d=d)
