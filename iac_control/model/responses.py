"""Step responses of the fitted model: what an engineer looks at before trusting it."""

from dataclasses import replace

import numpy as np

from iac_control.model.estimator import plant_model
from iac_control.model.findings import StepResponse
from iac_control.model.linear import Linearisation, powers, usual_situation
from iac_control.model.parameters import Ensemble
from iac_control.plant.algebra import symbols_of
from iac_control.plant.backend import NUMPY
from iac_control.plant.design import Design
from iac_control.plant.spec import labels, width

_STEP = 0.01  # of an input's range
_LONGEST = 4_095  # samples of a curve
_DOUBLINGS = 20  # a response has a million samples to settle
_STARTED = 1e-3  # of the response's peak
_RISEN = 1 - np.exp(-1)
_POINTS = 60


def step_responses(design: Design, ensemble: Ensemble) -> list[StepResponse]:
    """The response of each state to each input that reaches it, around their usual values."""
    plant, linear = design.plant, Linearisation(design)
    vectors, scale = ensemble.vectors[: None if ensemble.varies else 1], design.scales(plant.states)
    onsets = np.array([simulate_step_responses(design, vector) for vector in vectors]) / scale
    curves = np.empty((onsets.shape[1] + _LONGEST, *onsets.shape[2:]))
    finals = np.empty_like(onsets[:, 0])
    with np.errstate(all="ignore"):
        # Once the step has reached every lag, the changes follow the plant's own dynamics.
        for block in linear.blocks:
            columns, count = block.columns, len(block.columns)
            places, lags = np.array(block.slots).T
            for member, (vector, onset) in enumerate(zip(vectors, onsets, strict=True)):
                transition = linear.transition(block, vector)
                change = onset[-1 - lags, :, places] - onset[-2 - lags, :, places]
                finals[member][:, columns] = (
                    onset[-1][:, columns] + _rest(transition, change)[:count].T
                )
                if not member:
                    later = onset[-1][:, columns] + _course(transition, change, count)
                    curves[..., columns] = np.concatenate([onset[..., columns], later])
        curves, finals = curves * scale, finals * scale
    used = {s.name for s in symbols_of(p for row in design.equations.replay.values() for p in row)}
    inputs = {**plant.actions, **plant.signals}
    owners = [name for name, variable in inputs.items() for _ in range(variable.width)]
    return [
        _describe(state, source, curves[:, j, i], finals[:, j, i], plant.sample_time)
        for i, state in enumerate(labels(plant.states))
        for j, source in enumerate(labels(inputs))
        if owners[j] in used
        and (np.any(np.abs(curves[:, j, i]) > 0) or np.any(np.abs(finals[:, j, i]) > 0))
    ]


def simulate_step_responses(design: Design, vector: np.ndarray, extra_steps: int = 0) -> np.ndarray:
    """Return the responses to unit steps in the actions and signals: (steps, inputs, states).

    They end `extra_steps` after the step has reached every lag of the model.
    """
    plant, model, lags = design.plant, plant_model(design), design.layout.lags
    sizes, actions = _STEP * design.scales([*plant.actions, *plant.signals]), width(plant.actions)
    steps = np.eye(len(sizes) + 1, len(sizes), -1) * sizes
    now = usual_situation(design, len(steps))
    paths, parameters = [now.states[:, -1]], np.broadcast_to(vector, (len(steps), len(vector)))
    level = design.means(plant.signals) + steps[:, actions:]
    for row in range(lags, -1 - extra_steps, -1):
        if row >= 0:
            now.moves[:, row, :actions] += steps[:, :actions]
            now.signals[:, row:] = level[:, None]
        paths.append(model(now, parameters))
        now = replace(now, states=NUMPY.concat([now.states[:, 1:], paths[-1][:, None]]))
    return (np.array(paths)[:, 1:] - np.array(paths)[:, :1]) / sizes[:, None]


def _course(transition: np.ndarray, change: np.ndarray, count: int) -> np.ndarray:
    """The running sum of the changes that follow `change`, for the first `count` slots."""
    rows = powers(transition, np.arange(count), _LONGEST + 1)[1:]
    return np.cumsum(rows @ change, axis=0).mT


def _rest(transition: np.ndarray, change: np.ndarray) -> np.ndarray:
    """The sum of all the changes that follow `change`, or NaN where they do not die away."""
    total = transition @ change
    for _ in range(_DOUBLINGS):
        total, transition = total + (latest := transition @ total), transition @ transition
    return np.where(np.isfinite(total) & (np.abs(latest) <= 1e-6 * np.abs(total)), total, np.nan)


def _describe(
    state: str, source: str, curve: np.ndarray, finals: np.ndarray, sample_time: float
) -> StepResponse:
    curve, gain = np.nan_to_num(curve).clip(-1e12, 1e12), finals[0]
    settles, first = bool(np.isfinite(gain)), int(np.argmax(curve != 0))
    # A response that grows for ever is measured against its own beginning.
    peak = np.abs(curve if settles else curve[: first + 20]).max()
    start, rise = int(np.argmax(np.abs(curve) > _STARTED * peak)) - 1, None
    shown = min(len(curve), start + _POINTS)
    if settles and abs(gain) > _STARTED * peak and np.max(curve / gain) > _RISEN:
        share = curve / gain
        after = int(np.argmax(share >= _RISEN))
        rise = np.interp(_RISEN, share[after - 1 : after + 1], [after - 1, after]) - start
        shown = min(len(curve), int(np.flatnonzero(np.abs(share - 1) > 0.01)[-1]) + 3)
    samples = np.unique(np.linspace(0, shown - 1, _POINTS).round().astype(int))
    return StepResponse(
        state=state,
        input=source,
        gain=gain if settles else None,
        gain_spread=finals.std() if np.isfinite(finals).all() else None,
        dead_time=start * sample_time if peak else None,
        time_constant=None if rise is None else rise * sample_time,
        times=(samples * sample_time).tolist(),
        values=curve[samples].tolist(),
    )
