"""What the controller believes after a measurement. Replay and the plant loop share this code."""

import numpy as np

from iac_control.plant.algebra import Poly, symbols_of
from iac_control.plant.backend import NUMPY, Array, Backend
from iac_control.plant.design import Design
from iac_control.plant.layout import Situation
from iac_control.plant.program import Program
from iac_control.plant.spec import Plant, stacked


def get_plant_equations(design: Design) -> list[Poly]:
    """Return each state entry's next value, as replay steps it."""
    return [poly for state in design.equations.replay.values() for poly in state]


def get_estimator_equations(design: Design) -> list[Poly]:
    """Return each state entry's next value, as the estimator predicts it.

    The MPC adds the bias to its own equation, so the bias must be estimated against that one. An
    equation with auxiliary variables is the exception, since no log holds them.
    """
    plant, equations, result = design.plant, design.equations, []
    for name, planned in equations.dynamics.items():
        has_auxiliary = any(symbol.name in plant.auxiliary for symbol in symbols_of(planned))
        is_biased = plant.dynamics[name].biased and not has_auxiliary
        result += planned if is_biased else equations.replay[name]
    return result


def plant_model(design: Design) -> Program:
    """The next state, from a situation that holds the present moves."""
    return Program(get_plant_equations(design), design.layout)


def hidden_states(plant: Plant) -> np.ndarray:
    """For each entry of the state, whether it is not measured."""
    return stacked(plant.states, "measured") == 0


class Estimator:
    def __init__(self, design: Design) -> None:
        observer = design.fit.observer
        equations = get_estimator_equations(design)
        self._model, self._parameters = Program(equations, design.layout), design.start_vector
        self.uses_plant_model = equations == get_plant_equations(design)
        self._state_gain = None if observer.state_gain is None else np.array(observer.state_gain)
        self._bias_gain = None if observer.bias_gain is None else np.array(observer.bias_gain)
        self.filters = self._state_gain is not None or self._bias_gain is not None
        """Whether beliefs can differ from the plain history of measurements."""
        self.hidden, self._mean = hidden_states(design.plant), design.means(design.plant.states)
        self._hides = bool(self.hidden.any())
        self._start_gain = np.array(observer.start_gain or np.zeros((len(self._mean),) * 2))

    def completed(self, measured: np.ndarray) -> np.ndarray:
        """The states at a cold start: those not measured are as usual for such measurements."""
        if not self._hides:
            return measured
        distance = np.nan_to_num(measured - self._mean) * ~self.hidden
        return np.where(self.hidden, self._mean + distance @ self._start_gain, measured)

    def predict(self, acted: Situation, xp: Backend = NUMPY) -> Array:
        """The state expected after `acted`, a situation that holds the present moves."""
        parameters = xp.ones(acted.states) * xp.constant(self._parameters)
        return self._model(acted, parameters, xp) + acted.bias

    def correct(
        self, acted: Situation, predicted: Array, measured: Array, xp: Backend = NUMPY
    ) -> tuple[Array, Array]:
        """The states with their lags, and the bias, one sample later."""
        error, past, bias = measured - predicted, acted.states[:, 1:], acted.bias
        if self._bias_gain is not None:
            bias = bias + error @ xp.constant(self._bias_gain)
        if self._state_gain is None:
            return xp.concat([past, measured[:, None]]), bias
        correction = (error @ xp.constant(self._state_gain)).reshape(acted.states.shape)
        return xp.concat([past, predicted[:, None]]) + correction, bias
