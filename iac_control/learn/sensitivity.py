"""How the first action answers to the horizon and to the parameters, and where it is fragile."""

from typing import NamedTuple

import numpy as np

from iac_control.learn.actor import sensitivities
from iac_control.learn.policy import Policy
from iac_control.learn.space import EFFECT, Space
from iac_control.model.parameters import Ensemble
from iac_control.plant.design import Design
from iac_control.plant.layout import Situation
from iac_control.plant.spec import width
from iac_control.qp.batches import Batches
from iac_control.qp.matrices import QP, Answers
from iac_control.store.verdict import Decay, Sensitivity

_SAMPLES = 64
_NEGLIGIBLE = 1e-6
_OFTEN = 0.2
_STEEP = 1e4  # working ranges of an action, for one usual cost added to its price


class _Responses(NamedTuple):
    data: np.ndarray
    solutions: Answers
    by_price: np.ndarray
    """The first action's gradient in the price of each variable."""


def decay(policy: Policy, vector: np.ndarray, situations: Situation) -> Decay:
    """The paper's exponentially decaying sensitivity, measured: the first action's response to
    a change of the prices at step k, with the rate that fits it."""
    return _decay(policy, _responses(policy, vector, situations).by_price)


def _decay(policy: Policy, by_price: np.ndarray) -> Decay:
    qp, horizon = policy.qp, policy.design.plant.mpc.horizon
    steps = np.array([-1 if s.step is None else s.step for s in qp.columns])
    states = np.array([s.name in policy.design.plant.states for s in qp.columns])
    steps = np.where([policy.design.planned(s) for s in qp.columns], steps - states, -1)
    sizes = [
        np.linalg.norm(by_price[:, np.flatnonzero(steps == k)], axis=1) for k in range(horizon)
    ]
    profile = np.mean(sizes, axis=1)
    profile = profile / (profile.max() or 1.0)
    seen = np.flatnonzero(profile > _NEGLIGIBLE)
    rate = np.exp(np.polyfit(seen, np.log(profile[seen]), 1)[0]) if len(seen) > 1 else None
    return Decay(by_step=profile.tolist(), rate=None if rate is None else min(float(rate), 1.0))


def diagnose(
    policy: Policy, vector: np.ndarray, space: Space, situations: Situation, ensemble: Ensemble
) -> Sensitivity:
    policy.smoothing, design = 0.0, policy.design
    few = situations[np.linspace(0, len(situations) - 1, _SAMPLES).astype(int)]
    responses = _responses(policy, vector, few)
    measured = _decay(policy, responses.by_price)
    slopes = sensitivities(policy, vector, situations, _directions(design, len(situations)))
    effect = np.sqrt(np.mean(slopes[:, space.columns] ** 2, axis=0)) * space.unit / EFFECT
    best, spread = ensemble.vectors[0], ensemble.vectors.std(axis=0)
    undetermined = np.zeros(len(vector), dtype=bool)
    for place in design.layout.parameters.values():
        undetermined[place] = spread[place] > 0.5 * np.abs(best[place]).max() + 1e-9
    undetermined[space.columns] = effect < 1e-3
    return Sensitivity(
        decay=measured,
        warnings=_irregularities(policy.qp, responses, measured),
        undetermined=_names(design, undetermined),
    )


def _directions(design: Design, count: int) -> np.ndarray:
    actions = width(design.plant.actions)
    return np.random.default_rng(0).choice([-1.0, 1.0], (count, actions)) / np.sqrt(actions)


def _responses(policy: Policy, vector: np.ndarray, situations: Situation) -> _Responses:
    qp, actions = policy.qp, policy.design.plant.actions
    solver = Batches(qp, derivatives=True)
    found = solver.solve(data := qp.data(situations, np.tile(vector, (len(situations), 1))))
    by_x = np.zeros_like(found.x)
    first = qp.locate({name: action.width for name, action in actions.items()}, range(1))[0]
    by_x[:, first] = _directions(policy.design, len(by_x))
    return _Responses(data, found, solver.differentiate(found, by_x)[:, qp.linear])


def _irregularities(qp: QP, responses: _Responses, measured: Decay) -> list[str]:
    """Where the conditions behind the decay (LICQ, and enough curvature) do not hold."""
    data, batch, by_price = responses
    dependent = 0
    for row, x in (
        zip(data[batch.solved], batch.x[batch.solved], strict=True) if qp.size <= 500 else ()
    ):
        matrix = qp.rows.at(row).toarray()
        active = matrix[np.abs(matrix @ x - row[qp.rhs]) < 1e-7]
        free = active[:, np.minimum(x - qp.lower, qp.upper - x) > 1e-7]
        dependent += int(np.linalg.matrix_rank(free, tol=1e-9) < len(active)) if free.size else 1
    shares = {
        "more limits bind than the plan needs, so gradients are one-sided": dependent / len(data),
        "only the ridge picks the move, so a tiny change of price can swing it; a cost on squared "
        "moves would calm it": np.mean(np.linalg.norm(by_price, axis=1) > _STEEP),
    }
    warnings = [
        f"In {share:.0%} of states, {what}." for what, share in shares.items() if share > _OFTEN
    ]
    if len(measured.by_step) > 3 and measured.by_step[-1] > 0.25:
        warnings.append(
            f"The last step of the plan still sways the first move ({measured.by_step[-1]:.0%} of "
            "the peak). A longer horizon or a terminal cost may do better."
        )
    return warnings


def _names(design: Design, flagged: np.ndarray) -> list[str]:
    names = []
    for name, entries in design.layout.unflatten(flagged).items():
        if name in design.values and entries.any():
            places = [", ".join(map(str, index)) for index in np.argwhere(entries)]
            names += [name] if entries.all() else [f"{name}[{place}]" for place in places]
    return names
