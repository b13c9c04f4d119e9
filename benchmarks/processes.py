"""The nonlinear, partly measured plants: the learned MPC against the PI that made its log."""

from itertools import product

from harness import Row, column, options, print_table, run_jobs, scored, trained_on, with_interval

from iac_control import Controller
from iac_control.simulators import simulator
from iac_control.simulators.agents import Mpc

PLANTS = ("reactor", "heat-exchanger")


def job(seed: int, plant: str) -> Row:
    source = simulator(plant)
    run, row = trained_on(source, seed)
    start = Mpc(Controller(run.design.with_vector(run.design.start_vector), "piqp"))
    return row | {
        "pi": scored(source, source.baseline(), seed),
        "start": scored(source, start, seed),
    }


def main() -> None:
    args = options(__doc__).parse_args()
    jobs = [{"seed": seed, "plant": plant} for seed, plant in product(range(args.seeds), PLANTS)]
    rows, table = run_jobs("processes", job, jobs, args), []
    for plant in PLANTS:
        pi, start, cost = (column(rows, key, plant=plant) for key in ("pi", "start", "cost"))
        saved = f"{1 - cost.mean() / pi.mean():.0%} (least {min(1 - cost / pi):.0%})"
        deployed = sum(column(rows, "verdict", plant=plant) == "deploy")
        table.append(
            [plant, *map(with_interval, (pi, start, cost)), saved, f"{deployed} of {len(pi)}"]
        )
    print_table(["plant", "PI", "model identified", "RP", "below PI", "deploy"], table)


if __name__ == "__main__":
    main()
