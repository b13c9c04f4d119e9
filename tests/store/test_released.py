"""What a release stored opens in every later one. The archives are never made again."""

import tarfile
from pathlib import Path

import pytest

from iac_control import Controller, export, load_parameters, load_plant
from iac_control.logs.journals import read_journal
from iac_control.logs.reading import read_logs
from iac_control.runtime.loop.io_file import load_io
from iac_control.runtime.loop.tag_mapping import TagMapping
from iac_control.simulators import simulator


@pytest.fixture(params=["format_1"])
def stored(request, tmp_path):
    with tarfile.open(Path(__file__).with_name(f"{request.param}.tar.gz")) as archive:
        archive.extractall(tmp_path)
    return tmp_path


def test_the_bundle_and_the_run_give_the_advice_that_the_journal_holds(stored):
    journal = read_journal(stored / "journal").head(10).to_dicts()
    for bundle in (stored / "bundle", export(stored / "run", stored / "again").path):
        controller = Controller.load(bundle)
        for row in journal:
            names = ("temperature", "setpoint", "flow", "inlet")
            seen = {name: row[f"measured.{name}"] for name in names}
            move = controller.step(seen | {"valve": row["read_back.valve"]}, row["time"])
            assert move.actions["valve"] == pytest.approx(row["advice.valve"], abs=1e-3)
        assert set(load_parameters(bundle)) >= {"move_weight", "offset"}


def test_the_journal_is_a_log_of_the_plant_file(stored):
    assert len(read_logs(load_plant(stored / "plant.toml"), stored / "journal").transitions) >= 50


@pytest.mark.parametrize("protocol", ["opcua", "modbus", "mqtt", "lines", "simulator"])
def test_an_io_file_of_format_1_maps_its_plant(tmp_path, protocol):
    with tarfile.open(Path(__file__).with_name("format_1_io.tar.gz")) as archive:
        archive.extractall(tmp_path)
    io = load_io(tmp_path / f"{protocol}.toml")
    assert io.protocol is getattr(io, protocol)
    assert list(TagMapping(io, simulator("unstable-lti").plant).write) == [0]
