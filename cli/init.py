"""`iac-control init`."""

import tomllib
from pathlib import Path

import click

from iac_control.errors import InputError


@click.command()
@click.argument("log", type=click.Path(path_type=Path))
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    default="plant.toml",
    show_default=True,
    help="The plant file to write. It must not exist yet.",
)
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    help="A key of the [log] table, such as encoding=cp1252. May be repeated.",
)
def init(log: Path, out: Path, settings: tuple[str, ...]) -> None:
    """Write a starting plant file from a log's columns."""
    from iac_control.logs.starter import MARK, starter
    from iac_control.logs.survey import survey

    pairs = (setting.partition("=") for setting in settings)
    given = {key.strip().removeprefix("log."): _value(text) for key, _, text in pairs}
    text = starter(survey(log, given), log.stem)
    try:
        with out.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise InputError(
            f"{out}: cannot be created ({error.strerror}). Name a new file with --out."
        ) from None
    click.echo(f"Wrote {out}. Make the choices on the lines that begin with {MARK.strip()}.")


def _value(text: str) -> object:
    """A value as TOML reads it. A bare word is a string."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text.strip()
