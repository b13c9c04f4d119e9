"""A plant with its fitted models and parameter values: everything that defines one MPC."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from iac_control.plant.algebra import Poly, Symbol, symbols_of
from iac_control.plant.equations import Equations, model_name, read_equations
from iac_control.plant.fit import Arx, Fit, Typical, model_numbers
from iac_control.plant.functions import ANY, Range
from iac_control.plant.layout import Layout
from iac_control.plant.spec import Plant
from iac_control.plant.variables import Parameter, Quantity, Signal, State, Variable

# Limits whose span exceeds the logged range by these ratios do not define the scale.
MAX_MOVE_SPAN_RATIO, _MAX_STATE_SPAN_RATIO, _MAX_CONSTANT_SPAN_RATIO = 1e3, 1e2, 1e8
_ZERO_TOLERANCE = 1e-8  # the rounding error that a solver leaves in a logged value
_CLOCK_RANGES = {"hour": (0.0, 23.0), "minute": (0.0, 59.0), "weekday": (0.0, 6.0)}


def typical(variable: Variable, samples: np.ndarray | None = None) -> Typical:
    """A variable's mean and working range, from its limits and any logged samples."""
    lower, upper = variable.limits((variable.width,))
    span = upper - lower
    bounded = np.isfinite(span) & (span > 0)
    if samples is None:
        mean, spread = np.clip(0.0, lower, upper), np.zeros(variable.width)
    else:
        mean, spread = np.nanmean(samples, axis=0), 4 * np.nanstd(samples, axis=0)
    # The only absolute threshold: it identifies an entry that is zero throughout the log.
    is_zero = np.abs(mean) + spread <= _ZERO_TOLERANCE * np.where(bounded, np.minimum(span, 1), 1)
    moving = (spread > _ZERO_TOLERANCE * np.abs(mean)) & ~is_zero
    scale = np.where(moving, spread, np.where(is_zero, 1.0, np.abs(mean)))
    ratio = _MAX_STATE_SPAN_RATIO if isinstance(variable, State) else MAX_MOVE_SPAN_RATIO
    max_span = np.where(moving, ratio * scale, _MAX_CONSTANT_SPAN_RATIO * np.maximum(scale, 1))
    scale = np.where(bounded & (span <= max_span), span, scale)
    if samples is None:
        return Typical(mean=mean.tolist(), scale=scale.tolist())
    return Typical(
        mean=mean.tolist(),
        scale=scale.tolist(),
        minimum=np.nanmin(samples, axis=0).tolist(),
        maximum=np.nanmax(samples, axis=0).tolist(),
        largest_change=np.nanmax(np.abs(np.diff(samples, axis=0)), axis=0, initial=0).tolist(),
    )


