"""Putting a parameter vector to the test on rows of the log."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from iac_control.learn.alternatives import AlternativeReplay, find_alternatives
from iac_control.learn.critic import Critic, CriticWeights
from iac_control.learn.doubts import Doubts
from iac_control.learn.experience import Experience
from iac_control.learn.learner import Learner
from iac_control.learn.method import Method
from iac_control.learn.policy import Policy
from iac_control.learn.replay import thinned
from iac_control.learn.trials import Trials
from iac_control.learn.verdict import AlternativeResult, verdict_from_trials, verdict_without_replay
from iac_control.model.timing import check_action_timing
from iac_control.report.evidence import Trajectories
from iac_control.store.verdict import Verdict

_SLOW_STRETCH, _SLOW_MODELS = 10, 4  # a slow plant gets longer spans, on fewer models
_CRITIC_ROUNDS = 10


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    replayed: Trajectories | None = None


@dataclass(frozen=True)
class Judge:
    learner: Learner
    rows: np.ndarray
    start: np.ndarray
    """The starting point's parameter vector."""
    usual_misfit: np.ndarray
    """Each state's RMS one-step error where the model was fitted."""

    def __call__(self, vector: np.ndarray, weights: CriticWeights) -> Judgement:
        learner = self.learner
        policy, replay = learner.policy, learner.experience.replay
        if policy.design.plant.cost.formula is None:
            return Judgement(verdict_without_replay(replay, policy, vector, thinned(self.rows)))
        critic, stretch = self._select_storage_critic(vector, weights), 1
        trials = Trials(replay, policy, critic, self.rows, learner.settings.members)
        earlier_failures, earlier_attempts = policy.failures, policy.attempts
        learned = trials.run(vector)
        if trials.cut_short and trials.gain(learned, trials.logged).unsettled.any():
            trials = Trials(
                replay, policy, critic, self.rows, _SLOW_MODELS, stretch := _SLOW_STRETCH
            )
            learned = trials.run(vector)
        failure_count = policy.failures - earlier_failures
        timing = check_action_timing(replay.tape)
        doubts = Doubts(replay, self.rows, self.usual_misfit).about(learned, timing)
        if failure_count:
            doubts.append(
                f"The MPC had no solution in {failure_count:,} of "
                f"{policy.attempts - earlier_attempts:,} replayed steps. Bound each action, and "
                "guard the divisions, roots and logarithms of its formulas with where()."
            )
        start = learned if np.array_equal(vector, self.start) else trials.run(self.start)

        def replay_alternatives() -> Iterator[AlternativeResult]:
            for alternative in find_alternatives(replay.tape, timing.is_aligned):
                # The held-out rows may lack an operating point at which the controller fails.
                is_stratified = alternative.local_models is not None
                rows = replay.tape.rows if is_stratified else self.rows
                altered_replay = AlternativeReplay(replay, alternative)
                altered = Trials(
                    altered_replay, policy, critic, rows, 1, stretch, is_stratified=is_stratified
                )
                yield AlternativeResult(alternative, altered, altered.run(vector))

        verdict = verdict_from_trials(trials, learned, start, doubts, replay_alternatives())
        return Judgement(verdict, Trajectories(trials.rows, learned.states[0], learned.moves[0]))

    def _select_storage_critic(
        self, vector: np.ndarray, weights: CriticWeights
    ) -> tuple[Critic, CriticWeights]:
        """Return the critic that values what a replay leaves in storage.

        The learner's critic includes a steep price on broken limits, which is no cost. Where the
        log breaks a state's limit, that price would dominate the cost, so another critic is fitted.
        """
        learner, replay = self.learner, self.learner.experience.replay
        policy, design = learner.policy, learner.policy.design
        _, excess = replay.logged(thinned(replay.tape.rows))
        if not excess[:, : replay.state_limit_count].any():
            return learner.critic, weights
        plant, no_limits = design.plant, {"min": -np.inf, "max": np.inf}
        states = {name: state.model_copy(update=no_limits) for name, state in plant.states.items()}
        unlimited = replace(design, plant=plant.model_copy(update={"states": states}))
        critic = Critic(Policy(unlimited, policy.free, policy.tolerance), learner.critic.terms)
        rows, rng = learner.experience.rows, np.random.default_rng(learner.settings.seed)
        experience = Experience(
            replay, rows, learner.experience.lookahead, rng, prices_limits=False
        )
        fitter = Learner(experience, policy, learner.settings, critic)
        return critic, fitter.settle(fitter.begin(), vector, Method(), _CRITIC_ROUNDS)
