"""`iac-control diff`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .common import PATH, json_option

if TYPE_CHECKING:
    from iac_control.report.differences import ArrayChange, Change
    from iac_control.store.verdict import Verdict

_WIDEST = 100


@click.command()
@click.argument("old", type=PATH)
@click.argument("new", type=PATH)
@json_option
def diff(old: Path, new: Path, as_json: bool) -> None:
    """Show what differs between two runs or bundles."""
    from iac_control.report.differences import differences
    from iac_control.store.trained import read_trained

    found = differences(read_trained(old), read_trained(new))
    if as_json:
        click.echo(found.model_dump_json(indent=1))
        return
    click.echo("They are the same controller." if found.same_controller else "They differ.")
    sections = {
        "Plant file": [_change(change) for change in found.plant],
        "Parameters": [_array(change) for change in found.parameters],
        "Also fitted differently": [", ".join(found.fitted)] * bool(found.fitted),
        "Training": [_change(change) for change in found.training],
        "Verdicts, each on its own held-out data (`evaluate` judges both on the same log)": [
            f"old: {_verdict(found.old_verdict)}",
            f"new: {_verdict(found.new_verdict)}",
        ]
        * (found.old_verdict != found.new_verdict),
    }
    for title, lines in sections.items():
        if lines:
            click.echo("\n  ".join([f"\n{title}:", *lines]))


def _change(change: Change) -> str:
    texts = ("none" if value is None else repr(value) for value in (change.old, change.new))
    old, new = (text if len(text) <= _WIDEST else f"{text[:_WIDEST]}..." for text in texts)
    return f"{change.key}: {old} -> {new}"


def _array(change: ArrayChange) -> str:
    old, new, largest = change.old_shape, change.new_shape, change.largest
    if old is None or new is None:
        return f"{change.name}: {'added' if old is None else 'removed'}"
    if largest is None:
        return f"{change.name}: shape {old} -> {new}"
    text = f"{largest.key}: {largest.old:.6g} -> {largest.new:.6g}"
    return text + f"  (the largest of {change.changed} changes in {math.prod(new)} entries)" * bool(
        new
    )


def _verdict(verdict: Verdict) -> str:
    if verdict.replay is None or not verdict.replay.is_credible:
        return verdict.decision
    learned, logged = verdict.replay.learned.cost, verdict.replay.logged.cost
    return f"{verdict.decision}; {learned:.4g} a step, where the log has {logged:.4g}"
