"""Every number of `parameters.json` as a named array with a unit."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from iac_control.plant.inputs import unused
from iac_control.store.design_files import ParameterFile

Kind = Literal["parameter", "model", "weight"]


@dataclass(frozen=True)
class NamedArray:
    name: str
    value: np.ndarray
    """If it varies, the first axis counts horizon steps, or samples from the period's start."""
    unit: str
    kind: Kind
    """One of the plant file's parameters, part of an identified model, or a weight of the MPC."""
    vary: Literal["constant", "stage", "clock"] = "constant"

    def entries(self) -> Iterator[tuple[tuple[int, ...], float]]:
        """Each number with its index, the last axis fastest."""
        return zip(np.ndindex(self.value.shape), self.value.ravel().tolist(), strict=True)


def named_arrays(file: ParameterFile) -> dict[str, NamedArray]:
    """The parameters under their own names, then the rest under names that are still free."""
    arrays = [
        NamedArray(name, _frozen(entry.value), entry.unit, "parameter", entry.vary)
        for name, entry in file.parameters.items()
    ]
    taken = set(file.parameters)
    arrays += [
        NamedArray(unused(name, taken), _frozen(value), unit, kind)
        for kind, found in _DERIVED.items()
        for name, value, unit in found(file)
    ]
    return {array.name: array for array in arrays}


def _models(file: ParameterFile) -> Iterator[tuple[str, Any, str]]:
    """next(state) = offset + the sum over inputs and lags of from_input[lag] @ input[k - lag]."""
    for state, models in file.models.items():
        own = file.variables[state]
        yield f"{state}_offset", np.reshape([arx.offset for arx in models], own.shape), own.unit
        terms = [
            (row, regressor, coefficient)
            for row, arx in enumerate(models)
            for regressor, coefficient in zip(arx.regressors, arx.coefficients, strict=True)
        ]
        for name in dict.fromkeys(regressor.name for _, regressor, _ in terms):
            source, used = file.variables[name], [term for term in terms if term[1].name == name]
            lags = 1 + max(regressor.lag for _, regressor, _ in used)
            table = np.zeros((lags, len(models), max(source.shape, default=1)))
            for row, regressor, coefficient in used:
                table[regressor.lag, row, regressor.entry] += coefficient
            unit = "" if own.unit == source.unit else per(own.unit or "1", source.unit)
            yield f"{state}_from_{name}", table.reshape(lags, *own.shape, *source.shape), unit


def _weights(file: ParameterFile) -> Iterator[tuple[str, Any, str]]:
    for name, ridge in file.ridge.items():
        shape, unit = file.variables[name].shape, file.variables[name].unit
        yield f"{name}_ridge", np.reshape(ridge.weight, shape), per("cost", unit and f"({unit})^2")
        yield f"{name}_ridge_centre", np.reshape(ridge.centre, shape), unit
    for name, price in file.limit_price.items():
        state = file.variables[name]
        yield f"{name}_limit_price", np.reshape(price, state.shape), per("cost", state.unit)


_DERIVED: dict[Kind, Any] = {"model": _models, "weight": _weights}


def entry_name(name: str, index: tuple[int, ...]) -> str:
    return f"{name}{list(index) or ''}"


def per(top: str, bottom: str) -> str:
    return f"{top} per {bottom}" if bottom else top


def _frozen(value: Any) -> np.ndarray:
    array = np.array(value, dtype=float)
    array.flags.writeable = False
    return array
