"""Online OBAC on the supply chain, from the initial parameters, in 5,000 steps."""

import tempfile
from itertools import product

from harness import Row, column, options, print_table, run_jobs, scored, with_interval

from iac_control import Controller, train_online
from iac_control.simulators import simulator
from iac_control.simulators.agents import Mpc


def job(seed: int, replay: bool, gate: bool) -> Row:
    source = simulator("supply-chain")
    with tempfile.TemporaryDirectory() as folder:
        run = train_online(
            source.plant, source, f"{folder}/run", seed=seed, replay=replay, gate=gate
        )
    cost = scored(source, Mpc(Controller(run.design, "piqp")), seed)
    return {"cost": cost, "on": run.record.history[-1].gate}


def main() -> None:
    args = options(__doc__, seeds=3).parse_args()
    settings = [
        {"replay": replay, "gate": gate} for replay, gate in product((True, False), repeat=2)
    ]
    rows = run_jobs(
        "online", job, [{"seed": s, **x} for s in range(args.seeds) for x in settings], args
    )
    print_table(
        ["replay", "gate", "profit", "worst seed", "pulled to the log in"],
        [
            [
                *("on" if flag else "off" for flag in setting.values()),
                with_interval(profit := -column(rows, "cost", **setting)),
                f"{profit.min():.3f}",
                f"{column(rows, 'on', **setting).mean():.0%}",
            ]
            for setting in settings
        ],
    )


if __name__ == "__main__":
    main()
