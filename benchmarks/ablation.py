"""What each term of each method is worth, over paired seeds."""

from itertools import product

import cases
import numpy as np
from harness import Row, column, options, print_table, run_jobs, trained_on, with_interval

from iac_control.simulators import simulator

# With no parameter that varies along the horizon, W-iAC is RP.
METHODS, STAGE_METHODS = ("iac", "rp", "obac"), ("iac", "rp", "obac", "w-iac")


def job(seed: int, model: str, log: str, replay: bool, method: str) -> Row:
    source = simulator("unstable-lti" if model == "per stage" else "supply-chain")
    plant = {"sound": cases.tables, "poor": cases.poor_model, "per stage": cases.per_stage}[model]
    agent = (
        cases.Erratic(source.baseline(), np.random.default_rng(seed)) if log == "noisy" else None
    )
    run, row = trained_on(source, seed, plant(source), agent, method=method, replay=replay)
    return row | {"kept": run.record.provenance.kept_start, "gate": run.record.history[-1].gate}


def main() -> None:
    args = options(__doc__).parse_args()
    conditions = [("sound", "noise-free"), ("sound", "noisy"), ("poor", "noisy")]
    grid = [(*condition, replay) for condition, replay in product(conditions, (True, False))]
    settings = [
        (
            {"model": model, "log": log, "replay": replay},
            STAGE_METHODS if model == "per stage" else METHODS,
        )
        for model, log, replay in [*grid, ("per stage", "noise-free", True)]
    ]
    jobs = [
        {"seed": seed, **setting, "method": method}
        for seed in range(args.seeds)
        for setting, methods in settings
        for method in methods
    ]
    rows, table = run_jobs("ablation", job, jobs, args), []
    for setting, methods in settings:
        plain, *others = (column(rows, "cost", **setting, method=method) for method in methods)
        changes = [with_interval(cost - plain, 4) for cost in others] + ["as RP"]
        kept = column(rows, "kept", **setting).mean()
        gate = column(rows, "gate", **setting, method="obac").mean()
        replay = "yes" if setting["replay"] else "no"
        table.append(
            [
                setting["model"],
                setting["log"],
                replay,
                with_interval(plain, 4),
                *changes[:3],
                f"{kept:.0%}",
                f"{gate:.0%}",
            ]
        )
    changed = [f"{name} less iAC*" for name in ("RP", "OBAC", "W-iAC")]
    print_table(["model", "log", "replay", "iAC* cost", *changed, "start kept", "gate on"], table)


if __name__ == "__main__":
    main()
