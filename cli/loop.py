"""`iac-control loop`: commands to a running loop."""

import json
from pathlib import Path
from typing import Any

import click

from .common import PATH, json_option
from .run import io_option, override_option, solver_option


@click.group()
def loop() -> None:
    """Arm, watch or update a running loop."""


def _ask(io: Path, command: str, *, as_json: bool = False, **request: Any) -> dict[str, Any]:
    from iac_control.runtime.loop.commands import Request, send
    from iac_control.runtime.loop.io_file import load_io, state_folder

    reply = send(state_folder(io, load_io(io)), Request.parse({"command": command, **request}))
    lines = [
        f"Mode: {reply['mode']}" + f" ({reply['reason']})" * bool(reply["reason"]),
        f"Bundle: {reply['bundle']}, with the verdict: {reply['verdict']}",
        *(f"Problem: {problem}" for problem in reply["problems"]),
        *(f"Drift alarm: {name}" for name in reply["last_cycle"]["alarms"]),
        reply["note"],
    ]
    click.echo(json.dumps(reply, indent=1) if as_json else "\n".join(filter(None, lines)))
    return reply


@loop.command()
@io_option
@json_option
def status(io: Path, as_json: bool) -> None:
    """Show the mode, the bundle and any problem. Exits 1 if the loop is not healthy."""
    if _ask(io, "status", as_json=as_json)["problems"]:
        raise SystemExit(1)


@loop.command()
@io_option
def arm(io: Path) -> None:
    """Take control at the next cycle."""
    _ask(io, "arm")


@loop.command()
@io_option
def disarm(io: Path) -> None:
    """Hand the plant to its base controller now, and go on advising."""
    _ask(io, "disarm")


@loop.command()
@click.argument("bundle", type=PATH)
@io_option
@override_option
def swap(bundle: Path, io: Path, override_verdict: bool) -> None:
    """Check a new bundle, and change to it between two cycles."""
    _ask(io, "swap", bundle=str(bundle.absolute()), override_verdict=override_verdict)


@loop.command()
@io_option
@override_option
def rollback(io: Path, override_verdict: bool) -> None:
    """Go back to the bundle before this one."""
    _ask(io, "rollback", override_verdict=override_verdict)


@loop.command()
@click.argument("failure", type=PATH)
@click.option("--bundle", type=PATH, help="Solve under this bundle, not the one it failed in.")
@solver_option
def replay(failure: Path, bundle: Path | None, solver: str | None) -> None:
    """Run a saved failed solve again. Exits 1 if it fails again."""
    from iac_control.runtime.loop.failures import replay_failure

    replayed = replay_failure(failure, bundle, solver)
    click.echo(f"On the plant: {replayed.failure.status}. Now, in {replayed.seconds:.3g} s:")
    for attempt in replayed.attempts:
        click.echo(
            f"  {attempt.solver}, with {'elastic' if attempt.elastic else 'hard'} rules: "
            f"{'verified' if attempt.verified else 'rejected'}, residual {attempt.residual:.2g}"
        )
    if replayed.plan is None:
        tried = "No plan passes the check." if replayed.attempts else "Its numbers are too large."
        click.echo(tried)
        raise SystemExit(1)
    click.echo(f"First moves: {' '.join(f'{move:.6g}' for move in replayed.plan.moves[0])}")
    for violation in replayed.plan.violations:
        click.echo(violation)
