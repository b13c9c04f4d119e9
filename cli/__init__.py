"""The `iac-control` command. Each subcommand imports what it needs only when it runs."""

import sys
from typing import Any

import click

from iac_control.errors import ExportError, InputError

from .check import check
from .citylearn import citylearn
from .demo import demo
from .diff import diff
from .evaluate import evaluate
from .export import export
from .fleet import fleet
from .init import init
from .inspect import inspect
from .loop import loop
from .report import report
from .run import run
from .simulate import simulate
from .terminal import escape_output
from .train import train


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    @escape_output()
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (InputError, ExportError) as error:
            click.echo(f"Error: {error}", err=True)
            sys.exit(2 if isinstance(error, InputError) else 1)
        except OSError as error:
            if error.filename is None:
                raise
            click.echo(f"Error: {error.filename}: {error.strerror}. Check the path.", err=True)
            sys.exit(2)


@click.group(
    cls=_Commands,
    commands=[
        demo,
        init,
        check,
        train,
        evaluate,
        export,
        fleet,
        inspect,
        diff,
        simulate,
        run,
        loop,
        report,
        citylearn,
    ],
)
@click.version_option(package_name="iac-control")
def main() -> None:
    """Learn an MPC's parameters from a plant's logs, and deploy it with Pyomo and Ipopt."""
