"""A steam heater with an equal-percentage valve, modelled as three mixed cells in a row."""

import numpy as np

from iac_control.simulators.process import Process

_RANGEABILITY, _FULL_DUTY = 12.0, 1_300.0  # kW through the open valve
_WALL, _CELL, _WATER = 400.0, 100.0, 4.18  # kJ/K, kJ/K and kJ/(kg K)
_TRANSFER, _USUAL_FLOW, _SENSOR = 5.0, 3.0, 6.0  # kW/K for each cell, kg/s and s


class HeatExchanger(Process):
    """Neither the wall, nor the cells, nor the steam's pressure is measured."""

    name = "heat-exchanger"
    at_rest, usual_action = (58.3, 37.1, 49.5, 58.3, 80.1), 60.0
    disturbances = {
        "flow": (_USUAL_FLOW, 0.25, 40.0),
        "inlet": (20.0, 2.0, 100.0),
        "pressure": (1.0, 0.02, 200.0),
    }
    setpoints, noise, move_price = (56.0, 61.0), 0.1, 0.02

    def _rates(self, x: np.ndarray, action: float, outside: np.ndarray) -> np.ndarray:
        (sensor, *_, outlet, wall), cells, (flow, inlet, pressure) = x, x[1:-1], outside
        steam = _FULL_DUTY * pressure * _RANGEABILITY ** (action / 100 - 1)
        taken = _TRANSFER * (flow / _USUAL_FLOW) ** 0.8 * (wall - cells)
        carried = _WATER * flow * (np.r_[inlet, cells[:-1]] - cells)
        return np.r_[
            (outlet - sensor) / _SENSOR, (taken + carried) / _CELL, (steam - taken.sum()) / _WALL
        ]
