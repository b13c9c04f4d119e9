"""One whole training: fit the plant, learn, choose, and judge, each on its own part of the log."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from iac_control.errors import InputError
from iac_control.learn.checkpoint import Checkpoint
from iac_control.learn.critic import CriticWeights
from iac_control.learn.drift import calibrate
from iac_control.learn.experience import Experience
from iac_control.learn.judge import Judge, Judgement
from iac_control.learn.learner import NON_FINITE_GRADIENT, Learner, State
from iac_control.learn.model_free import bears_out
from iac_control.learn.policy import Policy
from iac_control.learn.replay import Replay, thinned
from iac_control.learn.rp import WeightedLayout
from iac_control.learn.search import Found, Search
from iac_control.learn.sensitivity import decay, diagnose
from iac_control.learn.settings import Settings
from iac_control.learn.space import tuned_names
from iac_control.logs.log import Log
from iac_control.model.fitting import first_held_out, fit_plant
from iac_control.model.tape import Tape
from iac_control.plant.design import Design
from iac_control.plant.inputs import named
from iac_control.plant.spec import Plant
from iac_control.report.evidence import Evidence
from iac_control.store.drift import DriftLimits
from iac_control.store.run import CriticFile, SampleFile, Stage
from iac_control.store.verdict import Verdict

FEWEST_TRANSITIONS = 20
TOLERANCE = 1e-7  # of the solver while learning; export checks the result at full accuracy
_LEARNING = 0.6  # share of the log; from there to the held-out part is for choosing
_SETTLING_ROUNDS = 10
_SAMPLES = 200


@dataclass(frozen=True)
class Result:
    design: Design
    critic: CriticFile
    samples: SampleFile
    verdict: Verdict
    history: list[Stage]
    tried: list[np.ndarray]
    """The parameter vector at each stage of the history."""
    settings: dict[str, Any]
    stopped_at: int
    unsolved: float
    drift: DriftLimits
    evidence: Evidence


class Study:
    def __init__(self, plant: Plant, log: Log, settings: Settings) -> None:
        self.settings, self._rng = settings, np.random.default_rng(settings.seed)
        transitions = log.transitions
        need(len(transitions), FEWEST_TRANSITIONS, "transitions")
        choosing, judging = transitions[int(len(transitions) * _LEARNING)], first_held_out(log)
        fitted = fit_plant(plant, log.take(np.arange(judging + 1)), settings.members, self._rng)
        self.design, tape = fitted.design, Tape(fitted.design, log)
        parts = np.split(tape.rows, np.searchsorted(tape.rows, [choosing, judging]))
        need(min(map(len, parts)), 2, "transitions with their full history in each part")
        self.learning, self.validation, self.test = parts
        self.replay, self._has_formula = (
            Replay(tape, fitted.ensemble),
            plant.cost.formula is not None,
        )
        self.replay.logged(thinned(tape.rows))  # so that a faulty cost is told before learning
        lookahead = settings.lookahead * (settings.replay and self._has_formula)
        experience = Experience(self.replay, self.learning, lookahead, self._rng)
        self.learner = Learner(experience, self._policy(experience), settings)

    def _policy(self, experience: Experience) -> Policy:
        design, situations = self.design, experience.sample(32, self._rng).before.known
        policy = Policy(design, tuned_names(design), TOLERANCE)
        policy.act(situations, design.vector)
        if policy.failures > policy.attempts / 2:
            raise InputError(
                f"the initial MPC has no solution in {policy.failures} of {policy.attempts} logged "
                "states. Most likely its cost can fall without end: give each action and "
                "auxiliary variable a `min` and a `max`."
            )
        if self.settings.method != "w-iac":
            return policy
        rate = decay(policy, design.vector, situations).rate
        layout = WeightedLayout(design.plant, design.layout.lags, design.layout.shapes, rate or 1.0)
        return Policy(design, policy.free, TOLERANCE, layout=layout)

    def run(self, checkpoint: Checkpoint | None, report: Callable[[str, float], None]) -> Result:
        learner, start = self.learner, self.design.vector
        search = Search(learner, self.validation if self._has_formula else None)
        found = search.run(
            checkpoint, lambda done: report("Learning", 0.85 * done / learner.length)
        )
        report("Judging", 0.85)
        vector, stopped_at = found.best.vector, found.best.stage.iteration
        state = found.state if stopped_at or not learner.length else learner.begin()
        weights = learner.settle(state, vector, found.method, _SETTLING_ROUNDS)
        critic, policy = (learner.critic, weights), learner.policy
        if stopped_at and not self._has_formula:
            rows = thinned(self.validation)
            if not bears_out(self.replay, policy, critic, (vector, start), rows):
                vector, stopped_at = start, 0
                weights = learner.settle(learner.begin(), start, found.method, _SETTLING_ROUNDS)
        usual = self.replay.tape.compute_misfit(np.r_[self.learning, self.validation])
        judgement = Judge(learner, self.test, start, usual)(vector, weights)
        result = self._result(found, vector, weights, judgement, stopped_at)
        report("Done", 1.0)
        return result

    def _result(
        self,
        found: Found,
        vector: np.ndarray,
        weights: CriticWeights,
        judgement: Judgement,
        stopped_at: int,
    ) -> Result:
        learner, policy = self.learner, self.learner.policy
        logged = learner.experience.sample(_SAMPLES // 2, self._rng)
        near = learner.around(found.state, _SAMPLES // 2, self._rng)
        situations = logged.before.known.map(lambda *parts: np.concatenate(parts), near)
        moves = np.vstack([logged.moves, policy.act(near, vector)])
        samples = SampleFile(
            format=1,
            inputs={name: array.tolist() for name, array in named(self.design, situations).items()},
            actions=policy.actions(moves).tolist(),
        )
        sensitivity = diagnose(policy, vector, found.state.space, situations, self.replay.ensemble)
        warnings = [*sensitivity.warnings, *_describe_failures(found.state, policy)]
        sensitivity = sensitivity.model_copy(update={"warnings": warnings})
        return Result(
            design=self.design.with_vector(vector),
            critic=learner.critic.to_file(weights),
            samples=samples,
            verdict=judgement.verdict.model_copy(update={"sensitivity": sensitivity}),
            history=found.history,
            tried=found.tried,
            settings=self.settings.model_dump()
            | {"iterations": learner.steps}
            | found.method.settings(),
            stopped_at=stopped_at,
            unsolved=policy.failures / policy.attempts,
            drift=calibrate(learner, np.r_[self.validation, self.test], vector, weights),
            evidence=Evidence(
                self.replay.tape.log,
                (self.learning, self.validation, self.test),
                self.design,
                judgement.replayed,
            ),
        )


def _describe_failures(state: State, policy: Policy) -> Iterator[str]:
    if state.skipped_steps:
        yield f"{state.skipped_steps} gradient step(s) were skipped: {NON_FINITE_GRADIENT}"
    if policy.failures:
        yield (
            f"The MPC had no solution in {policy.failures:,} of {policy.attempts:,} states in "
            "training, and held its last move there."
        )


def need(count: int, fewest: int, what: str) -> None:
    if count < fewest:
        raise InputError(
            f"the log holds {count} {what}, and at least {fewest} are needed. "
            "Give a longer log, or one with fewer gaps."
        )
