"""Our layer and critic beside stock cvxpylayers: from a batch's parameters to their gradient."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import product
from typing import Any

import numpy as np
import problems
from harness import print_table
from scipy.stats import gmean
from speed_tools import AGREEMENT, Contender, contender, own_script, spread

from iac_control.learn.study import TOLERANCE
from iac_control.qp.piqp_solver import EXACT

BATCH, JOBS = 32, ("actor", "critic")
_TURN = 4  # batches in a row, as a replay solves them
# Each side takes the first of its tolerances that is accurate enough: training's, or the default.
_OURS, _STOCK, _REFERENCE = (TOLERANCE, 1e-9, EXACT, 1e-12), (None, 1e-10, 1e-12), 1e-14


def accurate(rival: Contender, tolerances: Sequence[Any], exact: list[Any]) -> tuple[Any, float]:
    """A tolerance at which every first action agrees with `exact`, and the worst miss."""
    for tolerance in tolerances:
        worst = 0.0
        for seed, actions in enumerate(exact):
            worst = max(worst, np.abs(rival.ask(["actor", seed, tolerance]) - actions).max())
            if worst >= AGREEMENT:
                break
        else:
            return tolerance, worst
    raise AssertionError(f"first actions are off by {worst:.0e}")


def compare(task: dict[str, Any], batches: int) -> tuple[list[str], list[float]]:
    """The table's cells, and how many times as fast we are at each job."""
    with ExitStack() as stack:
        ours, stock = rivals = [
            stack.enter_context(contender(own_script(script), task | {"batch": BATCH}))
            for script in ("speed_layer_ours.py", "speed_layer_stock.py")
        ]
        exact = [np.array(ours.ask(["reference", seed, _REFERENCE])) for seed in range(batches)]
        chosen = {ours: accurate(ours, _OURS, exact), stock: accurate(stock, _STOCK, exact)}
        values = [rival.ask(["critic", 0, chosen[rival][0]]) for rival in rivals]
        assert np.allclose(*values, rtol=1e-6, atol=1e-6)
        times: dict[tuple[Contender, str], list[float]] = defaultdict(list)
        for turn in range(0, batches, _TURN):
            for rival, job, seed in product(rivals, JOBS, range(turn, turn + _TURN)):
                rival.ask([job, seed, chosen[rival][0]])
                times[rival, job].append(rival.seconds[-1] / BATCH * 1e6)
        memory = f"{ours.megabytes():.0f} / {stock.megabytes():.0f}"
    cells, gains = [], []
    for job in JOBS:
        gains.append(np.median(times[stock, job]) / np.median(times[ours, job]))
        cells += [spread(times[ours, job]), spread(times[stock, job]), f"{gains[-1]:.1f}x"]
    return [*cells, " / ".join(f"{miss:.0e}" for _, miss in chosen.values()), memory], gains


def _task(problem: problems.Linear) -> dict[str, Any]:
    return {"tables": problem.tables(learned=True), "linear": vars(problem)}


def main() -> None:
    small, large = problems.masses(1, 10), problems.masses(6, 30)
    named = {
        str(small): compare(_task(small), 40),
        "3 stores, N = 24": compare({"tables": problems.stores()}, 8),
        str(large): compare(_task(large), 4),
    }
    drawn = {f"Random: {problem}": compare(_task(problem), 4) for problem in problems.drawn(3, 2)}
    actor, critic = (f"{mean:.1f}x" for mean in gmean([gains for _, gains in named.values()]))
    rows = [[name, *cells] for name, (cells, _) in (named | drawn).items()]
    rows.insert(len(named), ["Geometric mean of these", "", "", actor, "", "", critic, "", ""])
    header = ["µs a problem: median (p99)", "Our layer", "Stock", "Gain", "Our critic", "Stock"]
    print_table([*header, "Gain", "Error: ours / stock", "MB: ours / stock"], rows)
