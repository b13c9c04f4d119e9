import zlib
from functools import partial

import pytest
from loop_plants import TANK, export_bundle, export_vessel_bundle
from virtual_time import VirtualClock, VirtualTimeLoop

from iac_control.store.verdict import Decision
from support import tank_log


@pytest.fixture
def clock(monkeypatch):
    (virtual_clock := VirtualClock()).install(monkeypatch)
    return virtual_clock


@pytest.fixture
def anyio_backend(request):
    """Run a test in virtual time if it uses the `clock` fixture."""
    if "clock" not in request.fixturenames:
        return "asyncio"
    clock = request.getfixturevalue("clock")
    return "asyncio", {"loop_factory": lambda: VirtualTimeLoop(clock)}


@pytest.fixture(scope="session")
def tank_bundles(build_once):
    """The rate-limited tank's: a trained one marked "deploy", and the start marked otherwise."""

    def export_bundles(directory):
        log = tank_log(directory / "log.csv", rows=400)
        return (
            export_bundle(TANK, log, directory / "good", iterations=16),
            export_bundle(TANK, log, directory / "idle", decision=Decision.NOT_SHOWN),
        )

    return build_once("tanks", export_bundles)


@pytest.fixture
def bundle(tank_bundles):
    return tank_bundles[0]


@pytest.fixture(scope="session")
def get_vessel_bundle(build_once):
    def get_bundle(**options):
        name = f"vessel_{zlib.crc32(repr(options).encode())}"
        return build_once(name, partial(export_vessel_bundle, **options))

    return get_bundle


@pytest.fixture(scope="session")
def vessel_bundle(get_vessel_bundle):
    return get_vessel_bundle()
