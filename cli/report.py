"""`iac-control report`."""

from importlib.util import find_spec
from pathlib import Path

import click

from iac_control.errors import InputError

from .common import PATH, json_option


@click.command()
@click.argument("journals", nargs=-1, required=True, type=PATH, metavar="JOURNAL...")
@click.option("--bundle", type=PATH, help="Take units, limits and the time zone from this bundle.")
@click.option(
    "--out", type=PATH, default="journal.html", show_default=True, help="The file to write."
)
@json_option
def report(journals: tuple[Path, ...], bundle: Path | None, out: Path, as_json: bool) -> None:
    """Show how a deployed controller is doing, as one HTML file.

    JOURNAL is the loop's state folder, or files of its journal. A training's own report is the
    report.html in its run.
    """
    if missing := [name for name in ("jinja2", "polars") if not find_spec(name)]:
        raise InputError(
            f"the report needs {' and '.join(missing)}, which this environment lacks. "
            "Copy the journal to a computer with the full installation."
        )
    from iac_control.report.journal import journal_report
    from iac_control.store.bundle import MANIFEST
    from iac_control.store.run import REPORT, RUN
    from iac_control.store.trained import read_trained

    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out}: the report is a web page. Give --out a name that ends in .html.")
    if out.name == REPORT and any(out.with_name(marker).exists() for marker in (RUN, MANIFEST)):
        raise InputError(f"{out}: this is a training's own report. Give --out another name.")
    made = journal_report(journals, read_trained(bundle).design.plant if bundle else None)
    try:
        out.write_bytes(made.html)
    except OSError as error:
        raise InputError(
            f"{out}: cannot be written ({error.strerror}). Give another --out."
        ) from None
    health = made.health
    click.echo(
        health.model_dump_json(indent=1)
        if as_json
        else f"Wrote {out}: {health.cycles:,} cycles, {health.troubled:,} with trouble. "
        f"The last one's mode: {health.mode}."
    )
