"""Forecasts of signals from their own past. Replay and the plant loop run this same code."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from iac_control.logs.log import Log
from iac_control.model.clock import local_clock, ticks
from iac_control.plant.fields import DAY, WEEK
from iac_control.plant.fit import Profile
from iac_control.plant.spec import Plant, spans, stacked
from iac_control.plant.variables import Signal

_FITTED_ROWS = 1_000
_WEEKS = 4
_RIDGE = 0.005
_PERSISTENCES = 1 - np.array([1.0, *np.geomspace(0.7, 1e-4, 30), 0.0])


@dataclass(frozen=True)
class Past:
    """Signals seen so far, by rising local tick."""

    ticks: np.ndarray
    values: np.ndarray


def periods_averaged(signal: Signal) -> int:
    return signal.history or (14 if signal.period == DAY else _WEEKS)


def _kind(signal: Signal) -> tuple[str, int]:
    return signal.forecast, periods_averaged(signal)


class Forecaster:
    def __init__(self, plant: Plant, profiles: dict[str, Profile]) -> None:
        self._plant = plant
        self._limits = stacked(plant.signals, "min"), stacked(plant.signals, "max")
        self._methods: list[tuple[slice, _Method]] = []
        places = spans(plant.signals)
        # Neighbours that are forecast alike share one search of the past.
        for (_, history), group in groupby(plant.signals, lambda n: _kind(plant.signals[n])):
            if (names := list(group))[0] in profiles:
                columns = slice(places[names[0]].start, places[names[-1]].stop)
                self._methods.append((columns, _Method.of(history, [profiles[n] for n in names])))
        self.memory = max((method.memory for _, method in self._methods), default=0)
        """How many samples back any forecast looks."""

    def __call__(self, past: Past, clock: np.ndarray, now: np.ndarray) -> np.ndarray:
        """Steps 1 to N, given the `clock` of steps 0 to N. Nothing later than now is read."""
        ahead = np.repeat(now[:, None], clock.shape[1] - 1, axis=1)
        for columns, method in self._methods:
            seen = Past(past.ticks, past.values[:, columns])
            ahead[:, :, columns] = method(seen, ticks(self._plant, clock), now[:, columns])
        return np.clip(ahead, *self._limits) if self._methods else ahead


@dataclass(frozen=True)
class _Method:
    """The forecast of some signals, side by side."""

    periods: int
    usual: np.ndarray
    persistence: np.ndarray
    blend: np.ndarray | None

    @staticmethod
    def of(periods: int, profiles: list[Profile]) -> _Method:
        blends = [profile.blend for profile in profiles if profile.blend]
        return _Method(
            periods,
            np.hstack([profile.usual for profile in profiles]),
            np.hstack([profile.persistence for profile in profiles]),
            np.hstack(blends) if blends else None,
        )

    @property
    def memory(self) -> int:
        return len(self.usual) * max(self.periods, 0 if self.blend is None else 7 * _WEEKS)

    def __call__(self, past: Past, ticks: np.ndarray, now: np.ndarray) -> np.ndarray:
        profile = _profile(past, ticks, self.usual, self.periods)
        ahead = _corrected(profile, now, self.persistence)
        if self.blend is None:
            return ahead
        weights = self.blend[np.minimum(np.arange(ahead.shape[1]), len(self.blend) - 1)]
        return ahead + np.sum(_clues(past, ticks, self.usual, profile, now) * weights, axis=-1)


def _profile(past: Past, ticks: np.ndarray, usual: np.ndarray, periods: int) -> np.ndarray:
    """For each tick, the mean at that time of the last `periods` before the first tick."""
    slots = len(usual)
    stand_in = usual[ticks % slots]
    if not len(past.ticks):
        return stand_in
    latest = ticks - ((ticks - ticks[:, :1]) // slots + 1) * slots
    wanted = latest[..., None] - slots * np.arange(periods)
    places = np.minimum(np.searchsorted(past.ticks, wanted), len(past.ticks) - 1)
    found = (past.ticks[places] == wanted)[..., None]
    return np.where(found, past.values[places], stand_in[:, :, None]).mean(axis=2)


def _corrected(profile: np.ndarray, now: np.ndarray, persistence: np.ndarray) -> np.ndarray:
    fading = persistence ** np.arange(1, profile.shape[1])[:, None]
    return profile[:, 1:] + (now - profile[:, 0])[:, None] * fading


def _clues(
    past: Past, ticks: np.ndarray, usual: np.ndarray, daily: np.ndarray, now: np.ndarray
) -> np.ndarray:
    """What a blend adds to the daily profile: how the last day and the same weekday differ from
    it, then and now, and how the present value does. The axes are row, step, entry and clue."""
    last_day = _profile(past, ticks, usual, 1) - daily
    weekday = _profile(past, ticks, np.tile(usual, (7, 1)), _WEEKS) - daily
    present = last_day[:, :1], weekday[:, :1], now[:, None] - daily[:, :1]
    return np.stack(np.broadcast_arrays(last_day[:, 1:], weekday[:, 1:], *present), axis=-1)


def _blend(clues: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """For each step and entry, the clues' weights by ridge regression."""
    gram = np.einsum("rsea,rseb->seab", clues, clues)
    ridge = _RIDGE * np.einsum("seaa->se", gram)[..., None, None] + 1e-300
    pull = np.einsum("rsea,rse->sea", clues, errors)[..., None]
    return np.linalg.solve(gram + ridge * np.eye(clues.shape[-1]), pull)[..., 0]


