"""Testing the fitted model against the log."""

import numpy as np
from scipy import special

from iac_control.model.estimator import plant_model
from iac_control.model.tape import Tape
from iac_control.plant.spec import labels, width

_SIGNIFICANCE = 1e-3
_MATERIAL, _SLIGHT = 0.25, 0.05  # of what the model says that the actions do
_SHARE = 0.05  # of the residuals' variance


def residual_dependence(tape: Tape, rows: np.ndarray, residuals: np.ndarray) -> list[str]:
    """The states whose residuals depend on the action, both clearly and by enough to matter."""
    design, actions = tape.design, _standard(tape.log.actions[rows])
    if design.fit.observer.state_gain is not None:
        # Sensor noise echoes in the residuals and reaches the action through feedback. The
        # estimator's errors are free of that echo.
        residuals = tape.innovations(rows) * np.any(residuals, axis=0)
    states = _standard(tape.states[rows])
    others = np.hstack([np.ones((len(rows), 1)), states, _standard(tape.log.signals[rows])])
    crossed = (actions[:, :, None] * states[:, None]).reshape(len(rows), -1)
    both = np.hstack([others, actions, actions**2, actions**3, crossed[:, : len(rows) // 20]])
    finite = np.nan_to_num(residuals, posinf=0, neginf=0)
    (plain, few), (rich, many) = _unexplained(others, finite), _unexplained(both, finite)
    if not few < many < len(rows) - 5:
        return []
    explained = np.maximum(plain - rich, 0)
    ratio = explained / (many - few) / np.maximum(rich / (len(rows) - many), 1e-300)
    clear = special.fdtrc(many - few, len(rows) - many, ratio) < _SIGNIFICANCE
    acted, model = tape.acted(rows), plant_model(design)
    parameters = np.broadcast_to(design.model_vector, (len(rows), len(design.vector)))
    with_actions = model(acted, parameters)
    acted.moves[:, :, : width(design.plant.actions)] = tape.log.actions[rows].mean(axis=0)
    effect = np.var(with_actions - model(acted, parameters), axis=0)
    material = explained > np.maximum(_MATERIAL**2 * effect, _SHARE * finite.var(axis=0))
    # Where the action explains most of the error, the model is wrong, not the log noisy.
    material |= explained > np.maximum(_SLIGHT**2 * effect, plain / 2)
    return [
        name
        for name, flagged in zip(labels(design.plant.states), clear & material, strict=True)
        if flagged
    ]


def _standard(columns: np.ndarray) -> np.ndarray:
    spread = columns.std(axis=0)
    return (columns - columns.mean(axis=0)) / np.where(spread > 1e-8, spread, np.inf)


def _unexplained(inputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, int]:
    """The mean square that a regression leaves, and how many inputs it could use."""
    weights, _, rank, _ = np.linalg.lstsq(inputs, targets, rcond=1e-6)
    return np.mean((targets - inputs @ weights) ** 2, axis=0), int(rank)
