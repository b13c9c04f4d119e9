"""`iac-control fleet`."""

import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from iac_control.errors import InputError

from .common import PATH, json_option
from .summary import gain_text

if TYPE_CHECKING:
    from iac_control.fleet.results import Fleet, SiteResult


@click.command()
@click.argument("template", type=PATH)
@click.argument("sites", type=PATH)
@click.option(
    "--out", type=PATH, required=True, metavar="DIR", help="Takes a folder for each site."
)
@click.option("--method", multiple=True, help="rp (the default), obac, iac or w-iac; or several.")
@click.option("--seed", multiple=True, metavar="N", help="0 by default; or several, as in 0,1,2.")
@click.option(
    "--set",
    "pairs",
    multiple=True,
    metavar="KEY=VALUE",
    help="Any other setting, such as iterations=200 or lookahead=6,12. May be repeated.",
)
@click.option("--workers", type=int, help="Trainings at once. By default, one for each core.")
@click.option("--ray", metavar="HOST:PORT", help="Train on the running Ray cluster with this head.")
@click.option("--decimal", metavar="MARK", help="The table's decimal mark, if it is in doubt.")
@click.option("--separator", metavar="MARK", help="The mark between the table's cells.")
@click.option("--encoding", metavar="NAME", help="The table's encoding, if it is not UTF-8.")
@click.option("--sheet", metavar="NAME", help="The table's sheet in a workbook.")
@json_option
def fleet(
    template: Path,
    sites: Path,
    out: Path,
    method: tuple[str, ...],
    seed: tuple[str, ...],
    pairs: tuple[str, ...],
    workers: int | None,
    ray: str | None,
    as_json: bool,
    **form: str | None,
) -> None:
    """Train, judge and export each site of a table.

    SITES has the columns `site` and `logs`, and one for each constant or dotted key of TEMPLATE
    that differs between sites. A site that fails does not stop the rest, but the exit code is 1.
    The same command then does only what is missing or has changed.
    """
    from iac_control.fleet.training import train_fleet

    settings = _settings([*(f"method={m}" for m in method), *(f"seed={s}" for s in seed), *pairs])
    with redirect_stdout(sys.stderr):  # Ray prints its warnings
        done = train_fleet(
            template,
            sites,
            out,
            workers=workers,
            ray=ray,
            table_format={key: value for key, value in form.items() if value is not None},
            progress=_tell,
            **settings,
        )
    click.echo(done.model_dump_json(indent=1) if as_json else _summary(done, out))
    if done.failed:
        sys.exit(1)


def _settings(pairs: list[str]) -> dict[str, Any]:
    """Each setting's values, checked here so that no key can pass for another argument."""
    from iac_control.fleet.jobs import choices
    from iac_control.learn.settings import Settings

    settings: dict[str, Any] = {}
    for pair in pairs:
        key, _, values = (part.strip() for part in pair.partition("="))
        field = Settings.model_fields.get(key)
        if field and field.annotation is not int and re.fullmatch(r"\d+,\d+", values):
            raise InputError(
                f"--set {pair}: this could be one number or two. Write a decimal point, or repeat "
                "--set for each value."
            )
        settings.setdefault(key, []).extend(value.strip() for value in values.split(","))
    choices(settings)
    return settings


def _tell(result: SiteResult, done: int, total: int) -> None:
    if not result.skipped:
        news = f"{result.status}: {result.cause}" if result.cause else result.verdict
        click.echo(f"{done} of {total}: {_name(result)}: {news}", err=True)


def _name(result: SiteResult) -> str:
    return " ".join([result.site, *(f"{key}={value}" for key, value in result.settings.items())])


def _summary(done: Fleet, out: Path) -> str:
    rows = [["site", "verdict", "saved a step (95% interval)", "time", ""]]
    for result in done.results:
        rows.append(
            [
                _name(result),
                result.verdict or "-",
                gain_text(result.saving) if result.saving else "-",
                "-" if result.seconds is None else f"{result.seconds:.0f} s",
                result.status if result.cause else "unchanged" * result.skipped,
            ]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["   ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]
    for result in done.failed:
        lines += ["", f"{_name(result)}: {result.status}: {result.cause}"]
    finished = len(done.results) - len(done.failed)
    return "\n".join([*lines, "", f"{finished} of {len(done.results)} finished, in {out}."])