def clock_shifts(log: Log) -> np.ndarray:
    """Whole weeks to add to each row's clock, so that episodes that restart it never overlap."""
    apart = (np.ptp(log.time) // WEEK + 400) * WEEK
    return np.cumsum(np.diff(log.time, prepend=-np.inf) <= 0) * apart


def logged_past(plant: Plant, log: Log) -> Past:
    logged = ticks(plant, local_clock(plant, log.time, np.zeros(1))[:, 0] + clock_shifts(log))
    rising, rows = np.unique(logged, return_index=True)  # an autumn hour counts once
    return Past(rising, log.signals[rows])


def fit_profiles(plant: Plant, log: Log) -> dict[str, Profile]:
    """Each profile's mean period, how long its errors last, and a blend's weights."""
    periodic = {name: signal.period for name, signal in plant.signals.items() if signal.period}
    if not periodic:
        return {}
    past, steps = logged_past(plant, log), np.arange(min(plant.mpc.horizon, 100) + 1)
    rows = np.unique(np.linspace(0, len(past.ticks) - 1, _FITTED_ROWS).astype(int))
    planned = past.ticks[rows, None] + steps
    later = np.minimum(rows[:, None] + steps[1:], len(past.ticks) - 1)
    known = (past.ticks[later] == planned[:, 1:])[..., None]
    profiles = {}
    for name, period in periodic.items():
        seen = Past(past.ticks, past.values[:, spans(plant.signals)[name]])
        usual = _usual(seen, round(period / plant.sample_time))
        profile = _profile(seen, planned, usual, periods_averaged(plant.signals[name]))
        misses = [
            np.sum(
                known * (_corrected(profile, seen.values[rows], share) - seen.values[later]) ** 2,
                axis=(0, 1),
            )
            for share in _PERSISTENCES
        ]
        best = _PERSISTENCES[np.argmin(misses, axis=0)]
        blend = None
        if plant.signals[name].forecast == "blend":
            clues = _clues(seen, planned, usual, profile, seen.values[rows]) * known[..., None]
            errors = seen.values[later] - _corrected(profile, seen.values[rows], best)
            blend = _blend(clues, errors).tolist()
        profiles[name] = Profile(usual=usual.tolist(), persistence=best.tolist(), blend=blend)
    return profiles


def _usual(past: Past, slots: int) -> np.ndarray:
    places = past.ticks % slots
    counts = np.bincount(places, minlength=slots)
    filled = np.flatnonzero(counts)
    means = [np.bincount(places, column)[filled] / counts[filled] for column in past.values.T]
    return np.column_stack([np.interp(np.arange(slots), filled, m, period=slots) for m in means])
