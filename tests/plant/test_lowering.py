"""The lowered problem against the same MPC written by hand, and against the Riccati equation."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.linalg import solve_discrete_are

from iac_control import Controller
from iac_control.plant.algebra import Symbol
from iac_control.plant.design import Design, typical
from iac_control.plant.file import check_plant
from iac_control.plant.lowering import lower
from support import tank

N, DISCOUNT, PRICES = 6, 0.9, np.array([0.3, 1.2, 0.1, 2.0, 0.7, 0.4, 0.9])


@pytest.mark.parametrize("seed", range(3))
def test_an_lqr_problem_gives_the_riccati_gain(seed):
    rng = np.random.default_rng(seed)
    A, B, Q, R = (
        rng.normal(size=(3, 3)) * 0.7,
        rng.normal(size=(3, 2)),
        np.diag([1, 5, 0.2]),
        np.diag([0.1, 2]),
    )
    P = solve_discrete_are(A, B, Q, R)
    gain = -np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)
    plant = tank(
        states={"x": {"size": 3}},
        actions={"u": {"size": 2}},
        signals={},
        parameters={},
        constants={name: m.tolist() for name, m in zip("ABQRP", (A, B, Q, R, P), strict=True)},
        dynamics={"x": "A @ x + B @ u"},
        mpc={"horizon": 4, "stage": "quad_form(x, Q) + u @ R @ u", "terminal": "quad_form(x, P)"},
        cost={"formula": "quad_form(x, Q)"},
    )
    controller = Controller(Design.initial(check_plant(plant)))
    found = np.column_stack([controller.step({"x": x}).actions["u"] for x in np.eye(3)])
    assert found == pytest.approx(gain, abs=1e-3)


# Each term in the plant file's language, and again in cvxpy: x[k] is the level, u[k] the inflow.
TERMS = {
    "abs(inflow - prev(inflow))": lambda x, u, k, before: cp.abs(u[k] - before),
    "3 * pos(6 - next(level))": lambda x, u, k, _: 3 * cp.pos(6 - x[k + 1]),
    "price * inflow": lambda x, u, k, _: PRICES[k] * u[k],
    "price * square(inflow - draw)": lambda x, u, k, _: PRICES[k] * cp.square(u[k] - 0.5),
    "square(price * inflow + 0.2 * level)": lambda x, u, k, _: cp.square(
        PRICES[k] * u[k] + 0.2 * x[k]
    ),
    "square(pos(level - 3))": lambda x, u, k, _: cp.square(cp.pos(x[k] - 3)),
    "maximum(2 * inflow, abs(level - 4), 1)": lambda x, u, k, _: cp.maximum(
        2 * u[k], cp.abs(x[k] - 4), 1
    ),
    "-2 * minimum(inflow, price)": lambda x, u, k, _: -2 * cp.minimum(u[k], PRICES[k]),
    "where(price > 0.5, abs(inflow), -inflow)": lambda x, u, k, _: (
        cp.abs(u[k]) if PRICES[k] > 0.5 else -u[k]
    ),
    "(price + draw) * (inflow + 0.1 * level)": lambda x, u, k, _: (
        (PRICES[k] + 0.5) * (u[k] + 0.1 * x[k])
    ),
    "price * (level * level - level * inflow + inflow**2) / 9": lambda x, u, k, _: (
        PRICES[k] * cp.quad_form(cp.hstack([x[k], u[k]]), np.array([[1, -0.5], [-0.5, 1]])) / 9
    ),
}


@pytest.mark.parametrize("term", TERMS)
def test_the_plan_is_that_of_the_same_problem_written_in_cvxpy(term):
    plant = tank(
        actions={"inflow": {"min": 0, "max": 2, "rate": 0.7}},
        signals={"draw": {}, "price": {"min": 0, "forecast": "given"}},
        parameters={"target": {"init": [5, 6, 4, 5, 7, 3], "vary": "stage"}},
        constraints={
            "fill": "next(level) - level <= 0.6",
            "band": {"rule": "4.2 <= next(level) <= 5", "penalty": 0.8},
        },
        mpc={
            "horizon": N,
            "discount": DISCOUNT,
            "stage": f"square(level - target) + 0.3 * square(inflow) + {term}",
            "terminal": "2 * abs(level - 5) + price * level",
            "ridge": 0,
        },
    )
    controller = Controller(Design.initial(check_plant(plant)))
    move = controller.step(
        {"level": 3.5, "draw": 0.5, "price": PRICES[0], "inflow": 0.4}, None, {"price": PRICES}
    )

    x, u = cp.Variable(N + 1), cp.Variable(N)
    before = cp.hstack([0.4, u[:-1]])
    rules = [x[0] == 3.5, x[1:] == 0.95 * x[:-1] + u - 0.5, u >= 0, u <= 2]
    rules += [cp.abs(u - before) <= 0.7, cp.diff(x) <= 0.6]
    cost = 2 * cp.abs(x[N] - 5) + PRICES[N] * x[N]
    for k, target in enumerate([5, 6, 4, 5, 7, 3]):
        stage = cp.square(x[k] - target) + 0.3 * cp.square(u[k]) + TERMS[term](x, u, k, before[k])
        cost += DISCOUNT**k * (stage + 0.8 * (cp.pos(4.2 - x[k + 1]) + cp.pos(x[k + 1] - 5)))
    cp.Problem(cp.Minimize(cost), rules).solve(cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11)
    assert move.status == "optimal"
    assert move.plan["inflow"] == pytest.approx(u.value, abs=1e-5)


@pytest.mark.parametrize("unit", [1e-4, 1e5])
def test_the_units_of_a_plant_do_not_change_its_moves(unit):
    def first_move(size):
        plant = tank(
            states={"level": {"min": 0, "max": 6 * size}},
            actions={"inflow": {"min": 0, "max": 2 * size}},
            mpc={"horizon": 5, "stage": f"square(level / {size} - target) + inflow / {size}"},
        )
        move = Controller(Design.initial(check_plant(plant))).step(
            {"level": 5.5 * size, "draw": 0.5 * size}
        )
        assert move.status == "optimal"
        return move.actions["inflow"] / size

    assert first_move(unit) == pytest.approx(first_move(1), abs=1e-6)
    assert first_move(1) == pytest.approx(6 - (0.95 * 5.5 - 0.5), abs=1e-6)  # up to the limit


@pytest.mark.parametrize("horizon", [1, 10])
def test_a_limit_outranks_the_cost_however_little_a_move_shifts_the_state(horizon):
    plant = tank(
        states={"level": {"min": 2_000, "max": 20_000}},
        actions={"inflow": {"min": 0, "max": 5}},
        dynamics={"level": "level + inflow - draw"},
        mpc={"horizon": horizon, "stage": "0.3 * inflow"},
    )
    move = Controller(Design.initial(check_plant(plant))).step({"level": 2_000, "draw": 2})
    assert (move.status, move.actions["inflow"]) == ("optimal", pytest.approx(2, abs=1e-3))


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_an_unbounded_auxiliary_variable_is_scaled_by_its_constraint(scale):
    plant = tank(
        auxiliary={"pumped": {}},
        constraints={"link": f"pumped == {scale} * (inflow + 1000)"},
    )
    problem = lower(Design.initial(check_plant(plant)))
    bounds = problem.unknowns()[Symbol("pumped", 0, 0)]
    assert (bounds.scale, bounds.offset) == pytest.approx(
        (2 * scale, 1000 * scale), abs=0, rel=1e-9
    )


@pytest.mark.parametrize("limit", [40, 400, 40_000])
def test_distant_state_limits_do_not_pull_the_move_from_its_optimum(limit):
    plant = check_plant(
        tank(
            states={"level": {"min": -limit, "max": limit}},
            mpc={"horizon": 1, "stage": "square(next(level) - target)"},
        )
    )
    design, logged = Design.initial(plant), np.array([[7.75], [8.25]])
    statistics = design.fit.typical | {"level": typical(plant.states["level"], logged)}
    move = Controller(design.with_fit(typical=statistics)).step({"level": 8, "draw": 0.5})
    assert move.actions["inflow"] == pytest.approx(8 - 0.95 * 8 + 0.5, abs=0.01)
