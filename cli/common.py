"""Arguments, options and the progress bar that several commands share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from iac_control.store.paths import check_path

from .terminal import escape_controls, escape_output, get_raw_stderr


class _CheckedPath(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        check_path(Path(value))
        return super().convert(value, param, ctx)


PATH = _CheckedPath(path_type=Path)
logs_argument = click.argument("logs", nargs=-1, required=True, type=PATH, metavar="LOG...")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """A bar with the time left, on standard error; elsewhere than a terminal, a line each tenth."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

    console = Console(file=get_raw_stderr())
    columns = "{task.description}", BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), "left"
    # While the bar is shown, rich replaces both streams, so they are wrapped again.
    with Progress(*columns, console=console, transient=True) as bar, escape_output():
        task = bar.add_task("Starting", total=1.0)

        def report(doing: str, done: float) -> None:
            new_tenth = int(10 * done) > int(10 * bar.tasks[0].completed)
            bar.update(task, description=escape_controls(doing), completed=done)
            if new_tenth and not console.is_terminal and (left := bar.tasks[0].time_remaining):
                click.echo(f"{doing}: {done:.0%}, about {left:.0f} s left", err=True)

        yield report
