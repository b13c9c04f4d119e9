"""CityLearn: our simulator against the package, the iAC paper's July, and the real year."""

import resource
import tempfile
import time
from itertools import product
from pathlib import Path
from typing import Any

import buildings_figures
import numpy as np
import peer_jobs
from harness import Row, column, options, print_table, run_jobs

from iac_control import Controller, Settings, load_plant, train_fleet
from iac_control.fleet.columns import Template
from iac_control.fleet.sites import read_sites
from iac_control.learn.study import Study
from iac_control.learn.training import one_thread
from iac_control.model.checkup import read_checked
from iac_control.plant.design import Design
from iac_control.plant.log_format import LogFormat
from iac_control.simulators.agents import Mpc
from iac_control.simulators.citylearn import running, sites
from iac_control.simulators.citylearn.buildings import read_buildings
from iac_control.simulators.citylearn.package import Package
from iac_control.simulators.citylearn.running import SETTLING, hours_of, ratios, ruled
from iac_control.simulators.citylearn.stores import Simulated

JULY = hours_of(SETTLING + 30 * 24, 7, repeat=True)  # a year would only repeat its last 30 days
METHODS = {"iAC*": "iac", "iAC+RP": "rp", "W-iAC": "w-iac", "OBAC": "obac"}
PEERS, PEER_BUDGET = ("BEAR", "AWAC", "CQL", "BCQ", "TD3+BC"), 150.0
UNTRAINED = {
    "paper's MPC, price 0": ("paper", 0.0),
    "paper's MPC, constant price 0.1": ("paper", 0.1),
    "rich MPC, untrained": ("rich", 0.0),
}
HEADER = ["cube", "ramping", "peak", "daily peak"]


def study(data: str, site: int, mpc: str, month: int, **settings: Any) -> Study:
    """A building's training, from its plant file and its log alone. Only July is repeated."""
    with tempfile.TemporaryDirectory() as name:
        folder, building = Path(name), read_buildings(Path(data))[site]
        sites.write_sites(folder, [building], mpc, month, repeat=month == 7)
        template = Template.of(mpc, load_plant(folder / sites.TEMPLATE))
        (found,) = read_sites(template, folder / sites.SITES, LogFormat())
        return Study(found.plant, read_checked(found.plant, found.logs)[0], Settings(**settings))


def bought(data: str, site: int, design: Design, hours: np.ndarray) -> list[float]:
    building, agent = read_buildings(Path(data))[site : site + 1], Mpc(Controller(design, "piqp"))
    return running.bought(Simulated(building), building, [agent], hours)[:, 0].tolist()


def untrained(data: str, site: int, name: str, month: int) -> Row:
    mpc, price = UNTRAINED[name]
    with one_thread():
        design = study(data, site, mpc, month).design
        design = design.with_vector(design.vector + price)
        return {"energy": bought(data, site, design, JULY if month == 7 else hours_of())}


def learned(data: str, site: int, name: str) -> Row:
    """July under what training returns, and under what it had at every second stage."""
    with one_thread():
        began = time.process_time()
        result = study(data, site, "paper", 7, method=METHODS[name]).run(None, lambda *_: None)
        seconds, design = time.process_time() - began, result.design
        vectors = [design.vector, *result.tried[2::2]]
        energies = {v.tobytes(): design.with_vector(v) for v in vectors}
        energies = {key: bought(data, site, mpc, JULY) for key, mpc in energies.items()}
    energy, *course = (energies[vector.tobytes()] for vector in vectors)
    stages = [stage.iteration for stage in result.history[2::2]]
    row = {"energy": energy, "course": course, "stages": stages}
    return row | {"seconds": seconds, "verdict": result.verdict.decision}


def peer(data: str, method: str) -> Row:
    arguments = "citylearn", data, 0, PEER_BUDGET, sites.LOGGED_HOURS, len(JULY)
    return peer_jobs.answer("offline_rl.py", method, *arguments)


def deployed(data: str, fleet: str, package: bool) -> Row:
    buildings = read_buildings(Path(data))
    district = Package(Path(data)) if package else Simulated(buildings)
    with one_thread():
        agents = sites.bundle_agents(Path(fleet), buildings, "piqp")
        return {"energy": running.bought(district, buildings, agents, hours_of()).tolist()}