@dataclass(frozen=True)
class Design:
    plant: Plant
    fit: Fit
    values: dict[str, np.ndarray]
    """The MPC's value of each parameter of the plant file."""
    models: dict[str, list[Arx]] = field(default_factory=dict)
    """For each identified state, the model of each of its entries."""

    @staticmethod
    def initial(plant: Plant) -> Design:
        """The MPC as the plant file gives it, before any log is read."""
        fit = Fit(typical={name: typical(entry) for name, entry in plant.variables.items()})
        return Design(plant, fit, {name: plant.initial(name) for name in plant.parameters})

    @cached_property
    def equations(self) -> Equations:
        return read_equations(self.plant, self.models)

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """The parameters, then the identified models' numbers as hidden parameters."""
        hidden = {model_name(state): model_numbers(models) for state, models in self.models.items()}
        return self.values | hidden

    @cached_property
    def depth(self) -> dict[str, int]:
        """How many past samples of each name the formulas and the rate limits reach."""
        actions = self.plant.actions.items()
        depth = {name: 1 for name, action in actions if np.isfinite(action.rate).any()}
        for name, _, step in symbols_of(self.equations.everything()):
            depth[name] = max(depth.get(name, 0), -(step or 0))
        return depth

    @cached_property
    def uses_clock(self) -> bool:
        timed: dict[str, Signal | Parameter] = {**self.plant.signals, **self.plant.parameters}
        names = [*_CLOCK_RANGES, *(name for name, entry in timed.items() if entry.period)]
        return any(name in self.depth for name in names)

    @cached_property
    def layout(self) -> Layout:
        shapes = {name: value.shape for name, value in self.arrays.items()}
        return Layout(self.plant, lags=max(1, *self.depth.values(), 0), shapes=shapes)

    @property
    def vector(self) -> np.ndarray:
        """All parameter values in one row."""
        return self.layout.flatten(self.arrays)

    @property
    def model_vector(self) -> np.ndarray:
        """The same row as the plant is believed to be, with no tuning for performance."""
        return self.layout.flatten(self.arrays | self.fit.identified)

    @property
    def start_vector(self) -> np.ndarray:
        """The starting point: the initial parameters, with the model identified."""
        initial = {name: self.plant.initial(name) for name in self.values}
        return self.layout.flatten(self.arrays | initial | self.fit.identified)

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper bound on each entry of the parameter vector."""
        limits = [
            self.plant.parameters.get(name, Quantity()).limits(value.shape)
            for name, value in self.arrays.items()
        ]
        lower, upper = (np.r_[(), *(pair[side].ravel() for pair in limits)] for side in (0, 1))
        return lower, upper

    def means(self, names: Iterable[str]) -> np.ndarray:
        """The typical values of variables, side by side."""
        return np.array([mean for name in names for mean in self.fit.typical[name].mean])

    def scales(self, names: Iterable[str]) -> np.ndarray:
        """The working ranges of variables, side by side."""
        return np.array([scale for name in names for scale in self.fit.typical[name].scale])

    def with_vector(self, vector: np.ndarray) -> Design:
        arrays = self.layout.unflatten(vector)
        return replace(self, values={name: arrays[name] for name in self.values})

    def with_fit(self, **changes: object) -> Design:
        return replace(self, fit=self.fit.model_copy(update=changes))

    def parameters_in(self, polys: Iterable[Poly]) -> list[str]:
        """The plant file's parameters that `polys` depend on."""
        names = {symbol.name for symbol in symbols_of(polys)}
        return [name for name in self.plant.parameters if name in names]

    def number(self, symbol: Symbol) -> float | None:
        """A parameter's value at an absolute step, unless it takes the time of day to know."""
        parameter = self.plant.parameters.get(symbol.name)
        if symbol.name not in self.arrays or (parameter and parameter.vary == "clock"):
            return None
        value = self.arrays[symbol.name]
        return float(
            (value if symbol.step is None else value[symbol.step : symbol.step + 1]).flat[
                symbol.entry
            ]
        )

    def planned(self, symbol: Symbol) -> bool:
        return symbol.name in self._planned_names

    @cached_property
    def _planned_names(self) -> set[str]:
        return {*self.plant.states, *self.plant.moves}

    def allowed(self, symbol: Symbol) -> Range:
        """The values that a symbol can take, by the plant file's limits."""
        if symbol.name not in self._allowed:
            return _CLOCK_RANGES.get(symbol.name, ANY)
        return self._allowed[symbol.name][symbol.entry]

    def usual(self, symbol: Symbol) -> Range:
        """The values that a symbol takes in ordinary operation."""
        if symbol.name not in self._usual:
            return _CLOCK_RANGES.get(symbol.name, (0.0, 0.0))
        return self._usual[symbol.name][symbol.entry]

    @cached_property
    def _allowed(self) -> dict[str, list[Range]]:
        plant = self.plant
        bounded = {**plant.moves, **plant.signals}  # a measured state may lie anywhere
        limits = {name: entry.limits((entry.width,)) for name, entry in bounded.items()}
        for name, parameter in plant.parameters.items():
            limits[name] = parameter.limits(self.values[name].shape)
        return {name: self._ranges(name, *ends) for name, ends in limits.items()}

    @cached_property
    def _usual(self) -> dict[str, list[Range]]:
        ends = {name: (value, value) for name, value in self.arrays.items()}
        for name, entry in self.fit.typical.items():
            mean, half = np.array(entry.mean), np.array(entry.scale) / 2
            ends[name] = (mean - half, mean + half)
        return {name: self._ranges(name, *pair) for name, pair in ends.items()}

    def _ranges(self, name: str, lower: np.ndarray, upper: np.ndarray) -> list[Range]:
        if name in self.plant.parameters and self.plant.slots(name):
            lower, upper = lower.min(axis=0), upper.max(axis=0)
        return list(zip(lower.ravel().tolist(), upper.ravel().tolist(), strict=True))
