"""The log's columns as channels: the states, then the actions, then the signals."""

import numpy as np

from iac_control.logs.log import Log
from iac_control.model.estimator import get_plant_equations
from iac_control.plant.algebra import symbols_of
from iac_control.plant.design import Design
from iac_control.plant.spec import Plant, labels, spans, width


class Channels:
    """The index of each kind of variable among a plant's channels."""

    def __init__(self, plant: Plant) -> None:
        self.variables = plant.states | plant.actions | plant.signals
        self.labels = labels(self.variables)
        ends = np.cumsum([width(plant.states), width(plant.actions)])
        self.states, self.actions, self.signals = np.split(np.arange(len(self.labels)), ends)


def get_column(log: Log, channel: int) -> np.ndarray:
    """Return a view of one channel of `log`."""
    return [*log.states.T, *log.actions.T, *log.signals.T][channel]


def gather_history(log: Log, rows: np.ndarray, depth: int, first_rows: np.ndarray) -> np.ndarray:
    """Return all channels up to each of `rows`, as (rows, depth + 1, channels).

    The oldest row of a trajectory, which `first_rows` gives for each row of `log`, is repeated.
    """
    past = np.maximum(rows[:, None] + np.arange(-depth, 1), first_rows[rows, None])
    return np.concatenate([log.states[past], log.actions[past], log.signals[past]], axis=-1)


def find_model_inputs(design: Design) -> set[int]:
    """Return the channels on which the plant model depends."""
    return {channel for lags in find_model_lags(design) for channel in lags}


def find_fitted_inputs(design: Design) -> set[int]:
    """Return the channels in those equations of the plant model that are fitted to the log."""
    pairs = zip(get_plant_equations(design), find_model_lags(design), strict=True)
    return {
        channel
        for poly, lags in pairs
        if any(symbol.name in design.arrays for symbol in symbols_of([poly]))
        for channel in lags
    }


def find_model_lags(design: Design) -> list[dict[int, set[int]]]:
    """Return, for each entry of the state, the lags of each channel in its plant model."""
    slices = spans(Channels(design.plant).variables)
    result: list[dict[int, set[int]]] = []
    for poly in get_plant_equations(design):
        result.append({})
        for name, entry, step in symbols_of([poly]):
            if name in slices:
                result[-1].setdefault(slices[name].start + entry, set()).add(max(-(step or 0), 0))
    return result
