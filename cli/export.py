"""`iac-control export`."""

from pathlib import Path
from time import monotonic

import click

from .common import PATH, json_option
from .critic_summary import describe_critic

_PROGRESS_INTERVAL_SECONDS = 5.0


class _ProgressPrinter:
    """Prints to standard error when the stage changes, and at intervals within a stage."""

    def __init__(self) -> None:
        self._stage, self._next_time = "", 0.0

    def __call__(self, stage: str, fraction: float) -> None:
        if stage != self._stage or monotonic() >= self._next_time:
            click.echo(f"{fraction:4.0%} {stage}", err=True)
            self._stage, self._next_time = stage, monotonic() + _PROGRESS_INTERVAL_SECONDS


@click.command()
@click.argument("run", type=PATH)
@click.option("--out", type=PATH, required=True, metavar="BUNDLE", help="The folder to write.")
@json_option
def export(run: Path, out: Path, as_json: bool) -> None:
    """Write a run's controller, parameter files, Pyomo source and ONNX critic."""
    progress = _ProgressPrinter()
    progress("Loading the run", 0.0)  # before the import of torch, which takes seconds
    from iac_control.exports import bundle

    manifest = bundle.export(run, out, progress=progress).manifest
    if as_json:
        click.echo(manifest.model_dump_json(indent=1, exclude={"test_vectors"}))
        return
    for name, check in manifest.checks.items():
        click.echo(
            f"Checked {name} on {check.samples} states: within {check.error:.1e} of the range."
        )
    click.echo(describe_critic(manifest))
    click.echo(f"Wrote {out}. Its verdict: {manifest.verdict.decision}.")