def parity(args: Any) -> None:
    buildings = read_buildings(args.data)
    rules, hours = list(map(running.RuleBased, buildings)), hours_of()
    theirs = running.bought(Package(args.data), buildings, rules, hours)
    miss = np.abs(theirs - ruled(buildings, hours)).max()
    print(f"Under the rule, the package and our simulator differ by at most {miss:.2g} kWh.\n")


def july(args: Any) -> None:
    data, buildings = str(args.data), read_buildings(args.data)
    reference, count = ruled(buildings, JULY)[SETTLING:], range(len(buildings))
    fixed = list(UNTRAINED)[:2]
    cases = [{"data": data, "site": s, "name": n, "month": 7} for n, s in product(fixed, count)]
    rows = run_jobs("buildings_untrained", untrained, cases, args)
    cases = [{"data": data, "site": s, "name": n} for n, s in product(METHODS, count)]
    rows += run_jobs("buildings_july", learned, cases, args)
    peer_jobs.install()
    peers = run_jobs("buildings_peers", peer, [{"data": data, "method": m} for m in PEERS], args)

    def scored(energy: np.ndarray) -> dict[str, float]:
        return ratios(energy.T[SETTLING:], reference)

    scores = {name: scored(column(rows, "energy", name=name)) for name in [*fixed, *METHODS]}
    scores |= {row["method"]: row["ratios"] for row in peers}
    notes = {row["method"]: f"{PEER_BUDGET:.0f} s, {row['steps']:,} steps" for row in peers}
    curves = {}
    for name in METHODS:
        deploy = sum(column(rows, "verdict", name=name) == "deploy")
        notes[name] = f"{column(rows, 'seconds', name=name).sum():.0f} s; deploy: {deploy} of 9"
        stages, course = (column(rows, key, name=name) for key in ("stages", "course"))
        cubes = [scored(energy)["cube"] for energy in course.swapaxes(0, 1)]
        curves[name] = [0, *stages[0]], [scores[fixed[0]]["cube"], *cubes]
    table = [[name, *_cells(score), notes.get(name, "")] for name, score in scores.items()]
    print_table(["July", *HEADER, "training"], table)
    buildings_figures.draw(args.results / "citylearn.png", scores, curves, fixed[1])


def year(args: Any) -> None:
    data, buildings, folder = (
        str(args.data),
        read_buildings(args.data),
        args.results / args.data.name,
    )
    if not (folder / "sites").exists():
        sites.write_sites(folder / "sites", buildings, "rich", 6)
    began, inputs = (
        time.perf_counter(),
        (folder / "sites" / n for n in (sites.TEMPLATE, sites.SITES)),
    )
    fleet = train_fleet(*inputs, folder / "fleet", workers=args.workers)
    assert not fleet.failed, fleet.failed
    memory = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
    deploy = sum(result.verdict == "deploy" for result in fleet.results)
    print(f"Trained and exported in {time.perf_counter() - began:.0f} s, ", end="")
    print(f"with at most {memory:.2f} GB a worker; deploy: {deploy} of {len(buildings)}.\n")

    case = {"data": data, "fleet": str(folder / "fleet"), "package": args.package}
    (trained,) = run_jobs("buildings_deployed", deployed, [case], args)
    each = product(UNTRAINED, range(len(buildings)))
    cases = [{"data": data, "site": s, "name": n, "month": 6} for n, s in each]
    rows = run_jobs("buildings_untrained", untrained, cases, args)
    energies = {name: column(rows, "energy", name=name).T for name in UNTRAINED}
    energies["rich MPC, trained"] = np.array(trained["energy"])
    counted, reference = hours_of()[SETTLING:], ruled(buildings, hours_of())
    unseen = np.setdiff1d(counted, hours_of(sites.LOGGED_HOURS + 1, 6))
    table = [
        [
            name,
            *_cells(ratios(e[counted], reference[counted])),
            _cells(ratios(e[unseen], reference[unseen]))[0],
        ]
        for name, e in energies.items()
    ]
    print_table([args.data.name, *HEADER, "cube outside the log"], table)


def _cells(score: dict[str, float]) -> list[str]:
    return [f"{score[name]:.3f}" for name in HEADER]


def main() -> None:
    parts, parser = {part.__name__: part for part in (parity, july, year)}, options(__doc__)
    parser.add_argument("data", type=lambda text: Path(text).resolve(), help="one zone's folder")
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    parser.add_argument("--package", action="store_true", help="run the trained year in citylearn")
    args = parser.parse_args()
    for name in args.only:
        parts[name](args)


if __name__ == "__main__":
    main()
