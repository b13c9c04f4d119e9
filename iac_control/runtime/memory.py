"""What the controller carries from one step to the next: lags, bias, and signals seen."""

import math

import numpy as np

from iac_control.model.clock import local_clock, ticks
from iac_control.model.estimator import Estimator
from iac_control.model.forecast import Forecaster, Past
from iac_control.plant.backend import NUMPY
from iac_control.plant.design import Design
from iac_control.plant.layout import Situation
from iac_control.plant.spec import Plant, spans, stacked, width
from iac_control.runtime.readings import Readings

_JUMP = 3.0  # working ranges in one sample: a spike, or the end of one, and no guide to lags
_IMPLAUSIBLE = 20.0  # working ranges from the mean: not to be averaged into later forecasts
_REPEATED = 7_200.0  # seconds: the most by which the end of summer time sets a clock back


class Memory:
    def __init__(self, design: Design) -> None:
        self._design, self._plant, self._lags = design, design.plant, design.layout.lags
        plant = design.plant
        self._estimator, self._forecaster = (
            Estimator(design),
            Forecaster(plant, design.fit.profiles),
        )
        self._steps = np.arange(-self._lags, plant.mpc.horizon + 1)
        self._columns = spans(plant.signals)
        self._state_scale = design.scales(plant.states)
        self._signal_scale = design.scales(plant.signals)
        self._signal_mean, margin = design.means(plant.signals), design.scales(plant.actions)
        self._readable = (
            stacked(plant.actions, "min") - margin,
            stacked(plant.actions, "max") + margin,
        )
        self._recalls_states = self._estimator.filters or any(map(design.depth.get, plant.states))
        self._longest_gap = plant.mpc.horizon if self._estimator.filters else 0
        self.reset()

    def reset(self) -> None:
        self._last: Situation | None = None
        self._time: float | None = None
        self._moves: np.ndarray | None = None
        self._seen = _Seen(self._forecaster.memory, self._plant)
        self.move = self._design.means(self._plant.moves)
        """The moves taken as applied since the last step. Set it after each step."""

    def observe(self, readings: Readings) -> Situation:
        """Take in one sample. Unusable entries stay NaN only while nothing can predict them."""
        self._note_applied(readings.applied)
        self._bridge(readings.time)
        assert self._moves is not None
        clock = np.zeros((1, len(self._steps)))
        if self._design.uses_clock:
            clock = local_clock(self._plant, np.array([readings.time]), self._steps)
        states, bias = self._believe(readings)
        situation = Situation(states, self._moves, self._signals(readings, clock), clock, bias)
        self._last = situation if math.isfinite(states.sum() + situation.signals.sum()) else None
        return situation

    def _note_applied(self, read_back: np.ndarray) -> None:
        self.move = move = self.move.copy()
        if not all(map(math.isnan, read_back.tolist())):
            read = ~np.isnan(read_back)
            move[: len(read)][read] = np.clip(read_back, *self._readable)[read]
        if self._moves is None:
            self._moves = np.tile(move, (1, self._lags, 1))
        else:
            self._moves = NUMPY.concat([self._moves[:, 1:], move[None, None]])

    def _bridge(self, time: float | None) -> None:
        """Through missed samples the move is taken to have been held.

        An estimator predicts across a short gap, so as to keep its bias. Other lags start afresh.
        """
        if time is not None and self._time is not None and self._moves is not None:
            missed = round((time - self._time) / self._plant.sample_time) - 1
            if 0 < missed <= self._longest_gap and self._last is not None:
                self._coast(self._last, missed)
            elif missed > 0:
                held = np.tile(self.move, (1, min(missed, self._lags), 1))
                self._moves = NUMPY.concat([self._moves, held])[:, -self._lags :]
                self._last = None
        self._time = time

    def _coast(self, last: Situation, missed: int) -> None:
        for _ in range(missed):
            acted = last.after(NUMPY, self.move[None])
            predicted = self._estimator.predict(acted)
            last = Situation(
                NUMPY.concat([last.states[:, 1:], predicted[:, None]]),
                acted.moves[:, 1:],
                NUMPY.concat([last.signals[:, 1:], last.signals[:, -1:]]),
                last.clock + self._plant.sample_time * self._design.uses_clock,
                last.bias,
            )
        self._last, self._moves = last, last.after(NUMPY, self.move[None]).moves[:, 1:]

    def _believe(self, readings: Readings) -> tuple[np.ndarray, np.ndarray]:
        measured = readings.states[None]
        if self._last is not None and self._recalls_states:
            forecast = self._last.signals[:, self._lags + 1]
            came = np.where(np.isnan(readings.signals), forecast, readings.signals)
            acted = self._last.facing(NUMPY, came).after(NUMPY, self.move[None])
            predicted = self._estimator.predict(acted)
            measured = np.where(np.isnan(measured), predicted, measured)
            if np.all(np.abs(measured - predicted) <= _JUMP * self._state_scale):
                return self._estimator.correct(acted, predicted, measured)
        measured = self._estimator.completed(measured)
        return measured[:, None].repeat(self._lags + 1, axis=1), np.zeros(measured.shape)

    def _signals(self, readings: Readings, clock: np.ndarray) -> np.ndarray:
        now, lags = readings.signals, self._lags
        if not len(now):
            return np.empty((1, len(self._steps), 0))
        recent = np.tile(now, (1, lags + 1, 1))
        if self._last is not None:
            before = self._last.signals
            now = np.where(np.isnan(now), before[0, lags + 1], now)
            steady = np.abs(now - before[0, lags]) <= _JUMP * self._signal_scale
            recent[:, :lags], recent[:, lags] = np.where(steady, before[:, 1 : lags + 1], now), now
        ahead = self._forecaster(self._seen.past(), clock[:, lags:], now[None])
        for name, forecast in readings.forecasts.items():
            if np.isfinite(forecast).all():
                ahead[0, :, self._columns[name]] = forecast
        plausible = (
            np.abs(readings.signals - self._signal_mean) <= _IMPLAUSIBLE * self._signal_scale
        )
        if self._forecaster.memory and plausible.all():
            self._seen.add(int(ticks(self._plant, clock)[0, lags]), now)
        return NUMPY.concat([recent, ahead])


class _Seen:
    """The latest samples of the signals, in a buffer that is compacted only now and then."""

    def __init__(self, length: int, plant: Plant) -> None:
        self._length, self._count = length, 0
        self._ticks = np.empty(2 * length, dtype=np.int64)
        self._values = np.empty((2 * length, width(plant.signals)))
        self._repeated = _REPEATED / plant.sample_time

    def past(self) -> Past:
        return Past(self._ticks[: self._count], self._values[: self._count])

    def add(self, tick: int, values: np.ndarray) -> None:
        if self._count and 0 <= self._ticks[self._count - 1] - tick <= self._repeated:
            return  # the hour that repeats in autumn counts once, as in replay
        # If the clock has gone further back, what lay ahead of it is dropped.
        self._count = int(np.searchsorted(self._ticks[: self._count], tick))
        if self._count == len(self._ticks):
            for buffer in (self._ticks, self._values):
                buffer[: self._length] = buffer[self._length :]
            self._count = self._length
        self._ticks[self._count], self._values[self._count] = tick, values
        self._count += 1
