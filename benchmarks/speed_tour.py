"""The commands and calls that lead from a log to a bundle, on a small plant and a large one."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import problems
from harness import print_table
from speed_tools import COMMAND, contender, figure, own_script, serve, whole_process

PLANTS = {500: problems.sparse_random(3, 2, 8, 7), 200_000: problems.sparse_random(12, 3, 15, 7)}
_CALLS = ("load_plant", "load_parameters", "Controller.load", "evaluate", "export")


def _commands(plant: Path, log: Path) -> dict[str, tuple[object, ...]]:
    run, bundle = plant.with_name("run"), plant.with_name("bundle")
    return {
        "init": (log, "--out", plant.with_name("starter.toml")),
        "check": (plant, log),
        "train": (plant, log, "--out", run, "--set", "iterations=4"),
        "export": (run, "--out", bundle),
        "evaluate": (bundle, log),
        "inspect": (bundle,),
        "diff": (run, bundle),
    }


def _timed(problem: problems.Linear, rows: int) -> Iterator[tuple[str, str]]:
    with tempfile.TemporaryDirectory() as folder:
        for name, arguments in _commands(*problem.write(Path(folder), rows)).items():
            done = whole_process(COMMAND, name, *arguments)
            yield f"`iac-control {name}`", figure(done.processor_seconds)
        with contender(own_script("speed_tour.py"), folder) as caller:
            for name in _CALLS:
                caller.ask(name)
                yield f"`{name}`, once imported", figure(caller.seconds[-1])


def main() -> None:
    small, large = (dict(_timed(problem, rows)) for rows, problem in PLANTS.items())
    header = [f"{problem}, {rows:,} rows" for rows, problem in PLANTS.items()]
    print_table(["Processor s", *header], [[name, small[name], large[name]] for name in small])


def _caller(name: str) -> Callable[[str], None]:
    from iac_control import Controller, evaluate, export, load_parameters, load_plant

    folder = Path(name)
    calls: dict[str, Callable[[], Any]] = {
        "load_plant": lambda: load_plant(folder / "plant.toml"),
        "load_parameters": lambda: load_parameters(folder / "bundle"),
        "Controller.load": lambda: Controller.load(folder / "bundle"),
        "evaluate": lambda: evaluate(folder / "bundle", folder / "log.csv"),
        "export": lambda: export(folder / "run", folder / "again"),
    }

    def call(name: str) -> None:
        calls[name]()

    return call


if __name__ == "__main__":
    serve(_caller)
