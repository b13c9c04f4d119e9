"""The gains by which the controller estimates its biases and the states that are not measured."""

import math
from dataclasses import replace

import numpy as np

from iac_control.errors import InputError
from iac_control.model.estimator import hidden_states
from iac_control.model.kalman import Kalman, Trial
from iac_control.model.linear import Linearisation, spectral_radius, unobservable
from iac_control.model.stretches import horizons, runs_of, thinned
from iac_control.model.tape import Tape
from iac_control.plant.algebra import Poly
from iac_control.plant.fit import Observer
from iac_control.plant.program import Program
from iac_control.plant.spec import labels

_MOST_ROWS, _LONGEST_RUN = 4_000, 1_000
_OPERATING_POINTS = 8
_TRIALS = (12, 80, 480)  # of noise levels: the fewest and the most for a block, and for a plant
_SLOWEST = 2.0  # horizons: the longest time constant with which a steady error fades
_FORGOTTEN, _LONGEST_MEMORY = 1e-7, 3_000


class Filters:
    """A Kalman filter for each block of states that has a bias or an unmeasured entry."""

    def __init__(self, tape: Tape, equations: list[Poly]) -> None:
        self._design = design = tape.design
        plant = design.plant
        operating_points = tape.acted(thinned(tape.rows, _OPERATING_POINTS))
        self._linear = Linearisation(design, operating_points, equations)
        self._model = Program(equations, design.layout)
        self._scale, self._hidden = design.scales(plant.states), hidden_states(plant)
        biased = np.concatenate(
            [[plant.dynamics[n].biased] * s.width for n, s in plant.states.items()]
        )
        pace = math.exp(-1 / (_SLOWEST * max(plant.mpc.horizon, 10)))
        self._filters = [
            Kalman(block, self._hidden[block.columns], biased[block.columns], pace)
            for block in self._linear.blocks
            if (self._hidden | biased)[block.columns].any()
        ]
        # Each run starts cold, as the controller does, and is scored once it has settled.
        grid, real = runs_of(tape.rows, _MOST_ROWS, _LONGEST_RUN)
        settling = np.minimum(real.sum(axis=1, keepdims=True) // 5, 50)
        self._scored = real & (np.arange(real.shape[1]) >= settling)
        lags = np.maximum(grid[..., None] + np.arange(-design.layout.lags, 1), grid[:, :1, None])
        self._acted = replace(
            tape.acted(grid.ravel()), states=tape.states[lags.reshape(grid.size, -1)]
        )
        self._following = tape.states[grid + 1]

    def tune(self, vector: np.ndarray, horizon: int) -> None:
        """Choose the noise levels with which this model predicts best, up to `horizon` ahead."""
        misses, (fewest, most, total) = self._misses(vector), _TRIALS
        ahead = horizons(horizon, self._scored.shape[1])
        for kalman in self._filters:
            system = self._system(kalman, vector)
            self._require_observable(kalman, system)
            share = total // max(len(self._filters), len(system) // 3)
            trials = int(np.clip(share, fewest, most))
            kalman.tune(
                system, Trial(misses[..., kalman.block.columns], self._scored, ahead), trials
            )

    @property
    def levels(self) -> np.ndarray:
        """The noise levels of all the filters, in one row."""
        return np.concatenate([kalman.levels[kalman.free] for kalman in self._filters])

    @levels.setter
    def levels(self, values: np.ndarray) -> None:
        for kalman in self._filters:
            kalman.levels[kalman.free], values = np.split(values, [len(kalman.free)])

    def errors(self, vector: np.ndarray) -> np.ndarray:
        """The one-step errors of the measured states, in working ranges: (rows, entries)."""
        errors = self._misses(vector)
        for kalman in self._filters:
            system, columns = self._system(kalman, vector), kalman.block.columns
            gain = kalman.gain(system)
            errors[..., columns[kalman.measured]] = (
                1e3 if gain is None else kalman.innovations(system, gain, errors[..., columns])
            )
        return errors[self._scored][:, ~self._hidden]

    def observer(self, vector: np.ndarray) -> Observer:
        if not self._filters:
            return Observer()
        size, slowest = len(self._scale), 0.1
        state_gain = np.zeros((size, self._design.layout.lags + 1, size))
        state_gain[:, -1], bias_gain = np.diag(~self._hidden), np.zeros((size, size))
        for kalman in self._filters:
            system, block = self._system(kalman, vector), kalman.block
            if (gain := kalman.gain(system)) is None:
                raise InputError(
                    f"dynamics: no stable estimator exists for {self._names(block.columns)}. "
                    "Check the model, or measure more of these states."
                )
            slowest = max(slowest, spectral_radius(kalman.closed(system, gain)))
            sensed = block.columns[kalman.measured]
            for (column, lag), row in zip(block.slots, gain, strict=False):
                state_gain[sensed, -1 - lag, column] = row
            bias_gain[np.ix_(sensed, block.columns[kalman.biased])] = gain[len(block.slots) :].T
        units = self._scale / self._scale[:, None]
        return Observer(
            state_gain=(state_gain * units[:, None]).reshape(size, -1).tolist(),
            bias_gain=(bias_gain * units).tolist() if bias_gain.any() else None,
            memory=min(math.ceil(math.log(_FORGOTTEN, slowest)) + size, _LONGEST_MEMORY),
        )

    def _system(self, kalman: Kalman, vector: np.ndarray) -> np.ndarray:
        return kalman.augmented(self._linear.transition(kalman.block, vector))

    def _misses(self, vector: np.ndarray) -> np.ndarray:
        parameters = np.broadcast_to(vector, (len(self._acted), len(vector)))
        predicted = self._model(self._acted, parameters).reshape(self._following.shape)
        return np.nan_to_num((self._following - predicted) / self._scale, posinf=0, neginf=0)

    def _require_observable(self, kalman: Kalman, system: np.ndarray) -> None:
        if not len(kalman.hidden):
            return
        columns, slots = kalman.block.columns, len(kalman.block.slots)
        unknown = unobservable(system[:slots, :slots], kalman.measured)[: len(columns)]
        if (unknown := unknown | (not len(kalman.measured))).any():
            raise InputError(
                f"states: the measured states do not reveal {self._names(columns[unknown])}, "
                "which cannot be estimated (the model is not observable). Measure it, or check "
                "that it acts on a measured state, also with the parameters' initial values."
            )
        if unobservable(system, kalman.measured).any():
            raise InputError(
                f"dynamics: a steady error of {self._names(columns[kalman.biased])} cannot be told "
                "from the states that are not measured. Set offset_free = false there."
            )

    def _names(self, columns: np.ndarray) -> str:
        names = labels(self._design.plant.states)
        return ", ".join(names[column] for column in columns)
