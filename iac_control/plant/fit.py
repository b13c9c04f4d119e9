"""What training reads from the logs and the deployed controller needs: plain, validated data."""

from typing import Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from iac_control.plant.fields import Numbers, Table

MAX_LAG = 2_000


class Typical(Table):
    """Where a variable usually lies, for each of its entries."""

    mean: list[float]
    scale: list[PositiveFloat]
    """The size of its working range. The solvers work in these units."""
    minimum: list[float] | None = None
    maximum: list[float] | None = None
    largest_change: list[NonNegativeFloat] | None = None
    """The log's extremes, and its largest change between two rows. Sensor checks use them."""


class Regressor(Table):
    """One entry of a variable, `lag` samples before the present one."""

    name: str
    entry: int = Field(ge=0)
    lag: int = Field(ge=0, le=MAX_LAG)


class Arx(Table):
    """An identified model of one entry of a state: next = offset + coefficients @ regressors."""

    regressors: list[Regressor]
    coefficients: list[float]
    offset: float

    @model_validator(mode="after")
    def _one_coefficient_each(self) -> Self:
        if len(self.regressors) != len(self.coefficients):
            raise ValueError("there must be one coefficient for each regressor.")
        return self


def model_numbers(models: list[Arx]) -> np.ndarray:
    """Each model's offset and coefficients, in one row."""
    return np.concatenate([[arx.offset, *arx.coefficients] for arx in models])


class Profile(Table):
    """How one signal is forecast, for each of its entries."""

    usual: list[list[float]]
    """The training log's mean for each slot of the period; it stands in for days not seen."""
    persistence: list[float]
    """The share of the latest forecast error that is expected to last one more sample."""
    blend: list[list[list[float]]] | None = None
    """For each step ahead and each entry, the weights of a blend's clues. The last step's hold."""


class Observer(Table):
    """How the one-step prediction error corrects what the controller believes."""

    state_gain: list[list[float]] | None = None
    """From each state's error to the lags, oldest first. None takes measurements as they are."""
    bias_gain: list[list[float]] | None = None
    """From each state's error to the bias that is added to each state's dynamics."""
    start_gain: list[list[float]] | None = None
    """At a cold start, from the measured states' distances from their means to the others'."""
    memory: int = Field(0, ge=0)
    """After so many samples, beliefs no longer depend on how they started."""

    def biased(self) -> np.ndarray:
        """The columns of the state that carry a bias."""
        return np.flatnonzero(np.any(self.bias_gain or [[]], axis=0))


class Weights(Table):
    """The terms that every problem carries beside the user's own."""

    ridge: dict[str, list[NonNegativeFloat]]
    """The weight on the square of each planned move, which makes the optimum unique."""
    centre: dict[str, list[float]]
    """Where the ridge pulls each move."""
    limit_price: PositiveFloat
    """The price of passing a state's limit by one working range, for one step."""
    cost_scale: PositiveFloat
    """The size of a usual cost term. The solvers work in these units."""


class Fit(Table):
    """All that was read from the logs, except the parameters and the identified models."""

    typical: dict[str, Typical]
    weights: Weights | None = None
    profiles: dict[str, Profile] = {}
    observer: Observer = Observer()
    identified: dict[str, Numbers] = {}
    """The best-fitting value of each parameter of the dynamics, whatever the MPC now uses."""
    rivals: dict[str, list[list[float]]] = {}
    """For each identified state, the numbers of models that the log might as well have given."""
