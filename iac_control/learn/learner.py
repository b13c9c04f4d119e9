"""One iteration of learning, the same for every method: the critic, the actor, the target."""

from dataclasses import dataclass, replace

import numpy as np

from iac_control.errors import InputError
from iac_control.learn.actor import Actor, Lookahead, gradient, look_ahead
from iac_control.learn.critic import Critic, CriticWeights
from iac_control.learn.experience import Experience
from iac_control.learn.features import state_terms
from iac_control.learn.method import Method
from iac_control.learn.policy import Policy
from iac_control.learn.replay import Rollouts
from iac_control.learn.settings import Settings
from iac_control.learn.space import Probe, Space
from iac_control.learn.temporal_difference import CriticFit, TemporalDifference
from iac_control.learn.tensors import TORCH
from iac_control.plant.backend import NUMPY
from iac_control.plant.layout import Situation

_STEPS = 80
_CRITIC_BATCH, _STATE_BATCH = 40, 64
_CRITIC_EVERY = 4  # gradient steps for each fit of the critic, where replay carries the actor
_PROBE_EVERY = 8
_GREEDY_SHARE = 0.5
_SMOOTHING = (1e-4, 1e-7)  # at the first gradient step, and at the last
_REGRET_MEMORY = 0.8
_MAX_SKIPPED_SHARE = 0.25  # of all gradient steps
NON_FINITE_GRADIENT = (
    "the gradient of the replayed cost was not finite. Guard the divisions, roots and logarithms "
    "of the formulas with where() or maximum(), and bound the states of an unstable plant."
)


@dataclass(frozen=True)
class State:
    """All that changes as learning goes on. With the seed, it decides everything that follows."""

    iteration: int
    actor: Actor
    target: np.ndarray
    """The target actor, whose cost-to-go the critic learns."""
    critic: CriticFit
    space: Space
    rollouts: Rollouts
    regrets: np.ndarray
    """For each model of the ensemble, the recent cost over the log's, in units of its spread."""
    gate: float | None = None
    """For OBAC, the share of logged states so far in which the gate was on."""
    skipped_steps: int = 0
    """The gradient steps that were not taken, because the gradient was not finite."""


