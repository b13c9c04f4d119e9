"""iac-control beside d3rlpy and mpcrl, on the same logs and the same scoring disturbances."""

from itertools import product

import numpy as np
import peer_jobs
from harness import Row, column, options, print_table, run_jobs, scored, trained_on

from iac_control.simulators import simulator

PLANTS = ("supply-chain", "unstable-lti")
OURS = {
    "logged controller": None,
    "model identified, nothing else": {"iterations": 0},
    "RP": {},
    "OBAC": {"method": "obac"},
}
PEER_SEEDS = 3
PEER_BUDGET = 45.0  # processor seconds: several times what our training takes


def ours(plant: str, method: str, seed: int) -> Row:
    source, settings = simulator(plant), OURS[method]
    if settings is None:
        return {"cost": scored(source, source.baseline(), seed), "seconds": 0.0}
    return trained_on(source, seed, **settings)[1]


def best_known(plant: str, seeds: int) -> Row:
    """The same MPC, with four times the replays, on ten times the data."""
    from iac_control import Controller
    from iac_control.simulators.agents import Mpc

    source = simulator(plant)
    run, _ = trained_on(source, 1_000, steps=10 * source.log_steps, iterations=160, rollouts=32)
    agent = Mpc(Controller(run.design, "piqp"))
    return {"costs": [scored(source, agent, seed) for seed in range(seeds)]}


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--only", choices=["ours", "peers"], help="run these jobs; print no table")
    args, rows = parser.parse_args(), []
    if args.only != "ours":
        peer_jobs.install()
        cases = product(range(PEER_SEEDS), PLANTS, peer_jobs.METHODS)
        jobs = [{"plant": p, "method": m, "seed": s, "budget": PEER_BUDGET} for s, p, m in cases]
        rows += run_jobs("peers", peer_jobs.peer, jobs, args)
    if args.only != "peers":
        cases = product(range(args.seeds), PLANTS, OURS)
        rows += run_jobs(
            "ours", ours, [{"plant": p, "method": m, "seed": s} for s, p, m in cases], args
        )
        best = run_jobs(
            "best", best_known, [{"plant": p, "seeds": args.seeds} for p in PLANTS], args
        )
    for plant in () if args.only else PLANTS:
        (floor,) = column(best, "costs", plant=plant)
        table = [["best known", *_spread(floor), "", ""]]
        for method in [*OURS, *peer_jobs.METHODS]:
            cost = column(rows, "cost", plant=plant, method=method)
            if method in OURS:
                effort = f"{column(rows, 'seconds', plant=plant, method=method).mean():.0f} s"
            else:
                steps = column(rows, "steps", plant=plant, method=method).mean()
                effort = f"{PEER_BUDGET:.0f} s, {steps:,.0f} steps"
            # The median, so that one seed on which a peer loses the plant does not sink it.
            gap = np.median(cost - floor[: len(cost)])
            table.append([method, *_spread(cost), f"{gap:.4f}", effort])
        print_table([plant, "mean", "best seed", "worst seed", "median gap", "training"], table)


def _spread(costs: np.ndarray) -> list[str]:
    return [f"{cost:.3g}" for cost in (costs.mean(), costs.min(), costs.max())]


if __name__ == "__main__":
    main()
