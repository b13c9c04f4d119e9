"""The check of a plant file against its logs, which `check` shows and `train` stores."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from iac_control.errors import InputError
from iac_control.logs.alignment import align, tags_of
from iac_control.logs.findings import Finding, Kind, spell
from iac_control.logs.health import coverage, log_findings, tag_findings, unused_findings
from iac_control.logs.log import Log
from iac_control.logs.reading import read_samples
from iac_control.model.audit import residual_dependence
from iac_control.model.channels import find_fitted_inputs
from iac_control.model.estimator import hidden_states
from iac_control.model.excitation import dependent_actions, find_collinear_actions
from iac_control.model.findings import Checkup, PredictionError, StepResponse
from iac_control.model.fitting import first_held_out, fit_plant, prediction_errors
from iac_control.model.linear import Linearisation, spectral_radius
from iac_control.model.outliers import find_input_spikes, find_jumps, remove_outliers
from iac_control.model.parameters import Ensemble
from iac_control.model.responses import step_responses
from iac_control.model.stretches import runs_of
from iac_control.model.tape import Tape
from iac_control.model.timing import ActionTiming, check_action_timing
from iac_control.plant.file import as_plant
from iac_control.plant.spec import Plant, labels

_MEMBERS, _ROWS = 8, 2_000
_UNCERTAIN = 0.5  # a gain's spread, as a share of it
_GROWING = 1.005  # a sample


def check(plant: str | PathLike[str] | Mapping[str, Any] | Plant, logs: Any) -> Checkup:
    """Read logs, fit the model as `train` would, and say what stands in the way of learning.

    Logs that can be read but not learned from give a finding of the kind "unusable".
    """
    plant, covered = as_plant(plant), None
    samples = read_samples(plant, logs)
    findings = tag_findings(plant, samples) + unused_findings(plant, samples.offered, logs)
    try:
        log = align(plant, samples)
        del samples
        covered, early = coverage(plant, log), np.arange(first_held_out(log) + 1)
        log, screened = _clean_log(plant, log)
        findings += screened
        with threadpool_limits(1), np.errstate(all="ignore"):
            fitted = fit_plant(plant, log.take(early), _MEMBERS, np.random.default_rng(0))
            return check_up(Tape(fitted.design, log), fitted.ensemble, findings)
    except InputError as error:
        fatal = Finding(kind=Kind.UNUSABLE, subject="training", fault=str(error), remedy="")
        return Checkup(findings=[*findings, fatal], coverage=covered)


def read_checked(plant: Plant, logs: Any) -> tuple[Log, list[Finding]]:
    """The log, with the findings about it that need no model."""
    samples = read_samples(plant, logs)
    log, findings = _clean_log(plant, align(plant, samples))
    return log, tag_findings(plant, samples) + findings


def _clean_log(plant: Plant, log: Log) -> tuple[Log, list[Finding]]:
    """Return `log` without its outliers, and the findings about its rows."""
    cleaned, outliers = remove_outliers(plant, log)
    return cleaned, outliers + log_findings(plant, replace(cleaned, filled=log.filled))


def find_log_defects(tape: Tape, timing: ActionTiming) -> list[Finding]:
    """Return the findings with which no model that is fitted to this log can be trusted."""
    jumps = find_jumps(tape.design.plant, tape.log, find_fitted_inputs(tape.design))
    return [*jumps, *timing.findings, *find_collinear_actions(tape)]


def check_up(tape: Tape, ensemble: Ensemble, earlier: Sequence[Finding]) -> Checkup:
    """The same for a model that is already fitted, given the `earlier` findings about its log."""
    plant, log = tape.design.plant, tape.log
    responses, late = (
        step_responses(tape.design, ensemble),
        tape.rows[tape.rows >= first_held_out(log)],
    )
    errors = prediction_errors(tape, _sample(late)) if len(late) else {}
    hidden = dict(zip(labels(plant.states), hidden_states(plant), strict=True))
    predictions = {name: error for name, error in errors.items() if not hidden[name]}
    still = [finding.subject for finding in earlier if finding.kind == Kind.NEVER_MOVES]
    defects = find_log_defects(tape, check_action_timing(tape))
    named = {(finding.kind, finding.subject) for finding in defects}
    findings = [
        *earlier,
        *defects,
        *find_input_spikes(plant, log, find_fitted_inputs(tape.design)),
        *(f for f in dependent_actions(tape.design, log) if (f.kind, f.subject) not in named),
        *_find_short_horizons(plant, responses),
        *_uncertain_gains(plant, responses, still),
        *_dependent_residuals(tape),
        *_poor_fits(tape, predictions),
    ]
    return Checkup(
        findings=findings,
        coverage=coverage(plant, log),
        responses=responses,
        predictions=predictions,
    )


def _sample(rows: np.ndarray) -> np.ndarray:
    grid, real = runs_of(rows, _ROWS, _ROWS)
    return grid[real]


def _uncertain_gains(
    plant: Plant, responses: list[StepResponse], still: list[str]
) -> Iterator[Finding]:
    """Of the actions whose tags are not among those that stand `still`."""
    for action, tag in zip(labels(plant.actions), tags_of(plant.actions), strict=True):
        own = [response for response in responses if response.input == action and tag not in still]
        if own and all(
            r.gain is not None and r.gain_spread and r.gain_spread > _UNCERTAIN * abs(r.gain)
            for r in own
        ):
            yield Finding(
                kind=Kind.UNCERTAIN_GAIN,
                subject=action,
                fault="the log shows no clear gain from it to any state.",
                remedy="Add a log with larger or longer steps in it, or give the model.",
            )


def _find_short_horizons(plant: Plant, responses: list[StepResponse]) -> Iterator[Finding]:
    horizon = plant.mpc.horizon * plant.sample_time
    for action in labels(plant.actions):
        dead_times = [
            r.dead_time for r in responses if r.input == action and r.dead_time is not None
        ]
        # The stage cost sees a state from the step after its change, unless it uses next().
        if dead_times and 0 < (dead_time := min(dead_times)) >= horizon - plant.sample_time:
            yield Finding(
                kind=Kind.SHORT_HORIZON,
                subject=action,
                fault=f"the horizon, {spell(horizon)}, does not pass its dead time, "
                f"{spell(dead_time)}, so the MPC cannot see what it does.",
                remedy="Raise `mpc.horizon` to cover the dead time and the time constant.",
            )


def _dependent_residuals(tape: Tape) -> Iterator[Finding]:
    rows = _sample(tape.rows)
    for name in residual_dependence(tape, rows, tape.innovations(rows) * tape.is_inexact):
        yield Finding(
            kind=Kind.RESIDUALS,
            subject=name,
            fault="the errors of its model depend on the action, so replay misjudges others.",
            remedy="Mend its dynamics, or give a `replay` form with the saturation or loss.",
        )


def _poor_fits(tape: Tape, predictions: dict[str, PredictionError]) -> Iterator[Finding]:
    design, linear = tape.design, Linearisation(tape.design)
    states, names = design.plant.states, labels(design.plant.states)
    owners = [name for name, state in states.items() for _ in range(state.width)]
    for block in linear.blocks:
        grows = spectral_radius(linear.transition(block, design.model_vector)) > _GROWING
        for column in block.columns:
            errors = predictions.get(names[column])
            if grows and design.plant.dynamics[owners[column]].identify is not None:
                yield Finding(
                    kind=Kind.UNSTABLE,
                    subject=names[column],
                    fault="its identified model is unstable.",
                    remedy="Unless the plant is, an input is missing or the log is too short.",
                )
            # An unstable plant outruns any model of it, so only its first step is judged.
            elif errors and errors.model[at := 0 if grows else -1] > errors.no_change[at] > 0:
                yield Finding(
                    kind=Kind.POOR_FIT,
                    subject=names[column],
                    fault=f"its model misses held-out data by {errors.model[at]:.3g}, and "
                    f"assuming no change misses by {errors.no_change[at]:.3g}.",
                    remedy="Add the inputs that it lacks, or give a log of the plant as it is now.",
                )
