"""`iac-control demo`."""

import shutil
import tempfile
from pathlib import Path

import click

from iac_control.errors import InputError

from .common import PATH, progress_bar
from .summary import verdict_text


@click.command()
@click.argument("name", default="supply-chain", metavar="[SIMULATOR]")
@click.option("--out", type=PATH, help="A new folder in which to keep the demo's files.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
def demo(name: str, out: Path | None, seed: int) -> None:
    """Log a simulated plant, train, export, and run the closed loop before and after."""
    if out is None:
        with tempfile.TemporaryDirectory() as folder:
            _demo(name, Path(folder), seed)
        return
    try:
        out.mkdir(parents=True, exist_ok=out.is_dir() and not any(out.iterdir()))
    except OSError as error:
        raise InputError(f"{out}: cannot be made ({error.strerror}). Name a new folder.") from None
    _demo(name, out, seed)
    click.echo(f"The plant file, the log, the run and the bundle are in {out}.")


def _demo(name: str, folder: Path, seed: int) -> None:
    from iac_control import Controller, export, train
    from iac_control.simulators import simulator
    from iac_control.simulators.agents import Mpc
    from iac_control.simulators.closed_loop import score, write_log

    plant = simulator(name)
    click.echo(f"1. Logging {plant.log_runs * plant.log_steps} steps of {name} as it is run today.")
    plant_file = shutil.copyfile(plant.plant_file, folder / "plant.toml")
    write_log(folder / "log.csv", plant, plant.baseline(), seed)
    click.echo("2. Training on the plant file and that log alone.")
    with progress_bar() as report:
        run = train(plant_file, folder / "log.csv", folder / "run", progress=report, seed=seed)
    click.echo(f"\n{verdict_text(run.verdict)}\n\n3. Exporting and checking the bundle.")
    controller = Controller.load(export(run, folder / "bundle").path, override_verdict=True)
    click.echo(f"4. Running the closed loop with {controller.solver}, on new disturbances.\n")
    before, after = score(plant, plant.baseline()), score(plant, Mpc(controller))
    what, sign = ("Profit", -1) if before < 0 else ("Cost", 1)
    click.echo(
        f"{what} a step before: {sign * before:.3f}\n{what} a step after:  {sign * after:.3f}"
    )
