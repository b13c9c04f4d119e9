"""do-mpc on a linear problem. It reads the problem, then answers each state with a timed move."""

import json
import sys
import time
import warnings

import casadi as cs
import numpy as np

with warnings.catch_warnings(action="ignore"):
    import do_mpc

warnings.simplefilter("ignore", FutureWarning)

problem = json.loads(sys.stdin.readline())
A, B = np.array(problem["A"]), np.array(problem["B"])
(states, inputs), tolled = B.shape, problem["toll"] > 0

model = do_mpc.model.Model("discrete")
x, u = model.set_variable("_x", "x", (states, 1)), model.set_variable("_u", "u", (inputs, 1))
excess = model.set_variable("_u", "excess", (states, 1))
size = model.set_variable("_u", "size", (inputs, 1)) if tolled else 0
model.set_rhs("x", A @ x + B @ u)
model.setup()

mpc = do_mpc.controller.MPC(model)
mpc.settings.n_horizon, mpc.settings.t_step = problem["horizon"], 1.0
mpc.settings.supress_ipopt_output()
mpc.settings.nlpsol_opts |= {f"ipopt.{name}": value for name, value in problem["options"].items()}
cost = cs.sumsqr(x) + problem["effort"] * cs.sumsqr(u) + cs.dot(cs.DM(problem["price"]), u)
cost += problem["toll"] * cs.sum1(size) + 100 * cs.sum1(excess)
mpc.set_objective(lterm=cost, mterm=cs.DM(0))
mpc.set_rterm(u=0.0)
for sign in (1, -1):
    mpc.set_nl_cons(f"limit{sign}", sign * x - excess, ub=problem["limit"])
    if tolled:
        mpc.set_nl_cons(f"size{sign}", sign * u - size, ub=0)
mpc.bounds["lower", "_u", "u"], mpc.bounds["upper", "_u", "u"] = -problem["reach"], problem["reach"]
mpc.bounds["lower", "_u", "excess"] = 0
mpc.setup()
mpc.set_initial_guess()

for line in sys.stdin:
    state, began = np.array(json.loads(line))[:, None], time.thread_time()
    move = mpc.make_step(state)
    print(json.dumps([time.thread_time() - began, move[:inputs, 0].tolist()]), flush=True)
