"""`iac-control train`."""

from pathlib import Path

import click

from .check import findings_text
from .common import PATH, json_option, logs_argument, progress_bar
from .summary import verdict_text


@click.command()
@click.argument("plant", type=PATH)
@logs_argument
@click.option("--out", type=PATH, required=True, metavar="RUN", help="The folder to write.")
@click.option(
    "--method",
    type=click.Choice(["rp", "obac", "iac", "w-iac"], case_sensitive=False),
    default="rp",
    show_default=True,
)
@click.option("--seed", type=int, default=0, show_default=True)
@click.option(
    "--from",
    "start_from",
    type=PATH,
    metavar="RUN",
    help="Start from this run's or bundle's parameters.",
)
@click.option(
    "--set",
    "pairs",
    multiple=True,
    metavar="KEY=VALUE",
    help="Any other setting, such as iterations=200. May be repeated.",
)
@json_option
def train(
    plant: Path,
    logs: tuple[Path, ...],
    out: Path,
    method: str,
    seed: int,
    start_from: Path | None,
    pairs: tuple[str, ...],
    as_json: bool,
) -> None:
    """Learn the MPC's parameters from logs, and judge them.

    If it is stopped, the same command carries on from the last iteration.
    """
    from iac_control.errors import at
    from iac_control.learn.settings import Settings
    from iac_control.plant.file import load_plant

    given = {
        key.strip(): value.strip() for key, _, value in (pair.partition("=") for pair in pairs)
    }
    with at("--set"):
        settings = Settings.parse({"method": method, "seed": seed, **given})
    checked = load_plant(plant)  # before torch, so that a slip in the file is told at once
    with progress_bar() as report:
        from iac_control.learn import training

        run = training.train(
            checked, logs, out, start_from=start_from, progress=report, **dict(settings)
        )
    if as_json:
        click.echo(run.record.model_dump_json(indent=1))
        return
    for cause, count in run.record.provenance.log_notes.items():
        click.echo(f"Log: {cause}: {count:,}")
    if run.record.checkup and (findings := findings_text(run.record.checkup.findings)):
        click.echo(f"Findings of the check:\n{findings}")
    if run.record.provenance.kept_start:
        click.echo("Training found no improvement, so the starting point is kept.")
    click.echo(f"{verdict_text(run.verdict)}\n\nWrote {out}.")
