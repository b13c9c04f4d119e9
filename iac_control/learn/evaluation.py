"""`evaluate`: the verdict on a run or a bundle, from any logs."""

from os import PathLike
from typing import Any

import numpy as np

from iac_control.learn.experience import Experience
from iac_control.learn.judge import Judge
from iac_control.learn.learner import Learner
from iac_control.learn.method import Method
from iac_control.learn.policy import Policy
from iac_control.learn.replay import Replay
from iac_control.learn.settings import Settings
from iac_control.learn.space import tuned_names
from iac_control.learn.study import FEWEST_TRANSITIONS, TOLERANCE, need
from iac_control.learn.training import one_thread
from iac_control.logs.reading import read_logs
from iac_control.model.outliers import remove_outliers
from iac_control.model.parameters import fit_parameters
from iac_control.model.tape import Tape
from iac_control.store.trained import read_trained
from iac_control.store.verdict import Verdict

_CRITIC_ROUNDS = 24


def evaluate(trained: str | PathLike[str], logs: Any) -> Verdict:
    """Replay the controller on all of `logs`, beside the logged one and the starting point.

    For replay, the parameters of the dynamics are fitted again to these logs; the controller
    keeps its own. Use logs that training has not seen.
    """
    stored, settings = read_trained(trained), Settings()
    design, rng = stored.design, np.random.default_rng(settings.seed)
    log, outliers = remove_outliers(design.plant, read_logs(design.plant, logs))
    tape = Tape(design, log)
    need(len(tape.rows), FEWEST_TRANSITIONS, "transitions")
    usual = np.array([error.model[0] for error in stored.verdict.prediction_error.values()])
    with one_thread():
        replay = Replay(tape, fit_parameters(tape, settings.members, rng))
        lookahead = settings.lookahead * bool(design.plant.cost.formula)
        policy = Policy(design, tuned_names(design), TOLERANCE)
        learner = Learner(Experience(replay, tape.rows, lookahead, rng), policy, settings)
        weights = learner.settle(learner.begin(), design.vector, Method(), _CRITIC_ROUNDS)
        judge = Judge(learner, tape.rows, design.start_vector, usual)
        verdict = judge(design.vector, weights).verdict
    return verdict.model_copy(update={"reasons": [*verdict.reasons, *map(str, outliers)]})
