"""Our side of speed_layer.py."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import problems
import torch
from speed_tools import serve

from iac_control.learn.policy import OptimalValue, Policy
from iac_control.learn.tensors import TORCH, tensors
from iac_control.plant.design import Design
from iac_control.plant.file import check_plant
from iac_control.plant.inputs import blank
from iac_control.qp.piqp_solver import Piqp


def prepare(task: dict[str, Any]) -> Callable[[Any], torch.Tensor]:
    design = Design.initial(check_plant(task["tables"]))
    situations, start = blank(design, task["batch"]), np.tile(design.vector, (task["batch"], 1))

    @cache
    def solvers(tolerance: float) -> tuple[Policy, OptimalValue]:
        policy = Policy(design, list(design.values), tolerance)
        return policy, OptimalValue(policy.qp, tolerance)

    def differentiate(message: tuple[str, int, float]) -> torch.Tensor:
        job, seed, tolerance = message
        policy, value = solvers(tolerance)
        situations.states[:, -1], demand = problems.sampled(task, seed)
        situations.signals[:, :-1] = demand[..., None]
        if job == "reference":
            qp = policy.qp
            first = qp.locate({"u": design.plant.actions["u"].width}, range(1))[0]
            x = Piqp(qp, tolerance).solve_batch(qp.data(situations, start)).x
            return torch.from_numpy(qp.convert_to_plant_units(x)[:, first])
        arguments = tensors(situations), torch.tensor(start, requires_grad=True), TORCH
        result = policy(*arguments) if job == "actor" else value(*arguments)[0]
        result.sum().backward()
        assert not policy.failures
        return result

    return differentiate


if __name__ == "__main__":
    serve(prepare)
