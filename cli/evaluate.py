"""`iac-control evaluate`."""

from pathlib import Path

import click

from .common import PATH, json_option, logs_argument
from .summary import verdict_text


@click.command()
@click.argument("trained", type=PATH, metavar="RUN|BUNDLE")
@logs_argument
@json_option
def evaluate(trained: Path, logs: tuple[Path, ...], as_json: bool) -> None:
    """Judge a run or a bundle on any logs."""
    from iac_control.learn import evaluation

    verdict = evaluation.evaluate(trained, logs)
    click.echo(verdict.model_dump_json(indent=1) if as_json else verdict_text(verdict))
