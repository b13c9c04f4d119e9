"""Identification and offset-free control of random 3x3 processes, logged in closed loop.

    python benchmarks/identification.py [--seeds 2000 2030] [--noise 0.1] [--drift 0]

Odd seeds declare three scalar states, and even seeds one vector state.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

from iac_control import Controller
from iac_control.model.fitting import fit_plant
from iac_control.model.responses import step_responses

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from three_by_three import Process, process_plant


def trial(seed: int, noise: float, drift: float) -> list[float]:
    rng, vector = np.random.default_rng(seed), seed % 2 == 0
    process = Process.random(rng)
    plant, log = process_plant(vector), process.log(rng, noise=noise, drift=drift)
    start = time.process_time()
    fitted = fit_plant(plant, log, 8, rng)
    seconds = time.process_time() - start
    found = step_responses(fitted.design, fitted.ensemble)
    gain, spread, delay = np.array([(r.gain, r.gain_spread, r.dead_time) for r in found], float).T
    miss = gain - process.gain.ravel()
    return [
        100 * np.abs(miss / process.gain.ravel()).max(),
        np.abs(delay - process.delay.ravel()).max(),
        process.upset(Controller(fitted.design, "piqp"))[-1].max(),
        np.sqrt(np.mean((miss / spread) ** 2)),
        seconds,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=[2000, 2030], help="from, up to")
    parser.add_argument("--noise", type=float, default=0.1, help="the sensors' deviation")
    parser.add_argument("--drift", type=float, default=0.0, help="a slow load's deviation")
    options = parser.parse_args()
    heads = ["seed", "gain error %", "dead time", "offset", "error / spread", "seconds"]
    print("".join(f"{head:>16}" for head in heads))
    rows = {}
    for seed in range(*options.seeds):
        rows[seed] = trial(seed, options.noise, options.drift)
        print(f"{seed:>16}" + "".join(f"{value:16.3g}" for value in rows[seed]), flush=True)
    for summary in (np.median, np.max):
        values = summary(list(rows.values()), axis=0)
        print(f"{summary.__name__:>16}" + "".join(f"{value:16.3g}" for value in values))


if __name__ == "__main__":
    main()
