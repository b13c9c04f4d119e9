"""Setting values in users' models: all of them or none."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest

from iac_control import InputError, load_parameters
from support import need

TIME = "2025-03-17T05:00"


@pytest.fixture(scope="module")
def learned(waterworks):
    return load_parameters(waterworks.bundle)


def pyomo_model(steps=8, **target):
    m = pyo.ConcreteModel()
    m.price = pyo.Param(range(steps), mutable=True, initialize=-1)
    m.P = pyo.Param(["b", "a"], [1, 2], mutable=True)
    m.target = pyo.Param(range(2), **{"mutable": True} | target)
    return m


def test_pyomo_entries_are_filled_in_the_order_of_their_sets(learned):
    assert learned.apply(m := pyomo_model(), time=TIME) == ["price", "target", "P"]
    assert [m.price[k].value for k in range(8)] == learned["price"][5:13].tolist()
    assert [[m.P[i, j].value for j in (1, 2)] for i in "ba"] == learned["P"].tolist()


def test_a_place_with_one_more_step_gets_the_terminal_value_too(learned):
    learned.apply(m := pyomo_model(steps=9), time=TIME)
    assert m.price[8].value == learned["price"][13]


def test_every_fault_is_listed_and_nothing_is_set(learned):
    m = pyomo_model(steps=24)
    m.del_component("target")
    m.block = pyo.Block()
    m.block.target = pyo.Param(range(2), mutable=True)
    with pytest.raises(InputError) as raised:
        learned.apply(m, {"flow_ridge": "absent"}, time=TIME)
    _, price, target, ridge = str(raised.value).splitlines()
    assert "price: its place has shape [24]. Make that [8] or [9]" in price
    assert "no parameter 'target' (but there is 'block.target')" in target
    assert "flow_ridge: there is no parameter 'absent'" in ridge
    assert m.P["a", 1](exception=False) is None
    assert learned.apply(m, {"price": None, "target": "block.target"}) == ["target", "P"]


def test_a_value_that_pyomo_refuses_undoes_the_others(learned):
    m = pyomo_model(within=pyo.NegativeReals)
    with pytest.raises(InputError, match="target: the model refuses it"):
        learned.apply(m, time=TIME)
    assert [entry.value for entry in m.price.values()] == [-1] * 8
    assert m.P["a", 1](exception=False) is None


@pytest.mark.parametrize(
    ("model", "names", "message"),
    [
        (pyomo_model(mutable=False, initialize=0), {}, "mutable=True"),
        (pyomo_model(), {"target": pyomo_model().target}, "of this model"),
        (pyomo_model(), {"flow_ridge": "target"}, "taken by target"),
        (pyomo_model(), {"taget": "target"}, "Did you mean 'target'"),
        (pyomo_model(), {"target": []}, "list is empty"),
        (pyo.AbstractModel(), {}, "abstract"),
        ({}, {}, "a dict cannot take parameters"),
    ],
)
def test_a_wrong_place_is_explained(learned, model, names, message):
    with pytest.raises(InputError, match=message):
        learned.apply(model, names, time=TIME)


def test_cvxpy_takes_a_list_of_rows_and_is_restored_after_a_refusal(learned):
    price, rows = cp.Parameter((8, 1), name="price"), [cp.Parameter(2), cp.Parameter(2)]
    target, negative = cp.Parameter(2, name="target"), cp.Parameter(2, nonpos=True)
    problem = cp.Problem(cp.Minimize(sum(map(cp.sum, [price, target, negative, *rows]))))
    with pytest.raises(InputError, match="target: the model refuses it"):
        learned.apply(problem, {"P": rows, "target": negative}, time=TIME)
    assert all(parameter.value is None for parameter in problem.parameters())
    learned.apply(problem, {"P": rows}, time=TIME)
    assert np.array_equal([row.value for row in rows], learned["P"])


def test_two_cvxpy_parameters_of_one_name_are_not_guessed_between(learned):
    problem = cp.Problem(cp.Minimize(cp.sum(sum(cp.Parameter(2, name="target") for _ in "ab"))))
    with pytest.raises(InputError, match="2 parameters are called 'target'"):
        learned.apply(problem, {"P": None, "price": None})


def test_a_dynamic_gekko_model_gets_a_value_for_each_of_its_times(learned):
    need(find_spec("gekko"), "GEKKO")
    from gekko import GEKKO

    m = GEKKO(remote=False)
    m.time, m.target = np.arange(9), m.Array(m.FV, 2)
    price, matrix = m.Param(name="price"), m.Array(m.Param, (2, 2))
    paid = m.Var()
    with pytest.raises(InputError, match="P: entry 0: its place is no Param"):
        learned.apply(m, {"P": [paid]}, time=TIME)
    learned.apply(m, {"P": matrix}, time=TIME)
    m.Equation(paid == price + matrix[0, 1] + m.target[1])
    m.options.IMODE = 4
    m.solve(disp=False)
    m.cleanup()
    expected = learned["price"][5:14] + learned["P"][0, 1] + learned["target"][1]
    assert paid.value[1:] == pytest.approx(expected[1:])


def test_casadi_and_do_mpc_in_a_process_of_their_own(waterworks):
    need(find_spec("do_mpc"), "do-mpc")
    script = Path(__file__).with_name("casadi_checks.py")
    done = subprocess.run(
        [sys.executable, script, waterworks.bundle], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
