"""mpcrl's off-policy Q-learning on the plant files' MPCs, with its own example's settings."""

import json
import time
import warnings
from itertools import cycle

import casadi as cs
import numpy as np
from csnlp import Nlp
from csnlp.wrappers import Mpc
from mpcrl import LearnableParameter, LearnableParametersDict, LstdQLearningAgent
from mpcrl.optim import NewtonMethod
from task import Task

from iac_control.plant.spec import Plant
from iac_control.simulators.closed_loop import score

_PENALTY = 50
_CHUNK = 25


def unstable_lti(plant: Plant, mpc: Mpc, p: dict[str, cs.SX]) -> cs.SX:
    constants, horizon = {n: cs.DM(v) for n, v in plant.constants.items()}, plant.mpc.horizon
    x, u = mpc.state("x", 2, bound_initial=False)[0], mpc.action("u", 1, lb=-1, ub=1)[0]
    excess = mpc.variable("excess", (2, horizon), lb=0)[0]
    mpc.set_affine_dynamics(p["A"], p["B"], c=p["b"])
    mpc.constraint("floor", x[:, 1:] + excess, ">=", constants["lower"] + p["lower_shift"])
    mpc.constraint("ceiling", x[:, 1:] - excess, "<=", constants["upper"] + p["upper_shift"])
    stages = cs.sum1(0.5 * x[:, :-1] ** 2 + _PENALTY * excess) + 0.25 * u**2
    stages += p["state_price"].T @ x[:, :-1] + p["input_price"] * u
    return stages @ plant.mpc.discount ** np.arange(horizon) + cs.bilin(constants["S"], x[:, -1])


def supply_chain(plant: Plant, mpc: Mpc, p: dict[str, cs.SX]) -> cs.SX:
    """mpcrl has no signals, so prices and demands are states that stay as they are."""
    c = {name: cs.DM(value) for name, value in plant.constants.items()}
    x, u = mpc.state("x", 8)[0], mpc.action("u", 8, lb=0, ub=2)[0]
    (stock, price, demand), (buy, ship, sell) = (
        cs.vertsplit(x[:, 0], [0, 4, 6, 8]),
        cs.vertsplit(u, [0, 2, 6, 8]),
    )
    flows = cs.horzcat(c["bought"], c["arrives"] - c["leaves"], -c["sold"])
    mpc.set_affine_dynamics(np.eye(8), cs.vertcat(flows, cs.DM(4, 8)))
    rounding, after = 1e-6, x[:4, 1]
    mpc.constraint("on_hand", c["leaves"] @ ship + c["sold"] @ sell, "<=", stock + rounding)
    mpc.constraint("market", sell, "<=", demand + rounding)
    mpc.constraint("capacity", after, "<=", 3 + rounding)
    trade = cs.dot(price, buy) + c["freight"] * cs.sum1(ship) - c["retail_price"] * cs.sum1(sell)
    return trade + cs.sumsqr(p["P"] @ after) + cs.dot(p["q"], after) + 1e-4 * cs.sumsqr(u)


task = Task()
plant = task.simulator.plant
start = {name: np.atleast_2d(plant.initial(name).T).T for name in plant.parameters}
start["level"] = np.zeros((1, 1))
mpc = Mpc(Nlp("SX"), plant.mpc.horizon)
symbols = {name: mpc.parameter(name, value.shape) for name, value in start.items()}
build = {"unstable-lti": unstable_lti, "supply-chain": supply_chain}[plant.name]
mpc.minimize(symbols["level"] + build(plant, mpc, symbols))
solver = {"expand": True, "print_time": False, "bound_consistency": True, "calc_lam_p": False}
mpc.init_solver(solver | {"ipopt": {"print_level": 0, "sb": "yes"}}, solver="ipopt", type="nlp")
agent = LstdQLearningAgent(
    mpc=mpc,
    learnable_parameters=LearnableParametersDict(
        LearnableParameter(name, value.shape, value) for name, value in start.items()
    ),
    discount_factor=plant.cost.discount,
    update_strategy=1,
    optimizer=NewtonMethod(learning_rate=0.05),
    remove_bounds_on_initial_action=True,
)
transitions = cycle(
    step
    for run in task.episodes
    for step in zip(
        run.observations, run.actions, run.costs[:, 0], run.observations[1:], strict=False
    )
)


def learn() -> int:
    agent.train_offpolicy([[next(transitions) for _ in range(_CHUNK)]], task.seed, raises=False)
    return _CHUNK


def act(observation: np.ndarray) -> np.ndarray:
    return np.ravel(agent.state_value(observation, True)[0])


def example() -> None:
    """The whole log once, however long that takes. Scoring is not timed."""
    began, steps = time.monotonic(), 0
    while steps < sum(len(run.observations) - 1 for run in task.episodes):
        steps += learn()
    spent = {"seconds": time.monotonic() - began, "processor_seconds": time.process_time()}
    task._act = act
    print(json.dumps(spent | {"steps": steps, "cost": score(task.simulator, task)}))


warnings.simplefilter("ignore")
if task.method == "mpcrl-example":
    example()
else:
    task.run(learn, act)
