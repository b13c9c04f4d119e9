"""A situation under the plant file's own names, as the critic and `model.py` take it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from iac_control.plant.algebra import symbols_of
from iac_control.plant.design import Design
from iac_control.plant.layout import Situation
from iac_control.plant.spec import spans, width

Role = Literal["present", "past", "forecast", "bias", "clock"]


@dataclass(frozen=True)
class Input:
    name: str
    role: Role
    variable: str
    """The plant file's name for what it holds."""
    array: str
    """The array of a `Situation` that it is cut from."""
    index: tuple[int | slice, ...]
    """Where it lies in that array, after the batch axis."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(part.stop - part.start for part in self.index if isinstance(part, slice))

    def of(self, situation: Situation) -> np.ndarray:
        return getattr(situation, self.array)[(slice(None), *self.index)]


def inputs_of(design: Design) -> list[Input]:
    """Each part of a situation that the MPC can depend on."""
    plant, now = design.plant, design.layout.lags
    end = now + 1 + plant.mpc.horizon
    taken, found = {*plant.variables, *plant.parameters}, []
    at_end = {symbol.name for symbol in symbols_of([design.equations.terminal])}
    at_end |= {s.name for s in symbols_of(design.equations.everything()) if s.step == 1}

    def add(variable: str, role: Role, array: str, *index: int | slice) -> None:
        name = variable
        if role != "present":
            name = unused("clock" if role == "clock" else f"{variable}_{role}", taken)
        found.append(Input(name, role, variable, array, index))

    for array in ("states", "moves", "signals"):
        for name, columns in spans(getattr(plant, array)).items():
            if array != "moves":
                add(name, "present", array, now, columns)
            if depth := design.depth.get(name):
                add(name, "past", array, slice(now - depth, now), columns)
            if array == "signals" and (plant.mpc.horizon > 1 or name in at_end):
                add(name, "forecast", array, slice(now + 1, end), columns)
            if array == "states" and any(
                columns.start <= c < columns.stop for c in design.fit.observer.biased()
            ):
                add(name, "bias", "bias", columns)
    if design.uses_clock:
        add("clock", "clock", "clock", slice(0, end))
    return found


def blank(design: Design, count: int) -> Situation:
    """Situations that hold nothing but zeros."""
    plant, lags = design.plant, design.layout.lags
    steps = lags + 1 + plant.mpc.horizon
    return Situation(
        states=np.zeros((count, lags + 1, width(plant.states))),
        moves=np.zeros((count, lags, width(plant.moves))),
        signals=np.zeros((count, steps, width(plant.signals))),
        clock=np.zeros((count, steps)),
        bias=np.zeros((count, width(plant.states))),
    )


def named(design: Design, situation: Situation) -> dict[str, np.ndarray]:
    return {entry.name: entry.of(situation) for entry in inputs_of(design)}


def from_named(design: Design, values: Mapping[str, object]) -> Situation:
    """The inverse of `named`."""
    inputs = inputs_of(design)
    situation = blank(design, len(np.asarray(values[inputs[0].name])))
    for entry in inputs:
        entry.of(situation)[...] = values[entry.name]
    return situation


def unused(name: str, taken: set[str]) -> str:
    """`name`, with underscores added until it is not in `taken`, which it then joins."""
    while name in taken:
        name += "_"
    taken.add(name)
    return name