class Learner:
    """Gradient steps end where the replayed cost is least, but are short. So, a quarter of the
    way in, the actor follows the critic greedily for a while, which covers long distances."""

    def __init__(
        self,
        experience: Experience,
        policy: Policy,
        settings: Settings,
        critic: Critic | None = None,
    ) -> None:
        """The default `critic` is built on `policy`'s own MPC."""
        self.experience, self.policy, self.settings = experience, policy, settings
        self.critic = critic or Critic(policy, state_terms(policy.design))
        self.replays = experience.lookahead > 0
        usual = _STEPS // (2 if experience.aftermath > experience.lookahead else 1)
        self.steps = usual if settings.iterations is None else settings.iterations
        steps = self.steps * bool(policy.free)
        first = steps // 4 * self.replays
        share = 1 - experience.aftermath / max(experience.length, 1)
        self.greedy = range(first, first + int(steps // 2 * share))
        self.length = steps + len(self.greedy)

    def begin(self) -> State:
        rng, vector = self._rng(0, stream=1), self.policy.design.vector
        rollouts = self.experience.fresh(self.settings.rollouts, rng)
        space = Probe(self.experience, self.policy, vector, rollouts, rng).space()
        batch = self.experience.transitions(self.policy, vector, None, 4 * _CRITIC_BATCH, rng)
        critic = self._fitter(space).begin(vector, batch, network=self.settings.warp == "network")
        regrets = np.zeros(len(self.experience.replay.ensemble))
        return State(0, Actor.at(vector, space), vector, critic, space, rollouts, regrets)

    def step(self, state: State, method: Method) -> State:
        rng, greedy = self._rng(state.iteration), state.iteration in self.greedy
        if greedy or state.actor.steps % _CRITIC_EVERY == 0 or not self.replays:
            state = self._fit_critic(state, method, rng)
        state = self._follow_critic(state, rng) if greedy else self._descend(state, method, rng)
        target = state.target + self.settings.target_rate * (state.actor.vector - state.target)
        return replace(state, iteration=state.iteration + 1, target=target)

    def settle(
        self, state: State, vector: np.ndarray, method: Method, rounds: int
    ) -> CriticWeights:
        """The critic of the fixed policy `vector`."""
        state = replace(state, actor=replace(state.actor, vector=vector), target=vector)
        for count in range(rounds):
            rng = self._rng(count, stream=2)
            ahead = self._look(state, vector, rng)
            state = replace(state, rollouts=self._carry_on(ahead.end, rng))
            state = self._fit_critic(
                state, method, rng, _CRITIC_BATCH * (1 + 3 * (count >= rounds - 3))
            )
        return state.critic.weights

    def _fit_critic(
        self, state: State, method: Method, rng: np.random.Generator, size: int = _CRITIC_BATCH
    ) -> State:
        # Without replay the log is all there is to learn from, so more of it is taken.
        near, size = (state.rollouts, size) if self.replays else (None, 2 * size)
        batch = self.experience.transitions(self.policy, state.target, near, size, rng)
        fit = self._fitter(state.space).update(
            state.critic, batch, state.actor.vector, method.pessimism
        )
        return replace(state, critic=fit)

    def _follow_critic(self, state: State, rng: np.random.Generator) -> State:
        """The MPC under the critic's parameters minimises the critic, so move towards them,
        if a paired replay agrees. Without replay the critic is only warmed up."""
        if not self.replays:
            return state
        vector, seed = state.actor.vector, rng.integers(1 << 62)
        options = [vector, vector + _GREEDY_SHARE * (state.critic.weights.parameters - vector)]
        looks = [self._look(state, option, np.random.default_rng(seed)) for option in options]
        better = int(looks[1].cost_to_go.mean() < looks[0].cost_to_go.mean())
        actor = state.actor.moved_to(options[1]) if better else state.actor
        state = replace(state, actor=actor, rollouts=self._carry_on(looks[better].end, rng))
        if (state.iteration + 1) % _PROBE_EVERY:
            return state
        probe = Probe(self.experience, self.policy, actor.vector, state.rollouts, rng)
        space = probe.space(state.space)
        return replace(state, space=space, critic=replace(state.critic, batches=0.0))

    def _descend(self, state: State, method: Method, rng: np.random.Generator) -> State:
        experience, actor = self.experience, state.actor
        progress = actor.steps / self.steps
        self.policy.smoothing = _SMOOTHING[0] ** (1 - progress) * _SMOOTHING[1] ** progress
        if actor.steps % _CRITIC_EVERY == 0 or not actor.metric_weight:
            actor = actor.measured(
                self.policy, state.space, self.around(state, _STATE_BATCH, rng), rng
            )
        vector = TORCH.constant(actor.vector).requires_grad_()
        critic, members = (self.critic, state.critic.weights), state.rollouts.members
        vectors = vector, actor.vector
        ahead = look_ahead(experience, self.policy, critic, state.rollouts, vectors, rng, TORCH)
        penalty = method.penalty(experience, self.policy, critic, vector, rng)
        emphasis = TORCH.constant(method.emphasis(state.regrets)[members])
        loss = (ahead.cost_to_go * emphasis).mean() / experience.spread
        loss = loss + max(experience.lookahead, 1) * penalty.loss
        rate = self.settings.learning_rate * (1 + np.cos(np.pi * progress)) / 2
        slope = gradient(loss, vector)
        if not (np.isfinite(slope[state.space.columns]).all() and loss.isfinite()):
            if state.skipped_steps >= _MAX_SKIPPED_SHARE * self.steps:
                raise InputError(f"in {state.skipped_steps + 1} steps, {NON_FINITE_GRADIENT}")
            return replace(
                state,
                actor=replace(actor, steps=actor.steps + 1),
                rollouts=experience.fresh(len(members), rng),
                skipped_steps=state.skipped_steps + 1,
            )
        return replace(
            state,
            actor=actor.descend(slope, state.space, rate),
            rollouts=self._carry_on(ahead.end, rng),
            regrets=self._remember(state.regrets, ahead.regret, members),
            gate=_mean_so_far(state.gate, penalty.gate, actor.steps),
        )

    def _remember(self, regrets: np.ndarray, latest: np.ndarray, members: np.ndarray) -> np.ndarray:
        if not self.experience.replay.ensemble.varies:
            return regrets
        counts = np.maximum(np.bincount(members, minlength=len(regrets)), 1)
        scaled = np.clip(np.nan_to_num(latest / self.experience.spread), -10, 10)
        means = np.bincount(members, scaled, len(regrets)) / counts
        return _REGRET_MEMORY * regrets + (1 - _REGRET_MEMORY) * means

    def _look(self, state: State, vector: np.ndarray, rng: np.random.Generator) -> Lookahead:
        critic, vectors = (self.critic, state.critic.weights), (vector, state.actor.vector)
        return look_ahead(self.experience, self.policy, critic, state.rollouts, vectors, rng, NUMPY)

    def _carry_on(self, end: Rollouts, rng: np.random.Generator) -> Rollouts:
        if self.replays:
            return self.experience.renewed(end, rng)
        return self.experience.fresh(_STATE_BATCH, rng)

    def around(self, state: State, count: int, rng: np.random.Generator) -> Situation:
        """Situations near where the policy now goes."""
        picked = state.rollouts[np.arange(count) % len(state.rollouts.rows)]
        return self.experience.shaken(picked, rng).known

    def _fitter(self, space: Space) -> TemporalDifference:
        return TemporalDifference(
            self.critic, space, self.experience.spread, self.settings.td_lambda
        )

    def _rng(self, count: int, stream: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.settings.seed, stream, count])


def _mean_so_far(mean: float | None, latest: float | None, count: int) -> float | None:
    return latest if mean is None or latest is None else mean + (latest - mean) / (count + 1)
