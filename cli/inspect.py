"""`iac-control inspect`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .common import PATH, json_option
from .critic_summary import describe_critic
from .summary import verdict_text

if TYPE_CHECKING:
    from iac_control.stacks.arrays import NamedArray

_LISTED = 6
_JSON_FIELDS = {"verdict", "provenance", "checksums", "checks", "critic_accuracy", "critic_note"}


@click.command()
@click.argument("path", type=PATH, metavar="RUN|BUNDLE")
@json_option
def inspect(path: Path, as_json: bool) -> None:
    """Verify a run or a bundle, and show its verdict, parameters and origin."""
    from iac_control.report.differences import provenance_of
    from iac_control.stacks.arrays import named_arrays
    from iac_control.store.bundle import Bundle
    from iac_control.store.design_files import parameter_file
    from iac_control.store.trained import read_trained

    trained = read_trained(path)
    plant, origin = trained.design.plant, provenance_of(trained)
    record = trained.manifest if isinstance(trained, Bundle) else trained.record
    kind = "bundle" if isinstance(trained, Bundle) else "run"
    arrays = named_arrays(parameter_file(trained.design))
    if as_json:
        summary = {
            "kind": kind,
            "plant": plant.name,
            "sample_time": plant.sample_time,
            "horizon": plant.mpc.horizon,
            "parameters": {n: vars(a) | {"value": a.value.tolist()} for n, a in arrays.items()},
            **record.model_dump(mode="json", include=_JSON_FIELDS),
        }
        click.echo(json.dumps(summary, indent=1))
        return
    logs, width = ", ".join(repr(log.name) for log in origin.logs), max(map(len, arrays))
    lines = [
        f"A {kind} of {plant.name!r}: a step is {plant.sample_time:g} s, and the horizon is "
        f"{plant.mpc.horizon}.",
        f"Trained at {origin.trained} by {origin.settings.get('method')}, on "
        f"{origin.transitions:,} transitions of {logs}.",
        f"\n{verdict_text(trained.verdict)}\n\nParameters:",
        *(f"  {name:<{width}}  {_values(array)}" for name, array in arrays.items()),
        *([f"\n{describe_critic(trained.manifest)}"] if isinstance(trained, Bundle) else []),
        f"\nFiles that match their checksums: {', '.join(record.checksums)}.",
    ]
    click.echo("\n".join(lines))


def _values(array: NamedArray) -> str:
    value = array.value
    text = ", ".join(f"{number:.4g}" for number in value.flat[:_LISTED])
    if value.size > _LISTED:
        text = f"from {value.min():.4g} to {value.max():.4g}"
    notes = [
        f"shape {list(value.shape)}" * (value.ndim > 1 or value.size > _LISTED),
        f"by {array.vary}" * (array.vary != "constant"),
        array.unit and f"in {array.unit!r}",
    ]
    return f"{text}  ({', '.join(filter(None, notes))})" if any(notes) else text
