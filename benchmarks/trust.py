"""Can the verdict be trusted? Trainings on good and bad logs, each then run on its simulator."""

from collections import Counter
from functools import cache

import cases
from harness import Row, options, print_table, run_jobs, scored, trained_on

from iac_control import Controller
from iac_control.learn.training import with_initial
from iac_control.simulators import simulator
from iac_control.simulators.agents import Mpc
from iac_control.store.run import Run

# Each case with its plant and its share of every ten seeds' trainings.
CASES = {
    "adequate log": {"supply-chain": 15, "unstable-lti": 8, "reactor": 6, "heat-exchanger": 6},
    "log a fifth as long": {"supply-chain": 10, "unstable-lti": 5, "reactor": 5},
    "wrong model": {"supply-chain": 10, "unstable-lti": 5},
    "action never moves": {"reactor": 5, "heat-exchanger": 5},
    "already good": {"supply-chain": 20},
}
FIRST_SEED = 100  # apart from the seeds of the other benchmarks


@cache
def _good(plant: str, seed: int) -> Run:
    return trained_on(simulator(plant), 1_000 + seed)[0]


def job(case: str, plant: str, seed: int) -> Row:
    source = simulator(plant)
    described, agent, steps = source.plant, source.baseline(), None
    if case == "log a fifth as long":
        steps = source.log_steps // 5
    elif case == "wrong model":
        described = cases.poor_model(source)
    elif case == "action never moves":
        agent = cases.Manual(dict.fromkeys(source.plant.actions, source.usual_action))
    elif case == "already good":
        earlier = _good(plant, seed % 2)
        described = with_initial(source.plant, earlier.parameters)
        agent = Mpc(Controller(earlier.design, "piqp"))
    run, row = trained_on(source, seed, described, agent, steps)
    start = Mpc(Controller(run.design.with_vector(run.design.start_vector), "piqp"))
    gain = run.verdict.replay.gain_over_logged
    row |= {"logged": scored(source, agent, seed), "start": scored(source, start, seed)}
    return row | {"low": gain.low, "high": gain.high}


def main() -> None:
    args = options(__doc__).parse_args()
    jobs = [
        {"case": case, "plant": plant, "seed": FIRST_SEED + seed}
        for case, plants in CASES.items()
        for plant, count in plants.items()
        for seed in range(count * args.seeds // 10)
    ]
    rows, table = run_jobs("trust", job, jobs, args), []
    for case in [*CASES, "all"]:
        counts = Counter[str]()
        for row in (row for row in rows if case in (row["case"], "all")):
            deploy, gain = row["verdict"] == "deploy", row["logged"] - row["cost"]
            gains = gain >= 0.1 * abs(row["logged"])
            counts.update(
                runs=1,
                deploy=deploy,
                worse=deploy and row["cost"] > min(row["logged"], row["start"]),
                gains=gains,
                found=gains and deploy,
                intervals=row["low"] is not None,
                held=row["low"] is not None and row["low"] <= gain <= row["high"],
                above=row["low"] is not None and gain < row["low"],
            )
        keys = ("runs", "deploy", "worse", "gains", "found")
        held = f"{counts['held']:d} of {counts['intervals']:d}"
        table.append([case, *(int(counts[key]) for key in keys), held, int(counts["above"])])
    header = [
        "case",
        "trainings",
        "deploy",
        "of those, worse",
        "truly gain 10%",
        "of those, deploy",
    ]
    print_table([*header, "interval held the truth", "interval too hopeful"], table)


if __name__ == "__main__":
    main()
