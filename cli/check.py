"""`iac-control check`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from iac_control.errors import InputError

from .common import PATH, json_option, logs_argument

if TYPE_CHECKING:
    from iac_control.logs.findings import Finding
    from iac_control.model.findings import Checkup, StepResponse


@click.command()
@click.argument("plant", type=PATH)
@logs_argument
@json_option
def check(plant: Path, logs: tuple[Path, ...], as_json: bool) -> None:
    """Say whether the logs are fit to learn from, and show the model that they give."""
    from iac_control.logs.findings import Kind
    from iac_control.model import checkup

    result = checkup.check(plant, logs)
    click.echo(result.model_dump_json(indent=1) if as_json else "\n\n".join(_sections(result)))
    for finding in result.findings:
        if finding.kind == Kind.UNUSABLE:
            raise InputError(finding.fault)


def findings_text(findings: list[Finding]) -> str:
    """The findings about the plant's own tags and model, a paragraph each."""
    return "\n".join(
        click.wrap_text(str(finding), 100, "- ", "  ")
        for finding in findings
        if finding.kind not in ("unused", "unusable")
    )


def _sections(result: Checkup) -> list[str]:
    from iac_control.logs.findings import spell

    sections = []
    if covered := result.coverage:
        sections.append(
            f"{covered.transitions:,} transitions in {covered.trajectories:,} unbroken run(s) "
            f"cover {covered.share:.0%} of {spell(covered.seconds)}."
        )
    if result.responses:
        rows = [("Step in", "State", "Gain", "Dead time", "Time constant")]
        sections.append(_table(rows + [_response_row(response) for response in result.responses]))
    if result.predictions:
        rows = [("Held-out RMS error", "Next sample", "Samples ahead", "Model", "No change")]
        rows += [
            (
                name,
                f"{e.model[0]:.3g}",
                str(len(e.model)),
                f"{e.model[-1]:.3g}",
                f"{e.no_change[-1]:.3g}",
            )
            for name, e in result.predictions.items()
        ]
        sections.append(_table(rows))
    if text := findings_text(result.findings):
        sections.append(f"Findings:\n{text}")
    elif result.responses:
        sections.append("No findings.")
    if unused := [f"- {f.subject}: {f.fault}" for f in result.findings if f.kind == "unused"]:
        sections.append("\n".join(["Among the tags that the plant file does not use:", *unused]))
    return sections


def _response_row(response: StepResponse) -> tuple[str, str, str, str, str]:
    from iac_control.logs.findings import spell

    gain = "does not settle" if response.gain is None else f"{response.gain:.3g}"
    if response.gain_spread:
        gain += f" +/- {response.gain_spread:.2g}"
    wait, rise = (
        "-" if t is None else spell(t) for t in (response.dead_time, response.time_constant)
    )
    return response.input, response.state, gain, wait, rise


def _table(rows: list[tuple[str, str, str, str, str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)
