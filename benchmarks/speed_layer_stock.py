"""The other side of speed_layer.py: each problem as a user of cvxpylayers would write it."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import cvxpy as cp
import numpy as np
import problems
import torch
from cvxpylayers.torch import CvxpyLayer
from speed_tools import serve


@dataclass(frozen=True)
class Mpc:
    problem: cp.Problem
    known: list[cp.Parameter]
    """The state, and then any demand."""
    learned: dict[cp.Parameter, np.ndarray]
    variables: list[cp.Variable]
    """The actions come first."""
    cost: Callable[..., torch.Tensor]
    """The objective again in torch, of the parameters and then the variables."""


def linear(task: dict[str, Any]) -> Mpc:
    plant = problems.Linear.of(task["linear"])
    A, B, horizon = plant.A, plant.B, plant.horizon
    states, inputs = B.shape
    start, weight = cp.Parameter(states), cp.Parameter(states, nonneg=True)
    price, u = cp.Parameter((horizon, inputs)), cp.Variable((horizon, inputs))
    x, excess = cp.Variable((horizon, states)), cp.Variable((horizon, states), nonneg=True)
    cost = cp.sum(cp.square(x) @ weight) + plant.effort * cp.sum_squares(u)
    cost += cp.sum(cp.multiply(price, u)) + 100 * cp.sum(excess)
    if plant.toll:
        cost += plant.toll * cp.sum(cp.abs(u))
    rules = [x[0] == start, x[1:] == x[:-1] @ A.T + u[:-1] @ B.T]
    rules += [u <= plant.reach, -u <= plant.reach]
    rules += [x <= plant.limit + excess, -x <= plant.limit + excess]

    def again(_: Any, weight: Any, price: Any, u: Any, x: Any, excess: Any) -> torch.Tensor:
        moves = plant.effort * u**2 + price * u + plant.toll * u.abs()
        return moves.sum((1, 2)) + (weight[:, None] * x**2 + 100 * excess).sum((1, 2))

    learned = {weight: np.ones(states), price: np.tile(plant.price, (horizon, 1))}
    return Mpc(cp.Problem(cp.Minimize(cost), rules), [start], learned, [u, x, excess], again)


def stores(task: dict[str, Any]) -> Mpc:
    mpc, capacity = task["tables"]["mpc"], np.array(task["tables"]["constants"]["capacity"], float)
    horizon, ridge = mpc["horizon"], mpc["ridge"]
    start, demand, price = cp.Parameter(3), cp.Parameter(horizon + 1), cp.Parameter(horizon)
    x, u = cp.Variable((horizon + 1, 3)), cp.Variable((horizon, 3))
    bought = demand + cp.hstack([np.zeros(1), u @ capacity])  # from the hour before
    cost = cp.norm1(cp.diff(bought)) + price @ (u @ capacity) + ridge * cp.sum_squares(u)
    rules = [x[0] == start, x[1:] == 0.99 * x[:-1] + u, u <= 0.3, u >= -0.3, x[1:] >= 0, x[1:] <= 1]

    def again(_: Any, demand: Any, price: Any, u: Any) -> torch.Tensor:
        bought = demand + torch.nn.functional.pad(u @ torch.from_numpy(capacity), (1, 0))
        return (bought.diff().abs() + price * bought[:, 1:] + ridge * (u**2).sum(2)).sum(1)

    learned = {price: np.full(horizon, task["tables"]["parameters"]["price"]["init"])}
    return Mpc(cp.Problem(cp.Minimize(cost), rules), [start, demand], learned, [u], again)


def prepare(task: dict[str, Any]) -> Callable[[Any], torch.Tensor]:
    mpc = linear(task) if "linear" in task else stores(task)

    @cache
    def layer(tolerance: float | None) -> CvxpyLayer:
        limits = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), tolerance)
        options = {"solver": "ipm", "ipm_settings": limits} if tolerance else {}
        parameters = [*mpc.known, *mpc.learned]
        return CvxpyLayer(mpc.problem, parameters, mpc.variables, solver_args=options)

    def differentiate(message: tuple[str, int, float | None]) -> torch.Tensor:
        job, seed, tolerance = message
        known = map(torch.from_numpy, problems.sampled(task, seed)[: len(mpc.known)])
        batches = [np.stack([value] * task["batch"]) for value in mpc.learned.values()]
        parameters = [*known, *(torch.tensor(batch, requires_grad=True) for batch in batches)]
        solution = layer(tolerance)(*parameters)
        result = solution[0][:, 0] if job == "actor" else mpc.cost(*parameters, *solution)
        result.sum().backward()
        return result

    return differentiate


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    serve(prepare)
