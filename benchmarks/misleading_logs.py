"""Does a misleading log get "deploy"? Random single loops, each scored on its true plant."""

import sys
import tempfile
from pathlib import Path

from harness import Row, options, print_table, run_jobs

from iac_control import Controller, InputError

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from single_loops import KINDS, SingleLoop


def run_training(kind: str, seed: int) -> Row:
    from iac_control import train

    loop = SingleLoop(kind, seed)
    with tempfile.TemporaryDirectory() as directory:
        try:
            run = train(loop.create_plant(), loop.create_log(), Path(directory, "run"))
        except InputError as error:
            return {"verdict": "refused", "reasons": [str(error)]}
    untrained = run.design.with_vector(run.design.start_vector)
    return {
        "verdict": run.verdict.decision,
        "reasons": run.verdict.reasons,
        "low": run.verdict.replay.gain_over_logged.low,
        "logged": loop.compute_cost(),
        "untrained": loop.compute_cost(Controller(untrained, "piqp")),
        "trained": loop.compute_cost(Controller(run.design, "piqp")),
    }


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--first-seed", type=int, default=100)
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    cases = [{"kind": kind, "seed": seed} for seed in seeds for kind in KINDS]
    results, table = run_jobs("misleading_logs", run_training, cases, args), []
    for kind in KINDS:
        rows = [row for row in results if row["kind"] == kind and row["verdict"] != "refused"]
        worse = [row for row in rows if row["trained"] > row["logged"]]
        gaining = [row for row in rows if row["trained"] <= 0.9 * row["logged"]]
        counts = [
            len(seeds) - len(rows),
            len(rows),
            sum(row["untrained"] > row["logged"] for row in rows),
        ]
        for group in (worse, gaining):
            counts += [len(group), sum(row["verdict"] == "deploy" for row in group)]
        table.append([kind, *counts])
    header = [
        "log",
        "refused",
        "trained",
        "untrained is worse",
        "trained is worse",
        "of those, deploy",
    ]
    print_table([*header, "trained gains 10%", "of those, deploy"], table)


if __name__ == "__main__":
    main()
