import numpy as np
import pytest

from iac_control import Controller
from iac_control.learn.policy import Policy
from iac_control.plant.design import Design
from iac_control.plant.file import check_plant
from iac_control.qp.daqp_solver import Daqp
from iac_control.qp.kinks import Split
from iac_control.qp.matrices import Answers
from support import need_ipopt, tank

# 120 kinks: each pump costs by how hard it runs, and the second only while it fills.
PLANT = tank(
    states={"level": {"min": -10, "max": 10}},
    actions={"inflow": {"size": 2, "min": -1, "max": 2, "rate": 0.7}},
    dynamics={"level": "0.9 * level + inflow[0] + 0.6 * inflow[1] - draw"},
    parameters={},
    mpc={
        "horizon": 60,
        "stage": "square(level - 1) + 0.2 * sum_squares(inflow) + abs(inflow[0]) + pos(inflow[1])"
        " + 5 * pos(level - 6)",
        "terminal": "square(level - 1)",
    },
    cost={"formula": "square(level)"},
)
DESIGN = Design.initial(check_plant(PLANT))
STEPS = [
    ({"level": 0.5, "draw": 0.0}, None),
    ({"level": 0.7, "draw": 0.4}, None),
    ({"level": 14.0, "draw": -0.5}, None),
    ({"level": 3.0, "draw": 0.2}, {"inflow": (0.2, 0.5)}),  # the kinks lie outside the limits
    ({"level": -2.0, "draw": 0.2}, {"inflow": (-0.8, -0.1)}),
    ({"level": 1.0, "draw": 0.2}, {"inflow": ([0, -1], [0, 1])}),
    ({"level": -4.0, "draw": 1.5}, None),
]


def assert_ipopt_plans_as_piqp_does():
    need_ipopt()
    controllers = Controller(DESIGN, "ipopt"), Controller(DESIGN, "piqp")
    for measurements, limits in STEPS:
        move, expected = (c.step(measurements, limits=limits) for c in controllers)
        assert (move.status, move.solver) == (expected.status, "ipopt")
        assert move.plan["inflow"] == pytest.approx(expected.plan["inflow"], abs=1e-5)


def test_what_is_left_out_online_changes_no_move():
    """Only training's problem prices the present level."""
    controller, policy = Controller(DESIGN, "piqp"), Policy(DESIGN)
    for measurements, _ in STEPS:
        move = controller.step(measurements)
        (expected,) = policy.act(move.situation, DESIGN.vector)
        assert move.actions["inflow"] == pytest.approx(expected, abs=1e-5)


def counted(monkeypatch, owner, name):
    calls, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(method(*given)) or calls[-1])
    return calls


def test_ipopt_started_by_daqp(monkeypatch):
    guesses = counted(monkeypatch, Daqp, "solve")
    assert_ipopt_plans_as_piqp_does()
    assert [guess.solved[0] for guess in guesses] == [True] * len(STEPS)


def test_ipopt_on_split_moves(monkeypatch):
    monkeypatch.setattr(Daqp, "if_small", lambda *_: None)
    solutions = counted(monkeypatch, Split, "joined")
    assert_ipopt_plans_as_piqp_does()
    assert len(solutions) == len(STEPS)


@pytest.mark.parametrize("fault", [1e-7, 0.05, 1e6, np.nan])
def test_ipopt_mends_a_wrong_start(fault, monkeypatch):
    solve = Daqp.solve

    def wrong(self, data):
        guess = solve(self, data)
        return Answers(guess.x + fault, guess.multipliers * (1 + fault), guess.solved)

    monkeypatch.setattr(Daqp, "solve", wrong)
    assert_ipopt_plans_as_piqp_does()


@pytest.mark.parametrize("solver", ["ipopt", "piqp"])
def test_actions_fixed_against_a_rule_give_a_relaxed_move(solver):
    if solver == "ipopt":
        need_ipopt()
    pumps = tank(
        actions={name: {"min": 0, "max": 2} for name in ("inflow", "outflow")},
        dynamics={"level": "0.95 * level + inflow - outflow - draw"},
        constraints={"mix": "inflow + outflow == 4 * draw"},
    )
    controller = Controller(Design.initial(check_plant(pumps)), solver)
    fixed = {"inflow": (0.5, 0.5), "outflow": (1, 1)}
    for draw, status in ((0.5, "relaxed"), (0.375, "optimal"), (0.5, "relaxed")):
        move = controller.step({"level": 9, "draw": draw}, limits=fixed)
        assert (move.status, move.actions) == (status, {"inflow": 0.5, "outflow": 1})
    assert move.detail == "mix missed by 0.5 at step 0"


def test_a_rule_that_the_present_state_breaks_is_reported():
    design = Design.initial(check_plant(tank(constraints={"band": "abs(level - 5) <= 3"})))
    move = Controller(design, "piqp").step({"level": 8.4, "draw": 0.3})
    assert (move.status, move.detail) == ("relaxed", "band missed by 0.4 at step 0")


def test_piqp_plans_although_a_rule_is_broken_at_a_vast_price():
    fixed, effort = {"min": 1, "max": 1}, "square(a) + square(b) + square(c)"
    stuck = tank(
        actions={"a": fixed, "b": fixed, "c": {"min": 0, "max": 2}},
        dynamics={"level": "0.95 * level + a - b + 0.3 * c - draw"},
        constraints={"band": "abs(level - 5) <= 3"},
        mpc={
            "horizon": 5,
            "stage": f"square(level - 5) + 0.1 * ({effort}) + 2 * square(pos(level - 6))",
        },
        parameters={},
        cost={"formula": "level"},
    )
    controller = Controller(Design.initial(check_plant(stuck)), "piqp")
    for level in np.linspace(0, 1.5, 7):
        move = controller.step({"level": level, "draw": 0.28})
        assert (move.status, move.actions["c"]) == ("relaxed", pytest.approx(2))


def test_piqp_plans_on_a_ramp_as_long_as_the_horizon():
    slow = tank(
        actions={"inflow": {"min": 0, "max": 2, "rate": 0.013}},
        mpc={"horizon": 60, "stage": "square(level - target) + square(inflow)"},
    )
    controller = Controller(Design.initial(check_plant(slow)), "piqp")
    for level, inflow, low in np.random.default_rng(0).uniform(0, [10, 2, 2], (20, 3)):
        measurements = {"level": level, "draw": 0.5, "inflow": inflow}
        assert controller.step(measurements, limits={"inflow": (low, low + 0.2)}).solver == "piqp"
