"""From a plant file and a log to the starting point: the initial MPC with its model identified."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage, optimize

from iac_control.errors import InputError
from iac_control.logs.log import Log
from iac_control.model.estimator import get_estimator_equations, hidden_states, plant_model
from iac_control.model.findings import PredictionError
from iac_control.model.forecast import fit_profiles
from iac_control.model.identification import identify
from iac_control.model.observer import Filters
from iac_control.model.parameters import Ensemble, fit_parameters, fitted_names, stable_rivals
from iac_control.model.stretches import columns_of, runs_of, thinned
from iac_control.model.tape import Tape
from iac_control.plant.backend import NUMPY
from iac_control.plant.design import Design, typical
from iac_control.plant.lowering import weights_for
from iac_control.plant.spec import Plant, labels, spans

_FITTED_SHARE = 0.75
_STEPS_AHEAD = (12, 48)
_SCORED_ROWS = 2_000
_SAMPLE_ROWS = 10_000
_TYPICAL_ROWS = 200_003


@dataclass(frozen=True)
class Fitted:
    design: Design
    ensemble: Ensemble


def first_held_out(log: Log) -> int:
    """The row from which the log is kept for judging the model and the controller."""
    transitions = log.transitions
    return int(transitions[int(len(transitions) * _FITTED_SHARE)])


def fit_plant(plant: Plant, log: Log, members: int, rng: np.random.Generator) -> Fitted:
    hidden, ranges = hidden_states(plant), {}
    for name, variable in plant.variables.items():
        logged = name not in plant.auxiliary and getattr(variable, "measured", True)
        samples = thinned(columns_of(plant, log, name), _TYPICAL_ROWS) if logged else None
        ranges[name] = typical(variable, samples)
    found = identify(plant, _drop_filled_runs(log), members - 1, rng)
    design = Design.initial(plant).with_fit(typical=ranges, profiles=fit_profiles(plant, log))
    design = replace(design, models=found.models)
    tape = Tape(design.with_fit(rivals=stable_rivals(design, found.rivals)), log)
    if not len(tape.rows):
        raise InputError(
            f"no trajectory of the log is longer than the {tape.design.layout.lags} samples that "
            "the formulas look back. Give a log with fewer gaps."
        )
    if hidden.any():
        # A first fit, on a sample of the log, shows where the states that are not measured lie.
        grid, real = runs_of(tape.rows, _SAMPLE_ROWS, _SAMPLE_ROWS)
        around = grid[real][:, None] + np.arange(-tape.design.layout.lags, 2)
        sample = log.take(np.unique(around.clip(0)))
        first = _fit_model(Tape(_at_rest(tape), sample), 1, rng).design
        tape = Tape(_with_estimates(Tape(first, sample)), sample)
    fitted = _fit_model(tape, members, rng)
    design = _with_estimates(Tape(fitted.design, tape.log)) if hidden.any() else fitted.design
    return Fitted(design.with_fit(weights=weights_for(design)), fitted.ensemble)


def _drop_filled_runs(log: Log) -> Log:
    """Return `log` without its runs of three or more filled rows, unless they are most of it.

    A shorter run is kept, since a cut costs the model's whole history after it.
    """
    is_dropped = ndimage.binary_opening(log.filled, np.ones(3, bool))
    return log.take(np.flatnonzero(~is_dropped)) if 0 < is_dropped.mean() < 0.5 else log


def _fit_model(tape: Tape, members: int, rng: np.random.Generator) -> Fitted:
    """The parameters of the dynamics, and the observer that goes with them."""
    design, ensemble = tape.design, fit_parameters(tape, members, rng)
    best, filters = ensemble.vectors[0], Filters(tape, get_estimator_equations(design))
    filters.tune(best, design.plant.mpc.horizon)
    values = design.layout.unflatten(best)
    identified = {name: values[name].tolist() for name in fitted_names(design)}
    design = design.with_vector(best).with_fit(
        identified=identified, observer=filters.observer(best)
    )
    return Fitted(design, ensemble)


def _at_rest(tape: Tape) -> Design:
    """The design with each unmeasured state's mean where it would hold the plant stillest."""
    design, rows = tape.design, thinned(tape.rows, 200)
    model, acted, states = plant_model(design), tape.acted(rows), design.plant.states
    hidden, scale = hidden_states(design.plant), design.scales(states)
    parameters = np.broadcast_to(design.model_vector, (len(rows), len(design.vector)))

    def drift(values: np.ndarray) -> np.ndarray:
        acted.states[..., hidden] = values
        return np.nan_to_num(np.mean(model(acted, parameters) - acted.states[:, -1], 0) / scale)

    means = design.means(states)
    slopes = optimize.approx_fprime(means[hidden], drift, 1e-3 * scale[hidden])
    means[hidden] -= np.linalg.lstsq(slopes.reshape(len(scale), -1), drift(means[hidden]), 1e-6)[0]
    return _with_hidden_ranges(design, means[None])


def _with_estimates(tape: Tape) -> Design:
    """The design with the ranges and the cold start that the estimates on `tape` suggest."""
    design = _with_hidden_ranges(tape.design, tape.states)
    hidden, scale = hidden_states(design.plant), design.scales(design.plant.states)
    distances = (tape.states - design.means(design.plant.states)) / scale
    weights = np.linalg.lstsq(distances * ~hidden, distances * hidden, 1e-2)[0]
    start_gain = (weights * scale / scale[:, None]).tolist()
    return design.with_fit(
        observer=design.fit.observer.model_copy(update={"start_gain": start_gain})
    )


def _with_hidden_ranges(design: Design, states: np.ndarray) -> Design:
    variables = design.plant.states
    ranges = {
        name: typical(variables[name], states[:, columns])
        for name, columns in spans(variables).items()
        if not variables[name].measured
    }
    return design.with_fit(typical=design.fit.typical | ranges)


def prediction_errors(tape: Tape, rows: np.ndarray) -> dict[str, PredictionError]:
    """Each state's errors across the horizon, with actions and signals as logged.

    They end early where no trajectory is long enough. A state that is not measured is compared
    with its later estimates.
    """
    plant = tape.design.plant
    steps = int(np.clip(plant.mpc.horizon, *_STEPS_AHEAD))
    log, model, vector = tape.log, plant_model(tape.design), tape.design.model_vector
    rows = thinned(rows, _SCORED_ROWS)
    belief = tape.situations(rows)
    states, bias, start = belief.states, belief.bias * tape.has_innovations, tape.states[rows]
    errors: list[list[np.ndarray]] = []
    while len(rows) and len(errors) < steps:
        parameters = np.broadcast_to(vector, (len(rows), len(vector)))
        predicted = model(replace(tape.acted(rows), states=states), parameters) + bias
        states, rows = NUMPY.concat([states[:, 1:], predicted[:, None]]), rows + 1
        errors.append(
            [np.sqrt(np.mean((p - tape.states[rows]) ** 2, 0)) for p in (predicted, start)]
        )
        going = log.linked[rows]
        states, bias, start, rows = states[going], bias[going], start[going], rows[going]
    modelled, unchanged = np.nan_to_num(errors, nan=1e300, posinf=1e300).transpose(1, 2, 0)
    return {
        name: PredictionError(model=modelled[i].tolist(), no_change=unchanged[i].tolist())
        for i, name in enumerate(labels(plant.states))
    }
