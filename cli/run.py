"""`iac-control run`."""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

import click

from .common import PATH

io_option = click.option(
    "--io", type=PATH, required=True, metavar="IO.toml", help="How to reach the plant."
)
override_option = click.option(
    "--override-verdict",
    is_flag=True,
    help='Let this bundle take control although its verdict is not "deploy".',
)
solver_option = click.option(
    "--solver", type=click.Choice(["ipopt", "piqp"]), help="[default: Ipopt where it is installed]"
)


@click.command()
@click.argument("bundle", type=PATH)
@io_option
@solver_option
@override_option
@click.option("--cycles", type=click.IntRange(1), help="Stop after so many cycles.")
def run(
    bundle: Path, io: Path, solver: str | None, override_verdict: bool, cycles: int | None
) -> None:
    """Run a bundle on a plant. It only advises, until it is armed."""
    import asyncio
    import gc
    import multiprocessing
    import signal

    # Under any other start method, the lock that Pyomo creates starts a resource tracker process.
    multiprocessing.set_start_method("fork", force=True)
    _import_pyomo_quickly()
    from iac_control.errors import at
    from iac_control.runtime.loop.events import log_as_json
    from iac_control.runtime.loop.io_file import load_io
    from iac_control.runtime.loop.service import Service

    link = None
    if simulated := load_io(io).simulator:
        from iac_control.simulators import simulator
        from iac_control.simulators.dcs.link import SimulatedLink
        from iac_control.simulators.dcs.system import SimulatedDcs

        with at(f"{io}: simulator.name"):
            link = SimulatedLink(SimulatedDcs(simulator(simulated.name), simulated.seed))

    async def serve() -> None:
        service = Service(bundle, io, solver=solver, override_verdict=override_verdict, link=link)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, service.stop)
        async with service:
            gc.freeze()  # or a full collection would walk every module's objects, within a cycle
            await service.run(cycles)

    log_as_json()
    asyncio.run(serve())


def _import_pyomo_quickly() -> None:
    """Pyomo imports parts of SciPy only to have them at hand, which is a third of the start.

    Empty modules stand in for them meanwhile. SciPy loads the real ones if they are ever used.
    """
    unused = {"scipy.stats", "scipy.integrate", "scipy.spatial"} - sys.modules.keys()
    sys.modules.update({name: ModuleType(name) for name in unused})
    try:
        import_module("scipy")
        import_module("pyomo.environ")
    finally:
        for name in unused:
            del sys.modules[name]
