"""The actor: natural-gradient steps through the MPC on replayed cost, ended by the critic."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import linalg

from iac_control.learn.chunks import in_chunks
from iac_control.learn.critic import Critic, CriticWeights
from iac_control.learn.experience import Experience
from iac_control.learn.policy import Policy
from iac_control.learn.replay import Rollouts
from iac_control.learn.space import EFFECT, Space
from iac_control.learn.tensors import TORCH, detached, tensors
from iac_control.plant.backend import Array, Backend
from iac_control.plant.layout import Situation

_MOMENTUM, _MEMORY, _METRIC_MEMORY = 0.8, 0.9, 0.8
_SURPRISE = 4.0  # a gradient longer than so many usual ones is cut down to that
_DAMPING = 0.03
_LONGEST_STEP = 1.5  # in its units, for a parameter that the metric has not seen at work
_LARGEST_FULL_METRIC = 400


@dataclass(frozen=True)
class Lookahead:
    cost_to_go: Array
    """For each replay: its cost, plus the critic's value where it ends."""
    regret: np.ndarray
    """Its mean cost per step, less what the log paid under the same disturbances."""
    end: Rollouts


def look_ahead(
    experience: Experience,
    policy: Policy,
    critic: tuple[Critic, CriticWeights],
    start: Rollouts,
    vectors: tuple[Array, np.ndarray],
    rng: np.random.Generator,
    xp: Backend,
) -> Lookahead:
    """Replay under the first of `vectors`, and then its aftermath under the second.

    Steps count alike, as they do in the verdict. The discount only sets the critic's reach.
    """
    steps = experience.length
    now = replace(start, known=start.known.map(xp.constant), actual=xp.constant(start.actual))
    parameters, costs, rows = xp.ones(now.actual) * vectors[0], [], []
    for count in range(steps):
        if count == experience.lookahead:
            parameters = xp.ones(now.actual) * xp.constant(vectors[1])
        rows.append(now.rows)
        moves = policy(now.known, parameters, xp)
        step = experience.replay.step(now, moves, experience.next_rows(now, rng), xp)
        costs.append(experience.price(step))
        now = step.after
    judge, weights = critic
    rest, solved = judge.q(weights, now.known.after(xp, policy(now.known, parameters, xp)), xp)
    if not solved.all():
        values = rest.detach().numpy() if xp is TORCH else rest
        highest = values[solved].max(initial=0.0) + experience.infeasibility_cost
        rest = xp.call(
            "where", xp.constant(solved), rest, xp.constant(np.full(len(solved), highest))
        )
    total = sum(costs, rest)
    if xp is TORCH:
        now = replace(now, known=detached(now.known), actual=now.actual.detach().numpy())
        costs = [cost.detach().numpy() for cost in costs]
    regret = np.zeros(len(start.rows))
    if steps:
        logged, _ = experience.replay.logged(np.concatenate(rows))
        regret = np.mean(costs - logged.reshape(steps, -1), axis=0)
    return Lookahead(total, regret, now)


def sensitivities(
    policy: Policy, vector: np.ndarray, situations: Situation, directions: np.ndarray
) -> np.ndarray:
    """For each situation, the gradient of its actions, in working ranges, along its direction."""
    design, qp = policy.design, policy.qp
    weights = TORCH.constant(directions / design.scales(design.plant.actions))

    def slopes(part: slice) -> tuple[np.ndarray]:
        each = TORCH.constant(np.tile(vector, (len(weights[part]), 1))).requires_grad_()
        actions = policy.actions(policy(tensors(situations[part]), each, TORCH))
        return (gradient((actions * weights[part]).sum(), each),)

    # The layer writes out every coefficient for each sample.
    (found,) = in_chunks(slopes, len(situations), qp.width + qp.rows.fixed.nnz)
    return np.nan_to_num(found, posinf=0, neginf=0)


def gradient(loss: torch.Tensor, parameters: torch.Tensor) -> np.ndarray:
    if not loss.requires_grad:
        return np.zeros(parameters.shape)
    return torch.autograd.grad(loss, parameters, materialize_grads=True)[0].numpy()


@dataclass(frozen=True)
class Actor:
    """A parameter vector whose steps are measured by how far they move the actions.

    That makes learning independent of the parameters' units and of how they overlap.
    """

    vector: np.ndarray
    velocity: np.ndarray
    metric: np.ndarray
    """The mean square change of the actions, as a form in the tuned entries, or its diagonal."""
    metric_weight: float = 0.0
    power: float = 0.0
    """The mean squared length of recent gradients."""
    power_weight: float = 0.0
    steps: int = 0

    @staticmethod
    def at(vector: np.ndarray, space: Space) -> Actor:
        size = len(space.columns)
        shape = (size, size) if size <= _LARGEST_FULL_METRIC else (size,)
        return Actor(vector, np.zeros(size), np.zeros(shape))

    def moved_to(self, vector: np.ndarray) -> Actor:
        """Somewhere else, where the old direction and metric count for nothing."""
        return Actor(vector, self.velocity * 0, self.metric * 0, steps=self.steps)

    def measured(
        self, policy: Policy, space: Space, situations: Situation, rng: np.random.Generator
    ) -> Actor:
        count = len(policy.design.scales(policy.design.plant.actions))
        signs = rng.choice([-1.0, 1.0], (len(situations), count)) / np.sqrt(count)
        slopes = sensitivities(policy, self.vector, situations, signs)[:, space.columns] / EFFECT
        latest = slopes.T @ slopes if self.metric.ndim == 2 else np.sum(slopes**2, axis=0)
        weight = _METRIC_MEMORY * self.metric_weight + 1
        metric = self.metric + (latest / len(slopes) - self.metric) / weight
        return replace(self, metric=metric, metric_weight=weight)

    def descend(self, by_vector: np.ndarray, space: Space, rate: float) -> Actor:
        slope = by_vector[space.columns]
        # An entry that presses on its bound takes no part, or it would bend the others' steps.
        at = self.vector[space.columns]
        slope[
            np.where(slope > 0, at <= space.lower[space.columns], at >= space.upper[space.columns])
        ] = 0
        length = float(slope @ self._natural(slope, space))
        if self.power and length > (most := _SURPRISE**2 * self.power):
            slope, length = slope * np.sqrt(most / length), most
        weight = _MEMORY * self.power_weight + 1
        power = self.power + (length - self.power) / weight
        # Each gradient is scaled as it comes, so that a surge does not echo in the momentum.
        velocity = _MOMENTUM * self.velocity + (1 - _MOMENTUM) * slope / (np.sqrt(power) + 1e-9)
        step = self._natural(velocity, space)
        step *= rate / max(1.0, np.abs(step / space.unit).max() / _LONGEST_STEP)
        vector = self.vector.copy()
        vector[space.columns] -= step
        return replace(
            self,
            vector=space.clip(vector),
            velocity=velocity,
            power=power,
            power_weight=weight,
            steps=self.steps + 1,
        )

    def _natural(self, slope: np.ndarray, space: Space) -> np.ndarray:
        unit, full = space.unit, self.metric.ndim == 2
        metric = self.metric * (np.outer(unit, unit) if full else unit**2)
        damping = _DAMPING * max(np.mean(metric.diagonal() if full else metric), 1 / len(unit))
        if full:
            return unit * linalg.solve(metric + damping * np.eye(len(unit)), unit * slope)
        return unit**2 * slope / (metric + damping)
