"""What is known at one step, as arrays, and where each symbol lies in them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from iac_control.plant.algebra import Symbol
from iac_control.plant.backend import Array, Backend
from iac_control.plant.equations import bias_name
from iac_control.plant.fields import DAY, HOUR
from iac_control.plant.spec import Plant, spans, width

# Each clock value counts units of so many seconds, and wraps after so many of them.
CLOCK = {"minute": (60.0, 60), "hour": (HOUR, 24), "weekday": (DAY, 7)}


@dataclass(frozen=True)
class Situation:
    """A batch of situations. Along the second axis, each array starts `lags` samples ago."""

    states: Array
    """Up to the present: (batch, lags + 1, states)."""
    moves: Array
    """Past actions, then auxiliary variables: (batch, lags, moves)."""
    signals: Array
    """The past, the present and the forecast: (batch, lags + 1 + horizon, signals)."""
    clock: Array
    """Local seconds since a Monday's midnight: (batch, lags + 1 + horizon)."""
    bias: Array
    """The estimated error of each state's dynamics: (batch, states)."""

    def __len__(self) -> int:
        return len(self.states)

    def map(self, function: Callable[..., Array], *others: Situation) -> Situation:
        """Apply `function` to each array, along with its counterparts in `others`."""
        rows = zip(*(vars(situation).values() for situation in (self, *others)), strict=True)
        return Situation(*(function(*arrays) for arrays in rows))

    def __getitem__(self, rows: Any) -> Situation:
        return self.map(lambda array: array[rows])

    def after(self, xp: Backend, moves: Array) -> Situation:
        """With the present moves added."""
        return replace(self, moves=xp.concat([self.moves, moves[:, None]]))

    def facing(self, xp: Backend, signals: Array) -> Situation:
        """With the signals that came one sample later in place of the forecast."""
        seen = self.signals[:, : self.states.shape[1]]
        return replace(self, signals=xp.concat([seen, signals[:, None]]))


Reader = Callable[[Backend, Situation, Array], Array]


@dataclass(frozen=True)
class Layout:
    plant: Plant
    lags: int
    shapes: dict[str, tuple[int, ...]]
    """The shape of each parameter, in the order of the parameter vector."""

    @cached_property
    def parameters(self) -> dict[str, slice]:
        """Where each parameter lies in the parameter vector."""
        places, start = {}, 0
        for name, shape in self.shapes.items():
            places[name] = slice(start, start := start + math.prod(shape))
        return places

    def flatten(self, arrays: Mapping[str, Any]) -> np.ndarray:
        return np.concatenate([np.empty(0), *(np.ravel(arrays[name]) for name in self.shapes)])

    def unflatten(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        return {n: vector[at].reshape(self.shapes[n]).copy() for n, at in self.parameters.items()}

    @cached_property
    def series(self) -> dict[str, tuple[str, int, int]]:
        """For each name: its array of a situation, its first column, and that array's width."""
        plant = self.plant
        groups = {group: getattr(plant, group) for group in ("states", "moves", "signals")}
        places = {
            name: (group, span.start, width(variables))
            for group, variables in groups.items()
            for name, span in spans(variables).items()
        }
        return places | {bias_name(name): ("bias", *places[name][1:]) for name in plant.states}

    def readers(self, symbols: Sequence[Symbol]) -> list[tuple[list[Symbol], Reader]]:
        """Group `symbols` by their source, each group with the function that fetches it."""
        groups: dict[tuple[str, str], list[Symbol]] = {}
        for symbol in symbols:
            parameter = self.plant.parameters.get(symbol.name)
            if symbol.name in self.series:
                source = ("series", self.series[symbol.name][0])
            elif symbol.name in CLOCK or (parameter and parameter.period):
                source = ("clock", symbol.name)
            else:
                source = ("parameters", "")
            groups.setdefault(source, []).append(symbol)
        make = {"series": self._series, "clock": self._clock, "parameters": self._parameters}
        return [(group, make[kind](group)) for (kind, _), group in groups.items()]

    def _row(self, symbol: Symbol) -> int:
        return 0 if symbol.step is None else symbol.step + self.lags

    def _series(self, symbols: list[Symbol]) -> Reader:
        array, _, stride = self.series[symbols[0].name]
        columns = np.array(
            [self._row(s) * stride + self.series[s.name][1] + s.entry for s in symbols]
        )
        return lambda xp, situation, _: xp.take(xp.flat(getattr(situation, array)), columns)

    def _parameters(self, symbols: list[Symbol]) -> Reader:
        columns = np.array(
            [
                self.parameters[s.name].start
                + (s.step or 0) * math.prod(self.shapes[s.name][1:])
                + s.entry
                for s in symbols
            ]
        )
        return lambda xp, _, parameters: xp.take(parameters, columns)

    def _clock(self, symbols: list[Symbol]) -> Reader:
        name, rows = symbols[0].name, np.array([self._row(symbol) for symbol in symbols])
        unit, count = CLOCK.get(name) or (self.plant.sample_time, self.shapes[name][0])

        def slots(xp: Backend, situation: Situation, _: Array) -> Array:
            # The small additions keep a reading that is exactly on a boundary from rounding down.
            ticks = xp.call("floor", xp.take(situation.clock, rows) * (1 / unit) + 1e-4)
            return ticks - xp.call("floor", (ticks + 0.5) * (1 / count)) * count

        if name in CLOCK:
            return slots
        stride = math.prod(self.shapes[name][1:])
        starts = [self.parameters[name].start + symbol.entry for symbol in symbols]
        return lambda xp, situation, parameters: xp.take_each(
            parameters, slots(xp, situation, None) * stride + xp.constant(starts)
        )
