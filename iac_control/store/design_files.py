"""`plant.json` and `parameters.json`, which runs and bundles share."""

import math
from collections.abc import Mapping, Sized
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from iac_control.errors import InputError
from iac_control.plant.design import Design
from iac_control.plant.fields import Name, Nested, Table
from iac_control.plant.fit import Arx, Fit
from iac_control.plant.log_format import Timezone
from iac_control.plant.lowering import weights_for
from iac_control.plant.spec import Plant
from iac_control.store.folders import as_json, parse_json

PLANT, PARAMETERS = "plant.json", "parameters.json"
Bound = Annotated[
    float | list[Any] | None, Field(description="null, or a null entry, is no bound.")
]


class PlantFile(Plant):
    """The validated plant, with its scales, forecast profiles, observer and lags."""

    fit: Fit
    lags: NonNegativeInt
    """How many past samples the controller keeps."""


class LearnedParameter(Table):
    value: Nested
    """If it varies, the first axis counts horizon steps, or samples from the period's start."""
    shape: list[NonNegativeInt]
    unit: str
    min: Bound
    max: Bound
    vary: Literal["constant", "stage", "clock"]
    period: PositiveFloat | None
    """Seconds, counted from local midnight, and from Monday's for a week."""

    @model_validator(mode="after")
    def _value_fits(self) -> Self:
        value = np.array(self.value)
        if list(value.shape) != self.shape:
            raise ValueError(f"the value has shape {list(value.shape)}, not {self.shape}.")
        lower, upper = np.array(self.min, dtype=float), np.array(self.max, dtype=float)
        if np.any((value < lower) | (value > upper)):
            raise ValueError("the value lies outside its bounds.")
        if (self.vary == "clock") != (self.period is not None):
            raise ValueError('vary = "clock" and `period` go together.')
        return self


class Described(Table):
    """A state, action, auxiliary variable or signal."""

    shape: list[PositiveInt] = Field(max_length=1)
    unit: str


class Ridge(Table):
    """At steps k = 0 to N-1, each entry of a move costs discount^k * weight * (move - centre)^2."""

    weight: list[NonNegativeFloat]
    centre: list[float]


class ParameterFile(Table):
    """The learned parameters and the identified models, in plant units."""

    format: Literal[1]
    plant: str
    sample_time: PositiveFloat
    """Seconds."""
    timezone: Timezone
    horizon: PositiveInt
    discount: float = Field(gt=0, le=1)
    """The MPC's weight on step k is this to the power k."""
    parameters: dict[Name, LearnedParameter]
    models: dict[Name, list[Arx]]
    """For each identified state, the model of each of its entries."""
    ridge: dict[Name, Ridge]
    """The small cost on each action and auxiliary variable that makes the optimum unique."""
    limit_price: dict[Name, list[PositiveFloat]]
    """For each state with limits, what each entry pays per unit beyond them, at steps 1 to N.
    It is not discounted."""
    variables: dict[Name, Described]

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        for name, entry in self.parameters.items():
            slots = round(entry.period / self.sample_time) if entry.period else self.horizon
            if entry.vary != "constant" and entry.shape[:1] != [slots]:
                raise ValueError(f"parameters.{name}: it varies, so it needs {slots} rows.")
        widths = {name: math.prod(entry.shape) for name, entry in self.variables.items()}
        rows: list[tuple[str, Sized]] = [*self.limit_price.items(), *self.models.items()]
        rows += [(name, row) for name, r in self.ridge.items() for row in (r.weight, r.centre)]
        used = [r for models in self.models.values() for arx in models for r in arx.regressors]
        misfits = [name for name, row in rows if len(row) != widths.get(name)]
        misfits += [r.name for r in used if r.entry >= widths.get(r.name, 0)]
        if misfits:
            raise ValueError(f"variables.{misfits[0]}: it does not fit the numbers given for it.")
        return self


def design_files(design: Design) -> dict[str, bytes]:
    whole = PlantFile(**{**dict(design.plant), "fit": design.fit, "lags": design.layout.lags})
    return {PLANT: as_json(whole), PARAMETERS: as_json(parameter_file(design))}


def parameter_file(design: Design) -> ParameterFile:
    plant, weights = design.plant, design.fit.weights or weights_for(design)
    parameters = {
        name: LearnedParameter(
            value=design.values[name].tolist(),
            shape=list(design.values[name].shape),
            unit=entry.unit,
            min=_bound(entry.min),
            max=_bound(entry.max),
            vary=entry.vary,
            period=entry.period,
        )
        for name, entry in plant.parameters.items()
    }
    return ParameterFile(
        format=1,
        plant=plant.name,
        sample_time=plant.sample_time,
        timezone=plant.timezone,
        horizon=plant.mpc.horizon,
        discount=plant.mpc.discount,
        parameters=parameters,
        models=design.models,
        ridge={
            name: Ridge(weight=weights.ridge[name], centre=weights.centre[name])
            for name in plant.moves
        },
        limit_price={
            name: (weights.limit_price / design.scales([name])).tolist()
            for name, state in plant.states.items()
            if np.isfinite(state.limits((state.width,))).any()
        },
        variables={
            n: Described(shape=list(v.shape), unit=v.unit) for n, v in plant.variables.items()
        },
    )


def _bound(limit: Any) -> Any:
    return np.where(np.isfinite(limit), limit, np.array(None)).tolist()


def read_design(folder: Path, files: Mapping[str, bytes], remedy: str) -> Design:
    plant = parse_json(PlantFile, files[PLANT], folder / PLANT, remedy)
    learned = parse_json(ParameterFile, files[PARAMETERS], folder / PARAMETERS, remedy)
    values = {name: np.array(entry.value) for name, entry in learned.parameters.items()}
    shapes = {name: plant.initial(name).shape for name in plant.parameters}
    identified = {name for name, entry in plant.dynamics.items() if entry.inputs is not None}
    if {n: v.shape for n, v in values.items()} != shapes or set(learned.models) != identified:
        raise InputError(f"{folder / PARAMETERS}: it belongs to another plant. {remedy}")
    return Design(plant, plant.fit, {name: values[name] for name in shapes}, learned.models)
