"""An exothermic stirred reactor, with the constants of Seborg, Edgar and Mellichamp's example."""

import numpy as np

from iac_control.simulators.process import Process

_FLUSH, _COOLING, _JACKET = 1 / 60, 2.092 / 60, 1 / 20  # per second
_RATE, _ACTIVATION, _HEAT = 7.2e10 / 60, 8_750.0, 209.2


class Reactor(Process):
    """The concentration, the jacket's temperature and the feed's strength are not measured."""

    name = "reactor"
    at_rest, usual_action = (317.7, 0.927, 295.0), 295.0
    disturbances = {"feed_temperature": (350.0, 4.0, 30.0), "feed_strength": (1.0, 0.03, 200.0)}
    setpoints, noise, move_price = (315.0, 321.0), 0.05, 0.02

    def _rates(self, x: np.ndarray, action: float, outside: np.ndarray) -> np.ndarray:
        (temperature, concentration, jacket), (feed_temperature, feed_strength) = x, outside
        reaction = _RATE * np.exp(-_ACTIVATION / min(temperature, 380.0)) * concentration
        heating = _FLUSH * (feed_temperature - temperature) + _COOLING * (jacket - temperature)
        return np.array(
            [
                heating + _HEAT * reaction,
                _FLUSH * (feed_strength - concentration) - reaction,
                _JACKET * (action - jacket),
            ]
        )
