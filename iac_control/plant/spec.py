"""The plant file, as a validated model."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from iac_control.errors import suggest
from iac_control.plant.dynamics import Dynamics
from iac_control.plant.fields import Duration, Formula, Name, Numbers, Table, shorthand
from iac_control.plant.log_format import LogFormat, Timezone
from iac_control.plant.variables import (
    Action,
    Parameter,
    Signal,
    State,
    Variable,
    divides,
    spread_over,
)

MAX_HORIZON = 2_000
MAX_PARAMETERS = 200_000
MAX_PLANNED = 100_000
CLOCK_NAMES = ("hour", "minute", "weekday")


class Constraint(Table):
    """A rule for the plan."""

    rule: Formula
    penalty: float | None = Field(None, gt=0)
    """The price per unit of breaking the rule. Without it the rule is hard."""


class Mpc(Table):
    """What the controller minimises."""

    horizon: int = Field(ge=1, le=MAX_HORIZON, strict=True)
    stage: Formula
    terminal: Formula | None = None
    discount: float = Field(1.0, gt=0, le=1)
    ridge: float | None = Field(None, ge=0)
    """The weight on each squared action that makes the optimum unique. The default is tiny."""


class Cost(Table):
    """What the plant really pays for each step."""

    formula: Formula | None = None
    column: str | None = None
    discount: float = Field(0.99, gt=0, lt=1)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.formula is None) == (self.column is None):
            raise ValueError("give either `formula`, an expression, or `column`, a log's column.")
        return self


class Plant(Table):
    """A plant, the MPC that is to run it, and the cost that it is judged by."""

    format: Literal[1]
    name: str = Field(min_length=1, max_length=200)
    sample_time: Duration
    timezone: Timezone = "UTC"
    """Sets the plant's clock, and reads times that carry no offset."""
    log: LogFormat = LogFormat()
    states: dict[Name, State] = Field(min_length=1)
    actions: dict[Name, Action] = Field(min_length=1)
    signals: dict[Name, Signal] = {}
    auxiliary: dict[Name, Variable] = {}
    constants: dict[Name, Numbers] = {}
    parameters: dict[Name, Parameter] = {}
    define: dict[Name, Formula] = {}
    dynamics: dict[str, Annotated[Dynamics, shorthand("next", Dynamics)]]
    constraints: dict[Name, Annotated[Constraint, shorthand("rule", Constraint)]] = {}
    mpc: Mpc
    cost: Cost

    @property
    def moves(self) -> dict[str, Variable]:
        """What the MPC decides at each step: the actions, then the auxiliary variables."""
        return {**self.actions, **self.auxiliary}

    @property
    def variables(self) -> dict[str, Variable]:
        """Everything that has a value at each sample."""
        return {**self.states, **self.moves, **self.signals}

    def slots(self, name: str) -> tuple[int, ...]:
        """The leading axis of a parameter that varies: horizon steps or clock slots."""
        parameter = self.parameters[name]
        if parameter.period:
            return (round(parameter.period / self.sample_time),)
        return (self.mpc.horizon,) if parameter.vary == "stage" else ()

    def initial(self, name: str) -> np.ndarray:
        """A parameter's starting value, with its leading axis if it varies."""
        parameter, slots = self.parameters[name], self.slots(name)
        init = np.asarray(parameter.init)
        if parameter.size:
            shape = (*slots, parameter.size) if parameter.size > 1 else slots
            return spread_over(shape, init, "init").copy()
        if not slots or init.shape[:1] != slots:
            return spread_over(slots + init.shape, init, "init").copy()
        return init

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        taken = dict.fromkeys(CLOCK_NAMES, "the clock")
        for table in [
            "states",
            "actions",
            "signals",
            "auxiliary",
            "constants",
            "parameters",
            "define",
        ]:
            for name in getattr(self, table):
                if name in taken:
                    raise ValueError(f"{table}.{name}: {taken[name]} has this name. Rename it.")
                taken[name] = f"{table}.{name}"
        return self

    @model_validator(mode="after")
    def _actions_have_their_own_columns(self) -> Self:
        logged = {**self.states, **self.signals}.items()
        taken = {t: n for n, v in logged if getattr(v, "measured", True) for t in v.columns(n)}
        for name, action in self.actions.items():
            for tag in action.columns(name):
                if tag in taken:
                    raise ValueError(
                        f"actions.{name}: its column {tag!r} is also that of {taken[tag]}. "
                        "Give each action a column of its own."
                    )
                taken[tag] = name
        return self

    @model_validator(mode="after")
    def _each_state_moves(self) -> Self:
        inputs = {**self.states, **self.actions, **self.signals}
        for name, dynamics in self.dynamics.items():
            if name not in self.states:
                raise ValueError(f"dynamics.{name}: no such state. {suggest(name, self.states)}")
            key = "identify" if dynamics.response is None else "response"
            for source in dynamics.inputs or []:
                if source not in inputs:
                    raise ValueError(
                        f"dynamics.{name}.{key}: {source!r} is not a state, action or signal. "
                        + suggest(source, inputs)
                    )
            try:
                self._check_inputs(name, dynamics)
            except ValueError as error:
                raise ValueError(f"dynamics.{name}: {error}") from None
        for name in self.states:
            if name not in self.dynamics:
                raise ValueError(
                    f"dynamics.{name}: this state has no dynamics. Give its next value, "
                    "or { identify = [inputs] }."
                )
        return self

    def _check_inputs(self, state: str, dynamics: Dynamics) -> None:
        if dynamics.inputs is None:
            return
        if state in (dynamics.response or dynamics.signs):
            raise ValueError("a state has no gain from itself. Take it out of the inputs.")
        for name in [state, *dynamics.inputs]:
            if name in self.states and not self.states[name].measured:
                raise ValueError(
                    f"`identify` and `response` need logged values, and {name} is not measured. "
                    "Write the model with `next` or `derivative`."
                )
        widths = {name: self.variables[name].width for name in dynamics.inputs}
        dynamics.check_shapes(self.states[state].width, widths)

    @model_validator(mode="after")
    def _periods_hold_whole_samples(self) -> Self:
        for table in ("signals", "parameters"):
            for name, entry in getattr(self, table).items():
                if entry.period and not divides(self.sample_time, entry.period):
                    raise ValueError(
                        f"{table}.{name}: its period of {entry.period:g} s is not a whole number "
                        f"of samples of {self.sample_time:g} s. Change one of them."
                    )
        return self

    @model_validator(mode="after")
    def _parameters_start_within_bounds(self) -> Self:
        count = 0
        for name, parameter in self.parameters.items():
            try:
                per_slot = parameter.size or np.size(parameter.init)
                if count + per_slot * max(self.slots(name), default=1) > 10 * MAX_PARAMETERS or (
                    (count := count + (init := self.initial(name)).size) > MAX_PARAMETERS
                ):
                    raise ValueError(f"the limit is {MAX_PARAMETERS:,} learned numbers in all.")
                self._need_clear_shape(name)
                lower, upper = parameter.limits(init.shape)
                if np.any((init < lower) | (init > upper)):
                    raise ValueError("`init` lies outside `min` and `max`. Move it inside.")
            except ValueError as error:
                raise ValueError(f"parameters.{name}: {error}") from None
        return self

    def _need_clear_shape(self, name: str) -> None:
        parameter, sizes = self.parameters[name], {v.size for v in self.variables.values()}
        shape = np.shape(parameter.init)
        if not parameter.size and shape == self.slots(name) != () and shape[0] in sizes:
            raise ValueError(
                f"`init` could be one vector or a value for each of {shape[0]} steps. "
                f"Add size = {shape[0]} or size = 1."
            )

    @model_validator(mode="after")
    def _size_is_within_limits(self) -> Self:
        planned = self.mpc.horizon * (width(self.states) + width(self.moves))
        if planned > MAX_PLANNED:
            raise ValueError(
                f"mpc.horizon: the plan would hold {planned:,} values; the limit is "
                f"{MAX_PLANNED:,}. Shorten the horizon or split the plant."
            )
        return self


def width(variables: Mapping[str, Variable]) -> int:
    """How many numbers `variables` hold at one sample."""
    return sum(variable.width for variable in variables.values())


def spans(variables: Mapping[str, Variable]) -> dict[str, slice]:
    """Where each variable lies when all are laid side by side."""
    ends = np.cumsum([variable.width for variable in variables.values()]).tolist()
    return {
        name: slice(end - variable.width, end)
        for (name, variable), end in zip(variables.items(), ends, strict=True)
    }


def stacked(variables: Mapping[str, Variable], key: str) -> np.ndarray:
    """One key of `variables`, such as "min", laid side by side."""
    parts = [np.broadcast_to(getattr(entry, key), entry.width) for entry in variables.values()]
    return np.concatenate([np.empty(0), *parts])


def labels(variables: Mapping[str, Variable]) -> list[str]:
    return [label(n, entry, i) for n, entry in variables.items() for i in range(entry.width)]


def label(name: str, variable: Variable, index: int) -> str:
    """One entry of a variable, as an expression would write it."""
    return name if variable.size is None else f"{name}[{index}]"
