"""Whether each action's column is aligned in time with the measurements.

A column that is one row late looks like a plant with one sample less dead time, and fits as well.
Only the logged controller tells them apart: in an aligned log, it reacts within the same row.
"""

from dataclasses import dataclass

import numpy as np

from iac_control.logs.alignment import AVERAGED_NOTE, tags_of
from iac_control.logs.findings import Finding, Kind
from iac_control.model.channels import Channels, find_model_inputs, gather_history
from iac_control.model.estimator import hidden_states
from iac_control.model.partial_regression import Contribution, measure_contribution
from iac_control.model.responses import simulate_step_responses
from iac_control.model.stretches import thinned
from iac_control.model.tape import Tape

_MAX_ROWS, _MAX_LAGS, _ROWS_PER_REGRESSOR = 4_000, 4, 5
_SIGNIFICANCE = 1e-4
_REACTION_SHARE, _LATE_SHARE, _EARLY_SHARE = 0.02, 0.1, 0.5  # of the remaining variance


@dataclass(frozen=True)
class ActionTiming:
    is_aligned: np.ndarray
    """For each entry of the actions, whether the log shows that its column is not late."""
    findings: list[Finding]
    """The columns that are shown to be late or early."""


def check_action_timing(tape: Tape) -> ActionTiming:
    design, log, channels = tape.design, tape.log, Channels(tape.design.plant)
    actions, measured = channels.actions, channels.states[~hidden_states(design.plant)]
    logged = np.r_[measured, actions, channels.signals]
    rows = tape.rows[log.linked[tape.rows + 1] & (tape.rows > tape.first[tape.rows])]
    rows = thinned(rows, _MAX_ROWS)
    depth = min(len(rows) // (_ROWS_PER_REGRESSOR * len(logged)) - 1, _MAX_LAGS)
    if depth < 1:
        return ActionTiming(np.zeros(len(actions), bool), [])
    history = gather_history(log, rows + 1, depth + 1, tape.first)
    past, present, following = history[:, :-2], history[:, -2], history[:, -1]
    base, moves = past[..., logged].reshape(len(rows), -1), present[:, actions]

    # The sign tells feedback, which opposes a state's change, from the action causing that change.
    responses = simulate_step_responses(design, design.model_vector, design.plant.mpc.horizon)
    gains = responses.mean(axis=0)[: len(actions), measured] / present[:, measured].std(axis=0)
    gains = np.nan_to_num(gains.T, posinf=0, neginf=0)
    signals = present[:, channels.signals]
    to_states = measure_contribution(np.hstack([base, signals]), present[:, measured], moves)
    is_aligned = _is_material(to_states, _REACTION_SHARE)
    is_aligned &= np.sum(to_states.weights * gains, axis=0) < 0
    is_aligned |= _is_material(measure_contribution(base, signals, moves), _REACTION_SHARE)

    # A late column: the next row's action explains the change of the state up to that row.
    inputs = np.intersect1d(logged, list(find_model_inputs(design)))
    known, is_late = history[:, :-1, inputs].reshape(len(rows), -1), np.zeros(len(actions), bool)
    residuals, is_inexact = np.nan_to_num(tape.compute_residuals(rows)), tape.is_inexact[measured]
    for index in np.flatnonzero(~is_aligned):
        effect = measure_contribution(known, following[:, [actions[index]]], residuals[:, measured])
        has_plant_sign = effect.weights[0] * gains[:, index] > 0
        is_late[index] = np.any(_is_material(effect, _LATE_SHARE) & has_plant_sign & is_inexact)

    # An early column: the action reacts to a signal's next value, before it is available. So does
    # an action that was averaged over the sample time, without being early.
    unknown = _find_unpredictable_signals(tape, channels)
    base = np.hstack([base, present[:, measured], signals])
    is_early = _is_material(measure_contribution(base, following[:, unknown], moves), _EARLY_SHARE)
    notes = [f"{tag}: {AVERAGED_NOTE}" for tag in tags_of(design.plant.actions)]
    is_early &= [not log.notes.get(note) for note in notes]
    findings = [
        Finding(kind=Kind.MISALIGNED, subject=channels.labels[channel], fault=fault, remedy=remedy)
        for is_found, fault, remedy in [
            (
                is_late,
                "its column seems one row late: the plant responds before it changes.",
                "Shift it up, so that each row holds the move that was applied from then on.",
            ),
            (
                is_early,
                "its column seems one row early: it responds to a signal's next value.",
                "Shift it down, or make that signal a state if the action drives it.",
            ),
        ]
        for channel in actions[is_found]
    ]
    return ActionTiming(is_aligned, findings)


def _is_material(contribution: Contribution, min_share: float) -> np.ndarray:
    return (contribution.share > min_share) & (contribution.p_value < _SIGNIFICANCE)


def _find_unpredictable_signals(tape: Tape, channels: Channels) -> np.ndarray:
    signals = tape.design.plant.signals.values()
    is_held = [s.forecast == "hold" and not s.known_ahead for s in signals for _ in range(s.width)]
    return channels.signals[np.array(is_held, bool)]
