"""`Controller.step` beside do-mpc, in one noisy closed loop in which each sees every state."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import numpy as np
import problems
from harness import print_table
from peer_jobs import install, peer_command
from speed_tools import AGREEMENT, Contender, contender, own_script, serve, spread

from iac_control import Controller
from iac_control.plant.design import Design
from iac_control.plant.file import check_plant
from iac_control.qp.daqp_solver import Daqp
from iac_control.runtime.ipopt import BOLD, OPTIONS, PUSHES

SOLVERS, _UNAIDED = ("ipopt", "piqp"), "unaided"
_NOISE, _KICK, _KICKS = 0.2, 1.0, 0.1
_WARM = OPTIONS | {"warm_start_init_point": "yes"}
# do-mpc cannot change its options from step to step, so it is shown with the better of these.
_TUNED = (
    _WARM | BOLD | dict.fromkeys(PUSHES, 0.1) | {"max_iter": 300},
    _WARM | {"mu_init": 1e-12} | dict.fromkeys(PUSHES, 1e-6),
)


def closed_loop(problem: problems.Linear, rivals: Sequence[Contender], steps: int) -> None:
    """The first of the rivals moves the plant."""
    x, rng = np.zeros(len(problem.A)), np.random.default_rng(0)
    for _ in range(steps):
        x = x + rng.normal(size=len(x)) * (_KICK if rng.random() < _KICKS else _NOISE)
        moves = [rival.ask(x) for rival in rivals]
        x = problem.A @ x + problem.B @ moves[0]


def ours(
    stack: ExitStack, problem: problems.Linear, solvers: Sequence[str] = SOLVERS
) -> list[Contender]:
    script = own_script("speed_online.py")
    return [stack.enter_context(contender(script, [problem.tables(), s])) for s in solvers]


def compare(problem: problems.Linear, steps: int, tunings: Sequence[dict[str, Any]]) -> list[str]:
    with ExitStack() as stack:
        rivals = ours(stack, problem, [*SOLVERS, _UNAIDED])
        for options in ({}, *tunings):
            described = vars(problem) | {"options": options}
            rivals.append(stack.enter_context(contender(peer_command("online_mpc.py"), described)))
        closed_loop(problem, rivals, steps)
        ipopt, piqp, unaided, default, *tuned = rivals
        best = sorted(tuned, key=lambda rival: np.median(rival.seconds))[:1]
        memory = " / ".join(f"{rival.megabytes():.0f}" for rival in (ipopt, piqp, default))
    apart = [np.abs(np.subtract(r.results, ipopt.results)).max() for r in (piqp, default)]
    assert apart[0] < AGREEMENT
    times = [spread(np.multiply(r.seconds, 1e3)) for r in (ipopt, piqp, default, *best)]
    alone = f"{np.median(unaided.seconds) * 1e3:#.3g}"
    *gains, less = (
        f"{np.median(default.seconds) / np.median(r.seconds):.1f}x" for r in (ipopt, piqp, unaided)
    )
    return [*times, *[""] * (not best), *gains, f"{alone}, {less}", f"{apart[1]:.0e}", memory]


def main() -> None:
    install()
    named = [
        (problems.double_integrator(), 200),
        (problems.masses(6, 30), 100),
        (problems.sparse_random(30, 27, 24), 60),
    ]
    rows = [[problem, *compare(problem, steps, _TUNED)] for problem, steps in named]
    rows += [[f"Random: {problem}", *compare(problem, 50, ())] for problem in problems.drawn(3, 1)]
    header = ["ms a step: median (p99)", "Ipopt", "PIQP", "do-mpc", "do-mpc, our options"]
    header += [
        "Ipopt's gain",
        "PIQP's gain",
        "Ipopt without DAQP's start",
        "do-mpc's moves differ by",
        "MB: Ipopt / PIQP / do-mpc",
    ]
    print_table(header, rows)


def _stepper(task: tuple[dict[str, Any], str]) -> Callable[[list[float]], np.ndarray]:
    tables, solver = task
    with ExitStack() as stack:
        if solver == _UNAIDED:
            stack.enter_context(patch.object(Daqp, "if_small", return_value=None))
            solver = "ipopt"
        controller = Controller(Design.initial(check_plant(tables)), solver)

    def step(x: list[float]) -> np.ndarray:
        move = controller.step({"x": x})
        assert (move.status, move.solver) == ("optimal", solver)
        return move.actions["u"]

    return step


if __name__ == "__main__":
    serve(_stepper)
