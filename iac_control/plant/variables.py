"""The named quantities of a plant file: states, actions, signals and parameters."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from iac_control.plant.fields import DAY, WEEK, AnyCase, Duration, Limit, Numbers, Table

MAX_SIZE = 1_000


def spread_over(shape: tuple[int, ...], value: Limit, key: str) -> np.ndarray:
    """`value` repeated to fill `shape`."""
    try:
        return np.broadcast_to(np.asarray(value, dtype=float), shape)
    except ValueError:
        raise ValueError(
            f"`{key}` has shape {list(np.shape(value))} where {list(shape)} is needed. "
            "Give one number, or one for each entry."
        ) from None


class Quantity(Table):
    """Something with a unit and limits."""

    unit: str = ""
    min: Limit = -np.inf
    max: Limit = np.inf

    def limits(self, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper limits, filling `shape`."""
        lower, upper = spread_over(shape, self.min, "min"), spread_over(shape, self.max, "max")
        if np.any((lower > upper) | (lower == np.inf) | (upper == -np.inf)):
            raise ValueError(f"no value lies between min {self.min} and max {self.max}.")
        return lower, upper


class Variable(Quantity):
    """A scalar or vector that has a value at each sample."""

    size: int | None = Field(None, ge=1, le=MAX_SIZE, strict=True)
    """The length of a vector. Without it, a scalar."""

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.size is None else (self.size,)

    @property
    def width(self) -> int:
        return self.size or 1

    @model_validator(mode="after")
    def _limits_fit(self) -> Self:
        self.limits((self.width,))
        return self


class Logged(Variable):
    """A variable with columns in the log."""

    tag: str | None = None
    """The log's column, for a scalar. The default is the variable's name."""
    tags: list[str] | None = None
    """The log's columns, for a vector. The default is name_1 ... name_n."""

    def columns(self, name: str) -> list[str]:
        """The log's column for each entry."""
        if self.width == 1:
            return self.tags or [self.tag or name]
        return self.tags or [f"{name}_{entry + 1}" for entry in range(self.width)]

    @model_validator(mode="after")
    def _tags_fit(self) -> Self:
        if any(not tag.strip() for tag in [self.tag, *(self.tags or [])] if tag is not None):
            raise ValueError("a tag is empty. Give the name of the log's column.")
        given = len(self.tags or []) + (self.tag is not None)
        if given not in (0, self.width) or (self.tag and self.tags):
            raise ValueError(
                f"{given} column(s) are named for {self.width} value(s). Give `tag` for a scalar, "
                "or `size` and as many `tags` for a vector."
            )
        return self


class State(Logged):
    """What the plant remembers. Its limits bind the plan, never the measurement."""

    measured: bool = True
    """Whether the log and the plant report it. One that is not measured has no column."""


class Action(Logged):
    """What the controller sets. Its limits are hard."""

    rate: Limit = np.inf
    """The largest change from one sample to the next."""

    @model_validator(mode="after")
    def _rate_fits(self) -> Self:
        if np.any(spread_over((self.width,), self.rate, "rate") <= 0):
            raise ValueError(f"`rate` is {self.rate}. Give the largest change, above zero.")
        return self


class Signal(Logged):
    """What comes from outside: weather, prices, demand, setpoints."""

    forecast: Annotated[Literal["hold", "daily", "weekly", "blend", "given"], AnyCase] = "hold"
    """The last value; a profile from past days, weeks or both; or values passed to each step."""
    history: int | None = Field(None, ge=1, le=366)
    """How many past days (14) or weeks (4) a profile averages."""
    known_ahead: Duration | None = None
    """How far ahead a given signal is known exactly, as a tariff is. Replay looks no further."""

    @property
    def period(self) -> float | None:
        """The length of the profile in seconds, if the forecast uses one."""
        return {"daily": DAY, "weekly": WEEK, "blend": DAY}.get(self.forecast)

    @model_validator(mode="after")
    def _keys_apply(self) -> Self:
        if self.history and not self.period:
            raise ValueError('`history` needs forecast = "daily", "weekly" or "blend".')
        if self.known_ahead and self.forecast != "given":
            raise ValueError('`known_ahead` needs forecast = "given".')
        return self


class Parameter(Quantity):
    """A number or array that is learned."""

    init: Numbers
    """The starting value. One that varies may start with a value for each step or slot."""
    size: int | None = Field(None, ge=1, le=MAX_SIZE, strict=True)
    """The length of the vector at one step, where `init` does not show it; 1 is a scalar."""
    vary: Annotated[Literal["constant", "stage", "clock"], AnyCase] = "constant"
    """One value, one for each horizon step, or one for each sample time of `period`."""
    period: Duration | None = None
    """For vary = "clock": a whole fraction of a day, a day or a week."""
    tune: bool | None = None
    """Whether training moves it for performance. Parameters of the dynamics are only fitted."""

    @model_validator(mode="after")
    def _period_fits(self) -> Self:
        if (self.vary == "clock") != (self.period is not None):
            raise ValueError('vary = "clock" and `period` go together. Give both or neither.')
        if self.period and self.period != WEEK and not divides(self.period, DAY):
            raise ValueError("`period` must be a week, a day or a whole fraction of a day.")
        return self


def divides(part: float, whole: float) -> bool:
    """Whether `whole` is a whole number of `part`s."""
    return whole >= part and abs(whole / part - round(whole / part)) < 1e-6
