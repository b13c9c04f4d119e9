"""Runs and bundles that many tests read. Each is made once, and no test may change it."""

import pickle
import shelve
import subprocess
import sys
from dataclasses import dataclass
from functools import partialmethod
from pathlib import Path
from types import SimpleNamespace

import asyncua
import pytest
from filelock import FileLock
from hypothesis import settings

import iac_control
from iac_control.simulators import simulator
from support import EXAMPLES, awkward_tank, shared_log, tank, tank_log

pytest.register_assert_rewrite("loop_fixture", "loop_oracle")
settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


def pytest_addoption(parser):
    parser.addoption(
        "--fault-cycles",
        type=int,
        default=1_200,
        help="how many cycles the plant loop's random fault test runs in total",
    )


@dataclass(frozen=True)
class Trained:
    log: Path
    run: Path
    bundle: Path


@pytest.fixture(scope="session")
def build_once(tmp_path_factory, worker_id):
    """Return a function that gives the result of `build(directory)`, shared by all workers."""
    root = tmp_path_factory.getbasetemp()
    root = root if worker_id == "master" else root.parent

    def get_or_build(name, build):
        directory, result_file = root / name, root / f"{name}.pickle"
        with FileLock(root / f"{name}.lock"):
            if not result_file.exists():
                directory.mkdir(exist_ok=True)
                result_file.write_bytes(pickle.dumps(build(directory)))
        return pickle.loads(result_file.read_bytes())

    return get_or_build


@pytest.fixture(scope="session")
def train_once(build_once):
    def get_trained(name, plant, write_log, **options):
        def train_and_export(directory):
            log = write_log(directory)
            iac_control.train(plant, log, directory / "run", **options)
            iac_control.export(directory / "run", directory / "bundle")
            return log, directory / "run", directory / "bundle"

        return Trained(*build_once(name, train_and_export))

    return get_trained


@pytest.fixture(scope="session")
def trained_tank(train_once):
    return train_once("tank", tank(), lambda path: tank_log(path / "tank.csv"), iterations=24)


@pytest.fixture(scope="session")
def supply_chain(train_once):
    plant = simulator("supply-chain").plant_file
    return train_once("supply_chain", plant, lambda _: EXAMPLES / "supply_chain.csv")


@pytest.fixture(scope="session")
def unstable_lti(train_once):
    plant = simulator("unstable-lti").plant_file
    return train_once("unstable_lti", plant, lambda _: EXAMPLES / "unstable_lti.csv")


@pytest.fixture(scope="session")
def building(train_once):
    log = shared_log("building_heating_1h.csv")
    return train_once("building", EXAMPLES / "building_heating.toml", lambda _: log)


@pytest.fixture(scope="session")
def waterworks(train_once):
    def write_log(directory):
        log = directory / "waterworks.csv"
        subprocess.run([sys.executable, EXAMPLES / "stacks" / "make_log.py", log], check=True)
        return log

    return train_once("waterworks", EXAMPLES / "stacks" / "plant.toml", write_log, iterations=8)


@pytest.fixture(scope="session")
def awkward(train_once):
    return train_once(
        "awkward", awkward_tank(), lambda path: tank_log(path / "<b>'&.csv"), iterations=8
    )


@pytest.fixture(scope="session", autouse=True)
def cache_opcua_address_space(tmp_path_factory):
    """Building OPC UA's standard nodes takes a second for each server, so build them once.

    asyncua can load them from a shelf. It is kept in memory, since writing one takes ten seconds.
    """
    shelf_file, nodes = tmp_path_factory.mktemp("opcua") / "address_space", {}

    def open_shelf(*_args, **_options):
        shelf_file.touch()
        return shelve.Shelf(nodes)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("asyncua.server.address_space.shelve", SimpleNamespace(open=open_shelf))
        patch.setattr(asyncua.Server, "init", partialmethod(asyncua.Server.init, shelf_file))
        yield
