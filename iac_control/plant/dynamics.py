"""The ways in which a plant file says how a state moves."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, model_validator

from iac_control.plant.fields import Duration, Formula, Numbers, Table, seconds
from iac_control.plant.variables import spread_over

_FORMS = ("next", "identify", "derivative", "response")


def _spans(value: Any) -> Any:
    if isinstance(value, list):
        return [_spans(entry) for entry in value]
    return seconds(value, zero=True)


def _signs(value: Any) -> Any:
    if isinstance(value, list):
        return [_signs(entry) for entry in value]
    if isinstance(value, bool) or value not in (1, -1, 0):
        raise ValueError(f"{value!r:.60} is not a sign. Write 1, -1, or 0 for one that is unknown.")
    return value


Spans = Annotated[Numbers, BeforeValidator(_spans, json_schema_input_type=str | float | list[Any])]
Signs = Annotated[Numbers, BeforeValidator(_signs)]


def by_pair(shape: tuple[int, int], value: Any, key: str) -> np.ndarray:
    """A value for each entry of a state (rows) and each entry of an input (columns)."""
    if np.ndim(value) == 1 and min(shape) > 1:
        raise ValueError(
            f"`{key}` is one list, which could be a row or a column. Give {shape[0]} rows of "
            f"{shape[1]} values, a row for each entry of the state."
        )
    column = np.ndim(value) == 1 and shape[1] == 1
    return spread_over(shape, np.reshape(value, (-1, 1)) if column else value, key)


class Response(Table):
    """What a step in one input does to a state. For vectors, a row for each entry of the state."""

    gain: Numbers
    """The lasting change of the state for one unit of the input."""
    time_constant: Spans
    """The time from the start of the response until it has gone 63% of the way."""
    dead_time: Spans = 0.0
    """The time until the response starts. It need not be a whole number of samples."""

    def tables(self, shape: tuple[int, int]) -> list[np.ndarray]:
        """The gains, time constants and dead times."""
        return [by_pair(shape, value, key) for key, value in self]


class Dynamics(Table):
    """How one state moves from a sample to the next."""

    next: Formula | None = None
    """The next value, affine in the planned variables."""
    identify: list[str] | None = None
    """The inputs of a model to fit from the log."""
    signs: dict[str, Signs] = {}
    """For inputs in `identify`, the known sign of the gain: 1, -1, or 0 where it is unknown."""
    derivative: Formula | None = None
    """The rate of change, linear in the states that have one: a continuous state-space model."""
    per: Duration | None = None
    """The unit of time of `derivative`, such as "1h"."""
    response: dict[str, Response] | None = None
    """For each input, its gain, time constant and dead time."""
    replay: Formula | None = None
    """The next value for replay alone. It may be nonlinear."""
    offset_free: bool | None = None
    """Whether to estimate the model's steady error. By default, for `identify` and `response`."""

    @property
    def inputs(self) -> list[str] | None:
        """The inputs of a model whose lags stay hidden, or None for a formula."""
        return self.identify if self.response is None else list(self.response)

    @property
    def biased(self) -> bool:
        return self.inputs is not None if self.offset_free is None else self.offset_free

    @model_validator(mode="after")
    def _one_model(self) -> Self:
        if sum(getattr(self, form) is not None for form in _FORMS) != 1:
            raise ValueError(
                "give either `next`, an expression, or `identify`, a list of inputs, or "
                "`derivative`, a rate of change, or `response`, a table of gains and times."
            )
        if (self.derivative is None) != (self.per is None):
            raise ValueError(
                '`derivative` and `per`, its unit of time such as "1s", go together. '
                "Give both or neither."
            )
        if self.response == {}:
            raise ValueError("`response` is empty. Give the gain and times of at least one input.")
        for name in self.signs:
            if name not in (self.identify or []):
                raise ValueError(f"`signs` names {name!r}, which `identify` lacks. Add it there.")
        return self

    def check_shapes(self, size: int, widths: dict[str, int]) -> None:
        """Given the state's size and that of each input."""
        for name, width in widths.items():
            try:
                by_pair((size, width), self.signs.get(name, 0), "signs")
                if self.response:
                    self.response[name].tables((size, width))
            except ValueError as error:
                raise ValueError(f"for the input {name}, {error}") from None
