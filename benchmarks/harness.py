"""What the learning benchmarks share: logs, a resumable pool of jobs, and intervals."""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from iac_control import Controller
from iac_control.simulators import Simulator
from iac_control.simulators.agents import Agent, Mpc
from iac_control.simulators.closed_loop import SCORING_SEED, score, write_log

Row = dict[str, Any]


def options(description: str | None, seeds: int = 10) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seeds", type=int, default=seeds)
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument(
        "--results",
        type=Path,
        default=Path(__file__).with_name("results"),
        help="finished jobs are kept here and not run again; empty it to measure afresh",
    )
    return parser


def run_jobs(name: str, job: Callable[..., Row], cases: Iterable[Row], args: Any) -> list[Row]:
    """`job(**case)` for each case, merged with the case."""
    args.results.mkdir(parents=True, exist_ok=True)
    path, keys = args.results / f"{name}.jsonl", [json.dumps(case) for case in cases]
    done = dict(map(json.loads, path.read_text().splitlines())) if path.exists() else {}
    waiting = [key for key in keys if key not in done]
    with ProcessPoolExecutor(args.workers, get_context("spawn")) as pool:
        for key, result in zip(waiting, pool.map(partial(_call, job), waiting), strict=True):
            done[key] = result
            with path.open("a") as file:
                print(json.dumps([key, result]), file=file)
    return [json.loads(key) | done[key] for key in keys]


def _call(job: Callable[..., Row], key: str) -> Row:
    return job(**json.loads(key))


def trained_on(
    simulator: Simulator,
    seed: int,
    plant: Any = None,
    agent: Agent | None = None,
    steps: int | None = None,
    **settings: Any,
) -> tuple[Any, Row]:
    """Log the simulator, train on the log alone, and score the result on new disturbances."""
    from iac_control import train

    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.csv")
        write_log(log, simulator, agent or simulator.baseline(), seed, steps)
        began = time.process_time()
        run = train(plant or simulator.plant, log, Path(folder, "run"), seed=seed, **settings)
        seconds = time.process_time() - began
    cost = scored(simulator, Mpc(Controller(run.design, "piqp")), seed)
    return run, {"cost": cost, "seconds": seconds, "verdict": run.verdict.decision}


def scored(simulator: Simulator, agent: Agent, seed: int) -> float:
    """Each log's seed has scoring disturbances of its own, the same for every controller."""
    return score(simulator, agent, SCORING_SEED + seed)


def column(rows: Sequence[Row], key: str, **where: Any) -> np.ndarray:
    return np.array([r[key] for r in rows if all(r.get(k) == v for k, v in where.items())])


def with_interval(values: np.ndarray, digits: int = 3) -> str:
    """The mean, and the half width of its 95% interval."""
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{values.mean():.{digits}f} ± {half:.{digits}f}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |")
    print()
