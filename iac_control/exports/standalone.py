"""The functions that every `model.py` ends with. Their source is copied into it as it stands."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from itertools import product
from typing import Any
from zoneinfo import ZoneInfo

import pyomo.environ as pyo
from pyomo.core.expr import replace_expressions

# `model.py` gives these their values.
ACTIONS: list[str] = []
INPUTS: dict[str, tuple[str, str, int, int]] = {}
CLOCK: dict[str, tuple[float, Any]] = {}
VARIABLE_SCALING: dict[str, list[tuple[float, float]]] = {}
CONSTRAINT_SCALES: dict[str, list[float]] = {}
COST_SCALE = 1.0
STEPS, SAMPLE_TIME, TIMEZONE, CLOCK_INPUT = range(0), 0.0, "UTC", ""


def set_inputs(m: Any, inputs: dict[str, Any], time: datetime | None = None) -> None:
    """Set the measurements, by the names in INPUTS, and the clock.

    A present value also stands for the past and the forecast, unless those are given too.
    """
    if unknown := set(inputs) - {*INPUTS, CLOCK_INPUT}:
        raise KeyError(f"unknown inputs {sorted(unknown)}; choose from {list(INPUTS)}")
    for name, (attribute, role, rows, size) in INPUTS.items():
        if name not in inputs:
            continue
        values = _flatten(inputs[name])
        if len(values) != rows * size or not all(abs(value) < float("inf") for value in values):
            raise ValueError(f"{name} needs {rows} row(s) of {size} finite number(s)")
        for index, param in getattr(m, attribute).items():
            place = index if isinstance(index, tuple) else (index or 0,)
            step, entry = (0, *place) if role == "bias" else (*place, 0)[:2]
            row = {"past": step + rows, "forecast": step - 1}.get(role, 0)
            if 0 <= row < rows:
                param.value = values[row * size + entry]
    if time is not None or CLOCK_INPUT in inputs:
        _set_clock(m, _flatten(inputs[CLOCK_INPUT]) if time is None else _local_clock(time))


def _param(values: list[float], *axes: range) -> Any:
    """A mutable Param with its values listed in order, the last index fastest."""
    table = dict(zip(product(*axes), values, strict=True))
    return pyo.Param(*axes, mutable=True, initialize=table if axes else values[0])


def _local_clock(time: datetime) -> list[float]:
    """Local seconds since a Monday's midnight, at each of STEPS."""
    zone, monday = ZoneInfo(TIMEZONE), datetime(1970, 1, 5)
    now = time if time.tzinfo else time.replace(tzinfo=zone)
    now = now.astimezone(UTC if SAMPLE_TIME < 86_400 else zone)
    early = min(SAMPLE_TIME / 20, 30)
    times = [(now + timedelta(seconds=k * SAMPLE_TIME + early)).astimezone(zone) for k in STEPS]
    return [(local.replace(tzinfo=None) - monday).total_seconds() for local in times]


def _set_clock(m: Any, clock: list[float]) -> None:
    for attribute, (seconds, table) in CLOCK.items():
        for index, param in getattr(m, attribute).items():
            step, *entry = index if isinstance(index, tuple) else (index,)
            value = table[int((clock[STEPS.index(step)] / seconds + 1e-4) // 1) % len(table)]
            for axis in entry:
                value = value[axis]
            param.value = value


def _flatten(values: Any) -> list[float]:
    if (
        isinstance(values, Iterable)
        and getattr(values, "ndim", True)
        and not isinstance(values, str)
    ):
        return [number for entry in values for number in _flatten(entry)]
    return [float(values)]


def _get_scaling(table: dict[str, list[Any]], data: Any, default: Any) -> Any:
    """Look up a variable or constraint `data` by its component's name and its entry index."""
    entries, index = table.get(data.parent_component().name), data.index()
    return default if entries is None else entries[index[1] if isinstance(index, tuple) else 0]


def _normalize_model(m: Any) -> tuple[Any, dict[int, Any]]:
    """Restate `m` in centred and scaled variables, to which the solver's tolerances apply.

    Return that model, and an expression in it for each variable of `m`, by the variable's id.
    """
    normalized, substitutions = pyo.ConcreteModel(), {}
    normalized.variables, normalized.constraints = pyo.VarList(), pyo.ConstraintList()
    for variable in m.component_data_objects(pyo.Var):
        offset, scale = _get_scaling(VARIABLE_SCALING, variable, (0.0, 1.0))
        scaled = normalized.variables.add()
        scaled.bounds = [None if b is None else (b - offset) / scale for b in variable.bounds]
        substitutions[id(variable)] = variable.value if variable.fixed else offset + scale * scaled
    for constraint in m.component_data_objects(pyo.Constraint, active=True):
        scale = _get_scaling(CONSTRAINT_SCALES, constraint, 1.0)
        body = replace_expressions(constraint.body, substitutions) / scale
        lower, upper = (None if b is None else b / scale for b in (constraint.lb, constraint.ub))
        if pyo.is_potentially_variable(body):
            normalized.constraints.add((lower, body, upper))
        elif min(constraint.lslack(), constraint.uslack()) < -1e-6 * scale:
            raise ValueError(f"the inputs violate the constraint {constraint.name}")
    (objective,) = m.component_data_objects(pyo.Objective, active=True)
    cost = replace_expressions(objective.expr, substitutions) / COST_SCALE
    normalized.objective = pyo.Objective(expr=cost, sense=objective.sense)
    return normalized, substitutions


def solve(m: Any) -> dict[str, Any]:
    """The first actions, from the `ipopt` executable. Raises unless they are optimal."""
    options = {"tol": 1e-10, "compl_inf_tol": 1e-11, "bound_relax_factor": 1e-10}
    normalized, substitutions = _normalize_model(m)
    results = pyo.SolverFactory("ipopt").solve(normalized, options=options, load_solutions=False)
    pyo.assert_optimal_termination(results)
    normalized.solutions.load_from(results)
    for variable in m.component_data_objects(pyo.Var):
        value = pyo.value(substitutions[id(variable)], exception=False)
        variable.set_value(value, skip_validation=True)
    actions = {}
    for name in ACTIONS:
        planned = getattr(m, name)
        first = [planned[0]] if planned.dim() == 1 else list(planned[0, :])
        values = [
            min(max(v.value, v.lb if v.has_lb() else v.value), v.ub if v.has_ub() else v.value)
            for v in first
        ]
        actions[name] = values if planned.dim() > 1 else values[0]
    return actions
