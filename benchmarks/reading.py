"""Time and peak memory of reading, checking or training on one-minute data for 50 tags.

    python benchmarks/reading.py [--years 1 10] [--shapes wide european long parquet]
        [--task read|check|train]

Each log is written to a temporary folder and read in a new process. It holds ten noisy units,
each with three states to identify from an action and a signal.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy.signal import lfilter

import iac_control
from iac_control.logs.reading import read_logs
from iac_control.model.checkup import check
from iac_control.plant.spec import Plant

MINUTES_A_YEAR = 525_600
UNITS, STATES = 10, 3
SHAPES: dict[str, dict[str, Any]] = {
    "wide": {},
    "european": {"timezone": "Europe/Berlin"},
    "long": {"tag": "variable", "value": "value"},
    "parquet": {},
}


def plant(shape: str, units: int) -> Plant:
    cost = " + ".join(f"sum_squares(x{n} - 50) + square(u{n} - 50)" for n in range(units))
    return Plant.parse(
        {
            "format": 1,
            "name": "fifty-tags",
            "sample_time": "1min",
            "log": {"time": "time", **SHAPES[shape]},
            "states": {f"x{n}": {"size": STATES} for n in range(units)},
            "actions": {f"u{n}": {"min": 0, "max": 100} for n in range(units)},
            "signals": {f"w{n}": {} for n in range(units)},
            "dynamics": {f"x{n}": {"identify": [f"u{n}", f"w{n}"]} for n in range(units)},
            "mpc": {"horizon": 20, "stage": cost},
            "cost": {"formula": cost},
        }
    )


def unit(number: int, rows: int) -> dict[str, np.ndarray]:
    """One unit's tags. The gain from its action to its k-th state is k."""
    rng = np.random.default_rng(number)
    action = np.repeat(rng.normal(size=rows // 60 + 1), 60)[:rows]
    signal = lfilter([0.2], [1, -0.98], rng.normal(size=rows))
    tags = {f"u{number}": action, f"w{number}": signal}
    for k in range(1, STATES + 1):
        tags[f"x{number}_{k}"] = (
            lfilter([0] * 2 * k + [0.1 * k], [1, -0.9], action)
            + lfilter([0, 0.2], [1, -0.8], signal)
            + 0.1 * rng.normal(size=rows)
        )
    return {tag: (50 + values).round(4) for tag, values in tags.items()}


def write(path: Path, shape: str, rows: int) -> None:
    values = {tag: column for n in range(UNITS) for tag, column in unit(n, rows).items()}
    minutes = datetime(2015, 1, 1) + pl.duration(minutes=pl.int_range(rows, dtype=pl.Int64))
    frame = pl.LazyFrame(values).select(minutes.alias("time"), pl.all())
    if shape == "parquet":
        frame.sink_parquet(path)
    elif shape == "european":
        local = pl.col("time").dt.replace_time_zone("UTC").dt.convert_time_zone("Europe/Berlin")
        frame.with_columns(local).sink_csv(
            path, separator=";", decimal_comma=True, datetime_format="%d.%m.%Y %H:%M:%S"
        )
    else:
        frame = frame.unpivot(index="time") if shape == "long" else frame
        frame.sink_csv(path, datetime_format="%Y-%m-%d %H:%M:%S")


def measure(task: str, path: Path, shape: str, rows: int) -> tuple[float, float]:
    """Seconds, and the process's peak resident gigabytes. Training takes only the first unit."""
    spec = plant(shape, 1 if task == "train" else UNITS)
    train = iac_control.train if task == "train" else None  # loads torch before the clock starts
    start = time.perf_counter()
    if train:
        train(spec, path, path.with_name("run"), iterations=8)
    elif task == "check":
        checkup = check(spec, path)
    else:
        log = read_logs(spec, path)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    if task == "check":
        gains = [r.gain for r in checkup.responses if r.input in spec.actions]
        np.testing.assert_allclose(
            np.array(gains, float), [*range(1, STATES + 1)] * UNITS, rtol=0.1
        )
    elif task == "read":
        np.testing.assert_equal(len(log.transitions), rows - 1)
        np.testing.assert_allclose(log.states[:, 0], unit(0, rows)["x0_1"])
    return seconds, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--years", type=float, nargs="+", default=[1])
    parser.add_argument("--shapes", choices=SHAPES, nargs="+", default=list(SHAPES))
    parser.add_argument("--task", choices=["read", "check", "train"], default="read")
    options = parser.parse_args()
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        for shape in options.shapes:
            for years in options.years:
                with tempfile.TemporaryDirectory() as folder:
                    path = Path(folder, "log.parquet" if shape == "parquet" else "log.csv")
                    case = path, shape, round(years * MINUTES_A_YEAR)
                    pool.submit(write, *case).result()
                    seconds, peak = pool.submit(measure, options.task, *case).result()
                    size = path.stat().st_size / 1e9
                print(f"{shape}, {years:g} y, {size:.2f} GB: {seconds:.1f} s, peak {peak:.2f} GB")


if __name__ == "__main__":
    main()
