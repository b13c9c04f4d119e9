"""Whether the logged actions vary enough, on their own, to show what they do."""

import numpy as np
from scipy.spatial import KDTree

from iac_control.logs.findings import Finding, Kind
from iac_control.logs.log import Log
from iac_control.model.channels import (
    Channels,
    find_fitted_inputs,
    find_model_inputs,
    gather_history,
)
from iac_control.model.estimator import hidden_states
from iac_control.model.partial_regression import regress_out, standardize
from iac_control.model.regression import Regression
from iac_control.model.stretches import Stretches, thinned, with_history
from iac_control.model.tape import Tape
from iac_control.plant.design import Design
from iac_control.plant.spec import labels, width

_ROWS = 4_000
_ROWS_PER_CHANNEL = 15
_COLLINEAR = 0.05  # of an action's variance, left by the signals
_WHITE = 0.5  # the autocorrelation of what is left
_UNEXPLAINED = 0.05, 0.2  # of the variance of an action, and of its moves


def dependent_actions(design: Design, log: Log) -> list[Finding]:
    """The actions that a fixed law makes of the states and of the signals that drive them.

    Any other signal, such as a setpoint, excites the plant through the action.
    """
    plant = design.plant
    is_input = np.isin(Channels(plant).signals, list(find_model_inputs(design)))
    count, rows = width(plant.actions), with_history(log, 2)
    if len(rows) < _ROWS_PER_CHANNEL * (width(plant.states | plant.actions | plant.signals)):
        return []
    hidden = hidden_states(plant)
    states = log.states[:, ~hidden] if hidden.any() else log.states
    data = Stretches.of([log.actions, states, log.signals[:, is_input]], rows, 2, _ROWS)
    regression, others = Regression(data), range(count, len(data.values))
    present = data.lagged(data.values, 0)[:, data.real].T
    moving, repeated = present[:, :count].std(axis=0) > 0.5, _repeated(present, count)
    return [
        Finding(
            kind=Kind.FOLLOWS_STATE,
            subject=name,
            fault="this action is a pure function of the states and signals.",
            remedy="The log can hardly tell its effect from theirs: add a log with setpoint "
            "changes, manual moves or another tuning, or give the model.",
        )
        for action, name in enumerate(labels(plant.actions))
        if moving[action] and (repeated[action] or regression.locked(action, others))
    ]


def find_collinear_actions(tape: Tape) -> list[Finding]:
    """Return a finding for each action that is a linear function of other inputs, plus noise.

    Such noise may be the logger's and not the actuator's. The fit then credits the action's effect
    to the input that it follows, with a spread that is far too small.
    """
    design, channels = tape.design, Channels(tape.design.plant)
    rows = thinned(tape.rows[tape.rows > tape.first[tape.rows]], _ROWS)
    inputs = sorted(find_fitted_inputs(design))
    sources = np.intersect1d(inputs, channels.signals)
    if not len(sources) or len(rows) < _ROWS_PER_CHANNEL * len(sources):
        return []
    history, findings = gather_history(tape.log, rows, 1, tape.first), []
    for action in np.intersect1d(inputs, channels.actions):
        values = history[..., action]
        now, before = (regress_out(history[:, i, sources], values[:, i])[0] for i in (1, 0))
        if now.var() < _COLLINEAR * values.var() and now @ before <= _WHITE * (now @ now):
            closeness = np.abs(standardize(values[:, 1:]).T @ standardize(history[:, 1, sources]))
            findings.append(
                Finding(
                    kind=Kind.FOLLOWS_STATE,
                    subject=channels.labels[action],
                    fault=f"apart from noise, this action follows "
                    f"{channels.labels[sources[closeness.argmax()]]}.",
                    remedy="The log cannot tell their effects apart: add a log with manual "
                    "moves or another tuning, or give the model.",
                )
            )
    return findings


def _repeated(present: np.ndarray, actions: int) -> np.ndarray:
    """Whether each action is the same as in the most alike situation of the log's other half."""
    early, late = np.array_split(present, 2)
    alike = KDTree(early[:, actions:]).query(late[:, actions:], eps=0.5)[1]
    misses = np.mean((early[alike, :actions] - late[:, :actions]) ** 2, axis=0) / 2
    # A plant at rest ties its actions to its states as well, so the moves must be explained too.
    sizes = np.var(late[:, :actions], axis=0), np.var(np.diff(late[:, :actions], axis=0), axis=0)
    return misses < np.min(np.transpose(sizes) * _UNEXPLAINED, axis=1)
