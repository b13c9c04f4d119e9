"""Each example states the MPC afresh in its own stack, and must give the controller's move."""

import json
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from iac_control import Controller, Status
from support import EXAMPLES, need, need_ipopt

STACKS = ["pyomo", "do_mpc", "casadi", "cvxpy", "gekko"]
# casadi and cyipopt would share one libipopt, so each example has a process of its own.
DRIVER = """
import json, runpy, sys
first_move = runpy.run_path(sys.argv[1])["first_move"]
from iac_control import load_parameters
learned = load_parameters(sys.argv[2])
print(json.dumps([first_move(learned, *case) for case in json.load(sys.stdin)]))
"""


def situations():
    rng = np.random.default_rng(1)
    times = ["2025-03-17T05:00", "2025-03-30T00:00", "2025-10-25T21:00Z", "2025-07-01T17:00"]
    levels = [[2.0, 3.0], [3.9, 5.9], [1.1, 1.05], [3.0, 2.0]]
    beyond_limits = [("2025-03-18T12:00", [0.2, 6.5]), ("2025-03-18T23:00", [1.0, 0.7])]
    return [
        [time, level, rng.uniform(5, 30, 2).tolist(), rng.uniform(8, 22, 8).tolist()]
        for time, level in [*zip(times, levels, strict=True), *beyond_limits]
    ]


@pytest.fixture(scope="module")
def moves(waterworks):
    controller, found = Controller.load(waterworks.bundle), []
    for time, level, flow, demand in situations():
        controller.reset()
        measured = {"level": level, "flow": flow, "demand": demand[0]}
        found.append(controller.step(measured, time, {"demand": [*demand, demand[-1]]}))
    assert {move.status for move in found} == {Status.OPTIMAL, Status.RELAXED}
    return np.array([move.actions["flow"] for move in found])


@pytest.mark.parametrize("stack", STACKS)
def test_an_independent_mpc_gives_the_controllers_first_action(stack, waterworks, moves):
    need(find_spec(stack), stack)
    if stack == "pyomo":
        need_ipopt()
    example, file = EXAMPLES / "stacks" / f"with_{stack}.py", waterworks.bundle / "parameters.json"
    done = subprocess.run(
        [sys.executable, "-c", DRIVER, example, file],
        input=json.dumps(situations()),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    miss = np.abs(json.loads(done.stdout.splitlines()[-1]) - moves).max()
    print(f"{stack}: off by {miss:.1e} L/s")
    assert miss < 1e-4
