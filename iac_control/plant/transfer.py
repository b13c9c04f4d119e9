"""Models made of one transfer function for each input, written as one difference equation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from iac_control.errors import InputError
from iac_control.plant.fit import MAX_LAG, Arx, Regressor
from iac_control.plant.spec import Plant

_LEAST_SETTLING = 1e-9  # of the common denominator at rest; below it, rounding spoils the gain


@dataclass(frozen=True)
class Transfer:
    """numerator / denominator, in rising powers of a one-sample delay, after `delay` samples."""

    name: str
    entry: int
    delay: int
    numerator: np.ndarray
    denominator: np.ndarray


def product(polynomials: Sequence[np.ndarray]) -> np.ndarray:
    return reduce(np.convolve, polynomials, np.ones(1))


def difference_equation(
    state: str, entry: int, transfers: Sequence[Transfer], shared: np.ndarray
) -> Arx:
    """The model whose next value is the sum of the transfers' outputs, divided by `shared`."""
    denominators = [transfer.denominator for transfer in transfers]
    own = product([shared, *denominators])[1:]
    weights = {(state, entry, lag): -weight for lag, weight in enumerate(own)}
    for place, transfer in enumerate(transfers):
        others = denominators[:place] + denominators[place + 1 :]
        for lag, weight in enumerate(product([transfer.numerator, *others]), transfer.delay):
            weights[transfer.name, transfer.entry, lag] = weight
    return Arx(
        regressors=[Regressor(name=name, entry=place, lag=lag) for name, place, lag in weights],
        coefficients=list(weights.values()),
        offset=0.0,
    )


def given_model(plant: Plant, state: str) -> list[Arx]:
    """The exact sampled form of a state's gains, time constants and dead times, with no offset."""
    models, size = [], plant.states[state].width
    for row in range(size):
        transfers = []
        for name, response in (plant.dynamics[state].response or {}).items():
            gains, lags, waits = response.tables((size, plant.variables[name].width))
            for entry in np.flatnonzero(gains[row]).tolist():
                times = (table[row, entry] / plant.sample_time for table in (lags, waits))
                transfers.append(_first_order(name, entry, gains[row, entry], *times))
        poles = {tuple(transfer.denominator): transfer.denominator for transfer in transfers}
        common = product(list(poles.values()))
        if common.sum() < _LEAST_SETTLING:
            raise InputError(
                "its time constants are too many and too long for this `sample_time` to be "
                "computed accurately. Make similar ones equal, or lengthen `sample_time`."
            )
        for place, transfer in enumerate(transfers):  # equal time constants share one lag
            others = [pole for key, pole in poles.items() if key != tuple(transfer.denominator)]
            numerator = product([transfer.numerator, *others])
            transfers[place] = replace(transfer, numerator=numerator, denominator=np.ones(1))
        models.append(difference_equation(state, row, transfers, common))
    return models


def _first_order(name: str, entry: int, gain: float, lag: float, wait: float) -> Transfer:
    """Times are in samples. A fraction of a sample splits the effect between two of them."""
    delay = math.floor(wait + 1e-9)
    if delay > MAX_LAG / 2:
        raise InputError(
            f"the dead time of {name} is {delay:,} samples, and the limit is {MAX_LAG // 2:,}. "
            "Check its unit, or lengthen `sample_time`."
        )
    if not lag:
        return Transfer(name, entry, delay, np.array([gain]), np.ones(1))
    pole, left = math.exp(-1 / lag), math.exp(-(1 - (wait - delay)) / lag)
    shares = [1 - left, left - pole] if wait - delay > 1e-9 else [1 - pole]
    return Transfer(name, entry, delay, gain * np.array(shares), np.array([1, -pole]))
