"""A log as the controller would have seen it, row by row."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from iac_control.logs.log import Log
from iac_control.model.clock import local_clock
from iac_control.model.estimator import Estimator, plant_model
from iac_control.model.forecast import Forecaster, Past, clock_shifts, logged_past
from iac_control.model.stretches import thinned
from iac_control.plant.backend import NUMPY
from iac_control.plant.design import Design
from iac_control.plant.layout import Situation
from iac_control.plant.program import Program
from iac_control.plant.spec import spans

_PAGE = 128  # rows whose beliefs are worked out and kept together
_SMALL_LOG = 20_000  # rows: up to here, all pages take hardly longer than one
_ROUNDING = 1e-5  # of a state's range: residuals this small are the log's rounding
_SAMPLE_ROWS = 2_000
_MOST_KEPT = 20_000_000  # numbers


class Tape:
    def __init__(self, design: Design, log: Log) -> None:
        self.design, self.log, plant = design, log, design.plant
        self.first, self.last = log.bounds()
        depth = max((design.depth.get(name, 0) for name in plant.variables), default=0)
        self.rows = np.flatnonzero(log.linked & (np.arange(len(log)) - self.first >= depth))
        """The transitions that have their whole history in the log."""
        self._lags = np.arange(-design.layout.lags, 1)
        self._steps = np.arange(-design.layout.lags, plant.mpc.horizon + 1)
        self._shifts = clock_shifts(log)
        self._forecaster = Forecaster(plant, design.fit.profiles)
        self._estimator = Estimator(design)
        self.has_innovations = self._estimator.filters and self._estimator.uses_plant_model
        """Whether the estimator filters, and its errors are those of the plant model."""
        self.rounding_errors = _ROUNDING * design.scales(plant.states)
        self._pages: dict[int, np.ndarray] = {}
        self.states = self._estimator.completed(log.states)
        """The logged states, with the controller's estimates of those that are not measured."""
        if self._estimator.filters and self._estimator.hidden.any():
            self._estimate_hidden()

    def moves(self, rows: np.ndarray) -> np.ndarray:
        """The logged actions, with the typical value for each auxiliary variable."""
        auxiliary = self.design.means(self.design.plant.auxiliary)
        filler = np.broadcast_to(auxiliary, (*rows.shape, len(auxiliary)))
        return np.concatenate([self.log.actions[rows], filler], axis=-1)

    def history(self, rows: np.ndarray) -> Situation:
        """What had been measured and applied up to each row. It holds no forecast and no bias."""
        past = rows[:, None] + self._lags
        within = np.maximum(past, self.first[rows, None])
        moves = self.moves(within[:, :-1])
        moves[(past != within)[:, :-1]] = self.design.means(self.design.plant.moves)
        states = self.states[within]
        clock = self._clock(rows, self._lags)
        return Situation(
            states, moves, self.log.signals[within], clock, np.zeros_like(states[:, 0])
        )

    def acted(self, rows: np.ndarray) -> Situation:
        """The history with each row's own moves added, and the signals that followed."""
        following = self.log.signals[np.minimum(rows + 1, self.last[rows])]
        return self.history(rows).facing(NUMPY, following).after(NUMPY, self.moves(rows))

    def outlook(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The signals with their forecasts, and the clock, from what was known at each row."""
        plant, log, now = self.design.plant, self.log, len(self._lags) - 1
        clock = self._clock(rows, self._steps)
        ahead = self._forecaster(self._past, clock[:, now:], log.signals[rows])
        for name, columns in spans(plant.signals).items():
            if known := plant.signals[name].known_ahead:
                reach = np.minimum(self._steps[now + 1 :], int(known / plant.sample_time + 1e-6))
                later = np.minimum(rows[:, None] + reach, self.last[rows, None])
                ahead[:, :, columns] = log.signals[later][:, :, columns]
        seen = log.signals[np.maximum(rows[:, None] + self._lags, self.first[rows, None])]
        return np.concatenate([seen, ahead], axis=1), clock

    def situations(self, rows: np.ndarray) -> Situation:
        """What a controller that had watched the log would have known at each row."""
        signals, clock = self.outlook(rows)
        return replace(self._believed(rows, self.history(rows)), signals=signals, clock=clock)

    def predict_states(self, acted: Situation) -> np.ndarray:
        """Return the best plant model's next states, for situations that hold their moves."""
        vector = self.design.model_vector
        return self._plant_model(acted, np.broadcast_to(vector, (len(acted), len(vector))))

    def compute_residuals(self, rows: np.ndarray) -> np.ndarray:
        """Return the best plant model's one-step errors on the logged values."""
        return self.states[rows + 1] - self.predict_states(self.acted(rows))

    def compute_misfit(self, rows: np.ndarray) -> np.ndarray:
        """Return the RMS of each state's `innovations`, on a sample of `rows`."""
        return np.sqrt(np.mean(self.innovations(thinned(rows, _SAMPLE_ROWS)) ** 2, axis=0))

    @cached_property
    def is_inexact(self) -> np.ndarray:
        """For each entry of the state, whether its model misses the log by more than rounding."""
        return ~(self.compute_misfit(self.rows) <= self.rounding_errors)

    def innovations(self, rows: np.ndarray) -> np.ndarray:
        """The plant model's one-step errors after `rows`: from the estimator's beliefs, if any."""
        if not self.has_innovations:
            return self.compute_residuals(rows)
        acted = self._believed(rows, self.acted(rows))
        return (self.states[rows + 1] - self._estimator.predict(acted)) * ~self._estimator.hidden

    def _believed(self, rows: np.ndarray, history: Situation) -> Situation:
        """The `history` of these rows, with the estimator's states and bias."""
        if not self._estimator.filters or not len(rows):
            return history
        pages, places = np.divmod(rows, _PAGE)
        if len(self._pages) * _PAGE * history.states[0].size > _MOST_KEPT:
            self._pages.clear()
        if missing := set(pages.tolist()).difference(self._pages):
            small = len(self.log) <= _SMALL_LOG
            self._write(np.arange(-(-len(self.log) // _PAGE)) if small else np.array([*missing]))
        kept = np.array([self._pages[p][i] for p, i in zip(pages.tolist(), places, strict=True)])
        return replace(history, states=kept[:, :-1], bias=kept[:, -1])

    def _write(self, pages: np.ndarray) -> None:
        """Keep the lags, and then the bias, of each row of these pages."""
        shape = len(self._lags) + 1, self.states.shape[1]
        beliefs = np.empty((len(pages), _PAGE, *shape))
        # Neighbouring pages are watched in one go, as long as that does not make the wait longer.
        order, reach = np.sort(pages), 1 + self.design.fit.observer.memory // (2 * _PAGE)
        heads = np.flatnonzero((np.diff(order, prepend=-2) > 1) | (order % reach == 0))
        ends = (order[np.r_[heads[1:], 0] - 1] + 1) * _PAGE
        for rows, states, bias in self._watch(order[heads] * _PAGE, ends):
            page, place = np.divmod(rows, _PAGE)
            beliefs[np.searchsorted(order, page), place] = NUMPY.concat([states, bias[:, None]])
        self._pages.update(zip(order.tolist(), beliefs, strict=True))

    def _estimate_hidden(self) -> None:
        hidden, estimates = self._estimator.hidden, self.states.copy()
        starts = np.arange(0, len(self.log), length := _PAGE + self.design.fit.observer.memory)
        for rows, states, _ in self._watch(starts, starts + length):
            estimates[rows] = np.where(hidden, states[:, -1], self.states[rows])
        self.states = estimates

    def _watch(
        self, starts: np.ndarray, ends: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Step an estimator through each span at once, and yield rows with their beliefs.

        Each starts with its trajectory, or early enough to have forgotten how it started.
        """
        estimator, ends = self._estimator, np.minimum(ends, len(self.log))
        rows = np.maximum(starts - self.design.fit.observer.memory, self.first[starts])
        states = np.empty((len(rows), len(self._lags), self.states.shape[1]))
        bias, cold = np.empty_like(states[:, 0]), np.ones(len(rows), dtype=bool)
        while len(rows):
            if cold.any():
                states[cold], bias[cold] = estimator.completed(self.states[rows[cold]])[:, None], 0
            if (due := rows >= starts).any():
                yield rows[due], states[due], bias[due]
            if not (going := rows + 1 < ends).all():
                rows, starts, ends, states, bias = (
                    array[going] for array in (rows, starts, ends, states, bias)
                )
            if len(rows):
                acted = replace(self.acted(rows), states=states, bias=bias)
                cold, rows = ~self.log.linked[rows], rows + 1
                states, bias = estimator.correct(acted, estimator.predict(acted), self.states[rows])

    def _clock(self, rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
        if not self.design.uses_clock:
            return np.zeros((len(rows), len(steps)))
        return local_clock(self.design.plant, self.log.time[rows], steps) + self._shifts[rows, None]

    @cached_property
    def _plant_model(self) -> Program:
        return plant_model(self.design)

    @cached_property
    def _past(self) -> Past:
        return logged_past(self.design.plant, self.log)
