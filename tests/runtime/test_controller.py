import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from iac_control import Controller, InputError, Status
from iac_control.plant.design import Design
from iac_control.plant.file import check_plant
from iac_control.qp.matrices import Solution
from iac_control.qp.piqp_solver import Piqp
from iac_control.runtime import planner
from support import need_ipopt, tank

GOOD = {"stock": [1.0, 0.8, 1.2, 0.9], "price": [0.9, 1.1], "demand": [1.0, 1.5]}


@pytest.fixture(params=["ipopt", "piqp"], scope="module")
def solver(request):
    if request.param == "ipopt":
        need_ipopt()
    return request.param


@pytest.fixture
def controller(supply_chain, solver):
    """It takes any finite stock as plausible, so that extreme values reach the solvers."""
    return Controller.load(
        supply_chain.bundle, solver, plausible_ranges={"stock": (-np.inf, np.inf)}
    )


def flat(move):
    return np.hstack(list(move.actions.values()))


def rate_limited(solver):
    actions = {"inflow": {"min": 0, "max": 2, "rate": 0.25}}
    return Controller(Design.initial(check_plant(tank(actions=actions))), solver)


def test_a_move_says_which_solver_made_it(controller, solver):
    move = controller.step(GOOD)
    assert (move.status, move.solver, move.detail) == ("optimal", solver, "")
    assert move.actions["buy"].shape == (2,)
    assert np.all(move.actions["sell"] <= np.array(GOOD["demand"]) + 1e-8)


@pytest.mark.parametrize(
    ("change", "status", "detail"),
    [
        ({"stock": [1, np.nan, 1, 1]}, Status.BAD_INPUT, "stock[1]"),
        ({"price": [np.inf, 1]}, Status.BAD_INPUT, "price[0]"),
        ({"demand": None}, Status.BAD_INPUT, "demand[0]"),
        ({"buy": [np.nan, 1]}, Status.BAD_INPUT, "buy[0]"),
        ({"stock": [1, 1, -0.01, 1]}, Status.RELAXED, "on_hand missed by 0.01 at step 0"),
        ({"demand": [-0.5, 1]}, Status.RELAXED, "market missed by 0.5"),
        ({"stock": [1, 1, 1, 500]}, Status.RELAXED, "stock limits missed by 49"),
        ({"stock": [-1e4, 1, 1, 1]}, Status.RELAXED, "on_hand"),
        ({"stock": [1e300, 1, 1, 1]}, Status.FAILED, "held"),
    ],
)
def test_a_bad_measurement_gives_a_safe_move_and_a_true_status(controller, change, status, detail):
    first = controller.step(GOOD)
    move = controller.step(GOOD | change)
    assert move.status == status
    assert detail in move.detail
    assert np.all((flat(move) >= 0) & (flat(move) <= 2))
    if status != Status.RELAXED:
        assert move.actions["ship"] == pytest.approx(first.actions["ship"])
    after = controller.step(GOOD)
    assert after.status == Status.OPTIMAL
    assert flat(after) == pytest.approx(flat(first), abs=1e-5)


def test_empty_stores_are_no_trouble(controller):
    for dust in (0.0, 1e-11, -1e-10):
        assert controller.step(GOOD | {"stock": [2, dust, dust, 1]}).status == Status.OPTIMAL


@pytest.mark.parametrize("spike", [np.nan, 900.0, -1e9])
def test_a_spike_does_not_linger_in_the_lags(building, solver, spike):
    controller, moves = Controller.load(building.bundle, solver), []
    for hour, indoor in enumerate([19.0, 19.0, spike, 19.0, 19.0]):
        moves.append(
            controller.step(
                {"indoor": indoor, "outdoor": 5.0, "heat": 20.0}, 1_580_000_400 + 3600 * hour
            )
        )
    assert all(0 <= move.actions["heat"] <= 160 for move in moves)
    assert moves[3].status == Status.OPTIMAL
    assert moves[3].plan["indoor"][0] == pytest.approx(19, abs=1)


@settings(max_examples=25)
@given(st.lists(st.tuples(*[st.floats() | st.floats(-1, 11)] * 2), min_size=1, max_size=6))
def test_any_numbers_give_moves_within_limits_and_rates(solver, readings):
    controller = rate_limited(solver)
    last = controller.step({"level": 5, "draw": 0.5, "inflow": 1.0}).actions["inflow"]
    for level, draw in [*readings, (5, 0.5)]:
        move = controller.step({"level": level, "draw": draw})
        assert 0 <= move.actions["inflow"] <= 2
        assert abs(move.actions["inflow"] - last) <= 0.25 + 1e-12
        last = move.actions["inflow"]
    assert move.status == Status.OPTIMAL


