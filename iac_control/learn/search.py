"""The learning loop, and what validation data chooses: a method's setting, and when to stop."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from iac_control.learn.checkpoint import Checkpoint
from iac_control.learn.critic import CriticWeights
from iac_control.learn.learner import Learner, State
from iac_control.learn.method import Method
from iac_control.learn.obac import CLONINGS, BestLogged, Obac
from iac_control.learn.rp import BETAS, MODEL_FREE_BETA, RelativePessimism
from iac_control.learn.trials import Trial, Trials
from iac_control.store.run import Stage

_CONTEST = 0.1  # the share of all iterations for which a method's settings run side by side
_MARKS = 6
_START_MARGIN = 0.5  # standard errors
_VALIDATION_MODELS = 2


@dataclass(frozen=True)
class Mark:
    """A place where learning could stop."""

    stage: Stage
    vector: np.ndarray


@dataclass(frozen=True)
class Progress:
    states: list[State]
    """One for each setting while they run side by side, and otherwise one."""
    chosen: int
    marks: list[Mark]


@dataclass(frozen=True)
class Found:
    state: State
    method: Method
    best: Mark
    history: list[Stage]
    tried: list[np.ndarray]


def methods(learner: Learner, *, choose: bool = True) -> list[Method]:
    """The method, once for each value of its setting that is worth trying, the default first."""
    settings, found = learner.settings, list[Method]()
    if settings.method == "obac":
        best = BestLogged.fit(learner.experience, learner.critic.features, settings.expectile)
        weights = CLONINGS if settings.cloning is None else [settings.cloning]
        found += [Obac(best, weight, gated=settings.gate) for weight in weights]
    elif settings.method == "iac":
        found.append(Method())
    else:
        usual = BETAS if learner.replays else [MODEL_FREE_BETA]
        found += map(RelativePessimism, usual if settings.beta is None else [settings.beta])
    return found if choose else found[:1]


class Search:
    def __init__(self, learner: Learner, validation: np.ndarray | None) -> None:
        """Without `validation` rows, the default setting runs to the last iteration."""
        self._learner, self._validation = learner, validation
        self._methods = methods(learner, choose=validation is not None)
        opens = learner.greedy.start if self._methods[0].acts_when_greedy else learner.greedy.stop
        length = round(_CONTEST * learner.length) * (len(self._methods) > 1)
        self._contest = range(opens, min(opens + length, learner.length))
        self._marks = set(np.linspace(0, learner.length, _MARKS + 1).round().astype(int)[1:])

    def run(self, checkpoint: Checkpoint | None, report: Callable[[int], None]) -> Found:
        progress: Progress | None = checkpoint.load(Progress) if checkpoint else None
        if progress is None:
            state = self._learner.begin()
            progress = Progress([state], 0, [_mark(state)])
        while progress.states[0].iteration < self._learner.length:
            progress = self._advance(progress)
            if checkpoint:
                checkpoint.save(progress)
            report(progress.states[0].iteration)
        (state,), marks = progress.states, progress.marks
        best, history = marks[-1], [mark.stage for mark in marks]
        if self._validation is not None and len(marks) > 1:
            vectors = [mark.vector for mark in marks[::-1]]
            trials, results = self._replay_vectors(vectors, state.critic.weights)
            index, costs = (
                _select_best_index(trials, results),
                [float(r.charged.mean()) for r in results],
            )
            # The held-out rows will compare it with the start too, so a tie keeps the start.
            gain = trials.gain(results[index], results[-1])
            margin = _START_MARGIN * gain.error if np.isfinite(gain.error) else 0.0
            best = marks[::-1][index] if gain.interval.mean > margin else marks[0]
            history = [
                stage.model_copy(update={"validation_cost": cost})
                for stage, cost in zip(history, costs[::-1], strict=True)
            ]
        tried = [mark.vector for mark in marks]
        return Found(state, self._methods[progress.chosen], best, history, tried)

    def _advance(self, progress: Progress) -> Progress:
        states, chosen = progress.states, progress.chosen
        iteration = states[0].iteration
        if iteration in self._contest:
            states = states * (len(self._methods) // len(states))
            states = list(map(self._learner.step, states, self._methods, strict=True))
            if iteration == self._contest[-1]:
                vectors = [state.actor.vector for state in states]
                chosen = _select_best_index(
                    *self._replay_vectors(vectors, states[0].critic.weights)
                )
                states = [states[chosen]]
        else:
            states = [self._learner.step(states[0], self._methods[chosen])]
        marks = progress.marks + [_mark(states[0])] * (iteration + 1 in self._marks)
        return replace(progress, states=states, chosen=chosen, marks=marks)

    def _replay_vectors(
        self, vectors: list[np.ndarray], weights: CriticWeights
    ) -> tuple[Trials, list[Trial]]:
        """Replay each of `vectors` on the validation rows, with a price on broken limits."""
        learner = self._learner
        assert self._validation is not None
        critic, replay = (learner.critic, weights), learner.experience.replay
        trials = Trials(replay, learner.policy, critic, self._validation, _VALIDATION_MODELS)
        return trials, [learner.experience.priced(trials.run(vector)) for vector in vectors]


def _select_best_index(trials: Trials, results: list[Trial]) -> int:
    """Return the index 0, unless another of `results` is clearly better."""
    gains = [trials.gain(result, results[0]) for result in results]
    return int(np.argmax([max(gain.interval.mean - 2 * gain.error, 0.0) for gain in gains]))


def _mark(state: State) -> Mark:
    stage = Stage(iteration=state.iteration, bellman_error=state.critic.error, gate=state.gate)
    return Mark(stage, state.actor.vector)
