from dataclasses import replace

import numpy as np
import pytest

from iac_control.learn.policy import Policy
from iac_control.plant.design import Design
from iac_control.plant.file import check_plant
from iac_control.plant.inputs import blank
from iac_control.qp.optimality import TOLERANCE, Verifier
from iac_control.qp.piqp_solver import Piqp
from support import tank

DESIGN = Design.initial(check_plant(tank()))
QP = Policy(DESIGN).qp


def data(level=6.0, draw=0.5):
    situation = blank(DESIGN, 1)
    situation.states[:], situation.signals[:] = level, draw
    return QP.data(situation, DESIGN.vector[None])[0]


def residual(row, solution):
    return Verifier(QP).residual(row, solution, QP.lower, QP.upper)


def test_an_optimum_passes():
    assert residual(data(), Piqp(QP).solve(data())) < TOLERANCE


def test_the_optimum_of_another_state_fails():
    assert residual(data(), Piqp(QP).solve(data(level=6.01))) > TOLERANCE


def test_a_feasible_plan_that_is_not_the_best_fails():
    dearer = data()
    dearer[QP.linear] *= 1.01
    assert residual(data(), Piqp(QP).solve(dearer)) > TOLERANCE


def test_a_plan_held_back_by_a_limit_that_is_not_there_fails():
    solver = Piqp(QP)
    solver.set_bounds(QP.lower, np.where(np.isfinite(QP.upper), 0.2, np.inf))
    assert residual(data(), solver.solve(data())) > TOLERANCE


@pytest.mark.parametrize("part", ["x", "multipliers"])
def test_a_solution_that_is_not_finite_fails(part):
    solution = Piqp(QP).solve(data())
    assert residual(data(), replace(solution, **{part: getattr(solution, part) * np.nan})) == np.inf