def test_the_rate_counts_from_the_read_back_or_else_the_last_move(solver):
    controller, low = rate_limited(solver), {"level": 2, "draw": 0.5}
    assert controller.step(low | {"inflow": 0.5}).actions["inflow"] == pytest.approx(0.75)
    assert controller.step(low).actions["inflow"] == pytest.approx(1.0)
    assert controller.step(low | {"inflow": 0.1}).actions["inflow"] == pytest.approx(0.35)
    assert controller.step(low | {"inflow": 7.0}).status == Status.OPTIMAL
    controller.reset()
    assert controller.step(low).actions["inflow"] == pytest.approx(0.25)


def test_a_hard_rule_on_the_measurement_alone_is_relaxed_by_name(solver):
    plant = check_plant(tank(constraints={"roof": "level <= 6"}))
    move = Controller(Design.initial(plant), solver).step({"level": 6.2, "draw": 0.5})
    assert [(v.rule, v.step, round(v.amount, 6)) for v in move.violations] == [("roof", 0, 0.2)]
    assert move.plan["level"][0] == pytest.approx(6)


def test_a_solver_that_lies_is_caught_and_the_second_one_serves(supply_chain, monkeypatch):
    need_ipopt()
    from iac_control.runtime.ipopt import Ipopt

    def lying(solve):
        def wrong(*arguments, **options):
            honest = solve(*arguments, **options)
            return Solution(honest.x * 0.99, honest.multipliers, converged=True)

        return wrong

    controller = Controller.load(supply_chain.bundle)
    honest = controller.step(GOOD)
    monkeypatch.setattr(Ipopt, "solve", lying(Ipopt.solve))
    move = controller.step(GOOD)
    assert (honest.solver, move.solver, move.status) == ("ipopt", "piqp", "optimal")
    assert flat(move) == pytest.approx(flat(honest), abs=1e-5)
    monkeypatch.setattr(Piqp, "solve", lying(Piqp.solve))
    assert controller.step(GOOD).status == Status.FAILED


def test_piqp_serves_where_ipopt_is_not_installed(supply_chain, monkeypatch):
    monkeypatch.setattr(planner, "find_spec", lambda _: None)
    assert Controller.load(supply_chain.bundle).step(GOOD).solver == "piqp"
    with pytest.raises(InputError, match="Ipopt is not installed"):
        Controller.load(supply_chain.bundle, "ipopt")


def test_ipopt_reads_no_options_file_and_survives_threads(supply_chain, tmp_path, monkeypatch):
    need_ipopt()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ipopt.opt").write_text("max_iter 0\n")
    controller = Controller.load(supply_chain.bundle)
    with ThreadPoolExecutor(4) as pool:
        assert {move.solver for move in pool.map(controller.step, [GOOD] * 40)} == {"ipopt"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([{"stock": [1] * 4, "price": [1, 1]}], "demand missing"),
        ([GOOD | {"stok": 1}], "Did you mean 'stock'"),
        ([GOOD | {"stock": [1, 2]}], "stock has 2 value"),
        ([GOOD | {"price": "dear"}], "Pass numbers"),
        ([GOOD, "noon"], "is not a time"),
        ([GOOD, None, {"prize": [[1, 1]]}], "Did you mean 'price'"),
    ],
)
def test_a_wrong_call_is_an_error_not_a_move(controller, arguments, message):
    with pytest.raises(InputError, match=message):
        controller.step(*arguments)


def test_a_plant_with_a_clock_needs_the_time(building):
    with pytest.raises(InputError, match="uses the clock"):
        Controller.load(building.bundle).step({"indoor": 19, "outdoor": 5})


def test_the_controller_imports_neither_torch_nor_cvxpy(supply_chain):
    script = (
        "import sys; from iac_control import Controller\n"
        f"assert Controller.load(sys.argv[1]).step({GOOD}).status == 'optimal'\n"
        "print(*sorted({'torch', 'cvxpy', 'cvxpylayers', 'polars', 'pyomo'} & set(sys.modules)))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, supply_chain.bundle],
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout == "pyomo\n"
