"""How time and memory grow: with the horizon, on a large plant, and past the size limits."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
import problems
import speed_online
import tomli_w
from harness import print_table
from speed_tools import COMMAND, contender, figure, own_script, serve, spread, whole_process

HORIZONS = (24, 60, 120, 240)
_STEPS = {"iterations": 4, "judged": False}


class _LearnedError(Exception):
    """Stops a training before its verdict."""


def horizons() -> None:
    rows, medians = [], []
    with contender(own_script("speed_sizes.py"), _STEPS) as trainer:
        trainer.ask(vars(problems.masses(1, 2)))  # so that no import is timed
        for horizon in HORIZONS:
            with ExitStack() as stack:
                rivals = speed_online.ours(stack, problem := problems.masses(3, horizon))
                speed_online.closed_loop(problem, rivals, 100)
            trainer.ask(vars(problem))
            medians.append([*(np.median(rival.seconds) for rival in rivals), trainer.seconds[-1]])
            steps = [spread(np.multiply(rival.seconds, 1e3)) for rival in rivals]
            rows.append([horizon, *steps, figure(trainer.seconds[-1])])
    powers = np.polyfit(np.log(HORIZONS), np.log(medians), 1)[0]
    rows.append(["Grows as N to the power", *map("{:.2f}".format, powers)])
    print_table(
        [
            "Horizon N, with 6 states",
            "Ipopt, ms a step",
            "PIQP, ms a step",
            "Training's first 6 steps, s",
        ],
        rows,
    )


def large() -> None:
    """A whole training with the default batches, but only a few of its steps."""
    problem = problems.coupled(100, 30, 50)
    with contender(own_script("speed_sizes.py"), {"iterations": 4}) as trainer:
        trainer.ask(vars(problem))
        row = ["A training of 4 gradient steps", trainer.seconds[0], trainer.megabytes()]
    print_table([f"{problem}, all coupled", "s", "MB"], [[row[0], *map(figure, row[1:])]])


def refusals() -> None:
    def dense(states: int, horizon: int) -> dict[str, Any]:
        A, B = np.full((states, states), 0.5 / states), np.ones((states, 1))
        return problems.Linear(A, B, horizon, 1.0, 1.0, 1.0, np.zeros(1)).tables()

    weights = {"parameters": {"w": {"init": 0, "size": 1_000, "vary": "stage"}}}
    cases = {
        "A horizon of 100,000": dense(2, 100_000),
        "200,000 planned values": dense(100, 2_000),
        "2,000,000 learned numbers": dense(2, 2_000) | weights,
        "8,000,000 coefficients": dense(100, 800),
        "8,000,000 coefficients, in a dense model of 400 states": dense(400, 50),
    }
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        plant = Path(folder, "plant.toml")
        for name, tables in cases.items():
            size = tables["states"]["x"]["size"]
            log = problems.masses(size // 2, 1).write(Path(folder), rows=50)[1]
            plant.write_text(tomli_w.dumps(tables))
            done = whole_process(COMMAND, "train", plant, log, "--out", f"{folder}/run", expect=2)
            assert "limit" in done.output or "horizon" in done.output, done.output
            rows.append([name, figure(done.seconds), figure(done.processor_seconds)])
    print_table(["`train` refuses", "s", "Processor s"], rows)


def _trainer(settings: dict[str, Any]) -> Callable[[dict[str, Any]], None]:
    from iac_control import train

    judged = settings.pop("judged", True)

    def progress(doing: str, _: float) -> None:
        if doing == "Judging" and not judged:
            raise _LearnedError

    def on(described: dict[str, Any]) -> None:
        with tempfile.TemporaryDirectory() as folder, suppress(_LearnedError):
            files = problems.Linear.of(described).write(Path(folder))
            train(*files, Path(folder, "run"), progress=progress, **settings)

    return on


if __name__ == "__main__":
    serve(_trainer)
