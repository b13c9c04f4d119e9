"""Checks that load CasADi, whose libipopt must not meet cyipopt's. test_applying.py runs them."""

import runpy
import sys
from pathlib import Path

import casadi as ca
import do_mpc
import numpy as np
import pytest

from iac_control import InputError, load_parameters

learned, TIME = load_parameters(sys.argv[1]), "2025-03-17T05:00"

opti = ca.Opti()
names = {"price": opti.parameter(8), "target": opti.parameter(2), "P": opti.parameter(2, 2)}
opti.set_value(names["price"], -1)
with pytest.raises(InputError, match=r"target: its place is no parameter.*\n.*P: .*shape \[4, 1\]"):
    learned.apply(opti, names | {"target": opti.variable(2), "P": opti.parameter(4)}, time=TIME)
assert opti.value(names["price"]).tolist() == [-1] * 8
learned.apply(opti, names | {"P": names["P"].T}, time=TIME)
assert np.array_equal(opti.value(names["P"]), learned["P"].T)

example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "stacks" / "with_do_mpc.py"))
bare = do_mpc.controller.MPC(example["build_model"]())
with pytest.raises(InputError, match="Call set_tvp_fun first"):
    learned.apply(bare, time=TIME)

mpc, state = example["build"]([14.0] * 8), np.array([2.0, 3.0, 15.0, 15.0])
for hour in (5, 6):
    learned.apply(mpc, time=f"2025-03-17T{hour:02}:00")
    mpc.make_step(state)
    used = mpc.opt_p_num
    assert np.ravel(used["_tvp", :, "price"]).tolist() == learned["price"][hour : hour + 9].tolist()
    assert np.array_equal(used["_p", 0, "P"], learned["P"])
    assert used["_tvp", 0, "draw"] == 14
with pytest.raises(InputError, match="Call apply before each make_step"):
    mpc.make_step(state)
