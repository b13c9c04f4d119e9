"""The state directory: one plant's files, private, with room to grow, and a robust socket."""

import asyncio
import json
import os
import shutil
import stat
from configparser import ConfigParser

import pytest
from click.testing import CliRunner
from loop_fixture import create_vessel_dcs, start_loop
from loop_plants import Vessel

from iac_control import Controller, InputError
from iac_control.cli import main
from iac_control.logs.reading import read_logs
from support import ROOT

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("clock")]


async def run_vessel(directory, bundle):
    async with start_loop(directory, bundle, dcs=create_vessel_dcs()) as loop:
        await loop.run_cycles(5)


@pytest.mark.parametrize("options", [{"name": "cooler"}, {"unit": "m"}])
async def test_another_plant_is_refused_everywhere(
    tmp_path, vessel_bundle, get_vessel_bundle, options
):
    other_bundle, state = get_vessel_bundle(**options), tmp_path / "state"
    async with start_loop(tmp_path, vessel_bundle, dcs=create_vessel_dcs()) as loop:
        await loop.run_cycles(5)
        with pytest.raises(InputError, match=r"where the last controller.*keeps running"):
            await loop.send_command("swap", bundle=str(other_bundle))
    with pytest.raises(InputError, match=r"journal of another plant.*service\.state"):
        await run_vessel(tmp_path, other_bundle)
    if "unit" in options:
        with pytest.raises(
            InputError, match="it has level in '%', and the plant file has it in 'm'"
        ):
            read_logs(Vessel(**options).plant, state)

    (other_directory := tmp_path / "other").mkdir()
    await run_vessel(other_directory, other_bundle)
    shutil.copy(next(other_directory.glob("state/journal/*")), state / "journal" / "other.jsonl")
    result = CliRunner().invoke(main, ["report", str(state), "--out", str(tmp_path / "a.html")])
    assert result.exit_code == 2 and "these are different plants" in result.output
    with pytest.raises(InputError, match="these are different plants"):
        read_logs(Vessel().plant, state)


async def test_files_are_private_whatever_the_umask(tmp_path, vessel_bundle, monkeypatch):
    def list_public_paths():
        paths = [tmp_path / "state", *(tmp_path / "state").rglob("*")]
        return [path.name for path in paths if path.stat().st_mode & stat.S_IRWXO]

    previous_umask = os.umask(0)
    try:
        async with start_loop(tmp_path, vessel_bundle, "opcua", dcs=create_vessel_dcs()) as loop:
            await loop.run_cycles(2)
            monkeypatch.setattr("iac_control.runtime.planner.Planner.plan", lambda *_: None)
            await loop.run_cycles(1)
            assert list(tmp_path.glob("state/failures/*.json")) and list_public_paths() == []
    finally:
        os.umask(previous_umask)
    for path in [tmp_path / "state", *tmp_path.glob("state/**/*")]:
        path.chmod(0o755)
    monkeypatch.setattr(Controller, "_replay_test_vectors", lambda *_: None)
    await run_vessel(tmp_path, vessel_bundle)
    assert list_public_paths() == []


async def test_a_shared_directory_keeps_its_own_permissions(tmp_path, vessel_bundle):
    tmp_path.chmod(0o755)
    service = {"state": "."}
    async with start_loop(
        tmp_path, vessel_bundle, dcs=create_vessel_dcs(), service=service
    ) as loop:
        await loop.run_cycles(1)
    modes = [path.stat().st_mode & stat.S_IRWXO for path in (tmp_path, tmp_path / "journal")]
    assert modes == [0o5, 0]


async def test_an_alarm_comes_days_before_the_disk_is_full(tmp_path, vessel_bundle, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    async with start_loop(tmp_path, vessel_bundle, dcs=create_vessel_dcs()) as loop:
        await loop.take_control()
        for free_bytes, has_alarm in [(5e9, False), (2e8, True), (5e9, False)]:
            monkeypatch.setattr(
                shutil, "disk_usage", lambda _, n=free_bytes: usage._replace(free=n)
            )
            assert await loop.run_modes(1) == ["control"]
            problems = (await loop.send_command("status"))["problems"]
            assert ["200 MB free" in problem for problem in problems] == [True] * has_alarm
            assert loop.service._metrics._disk_alarm._value.get() == has_alarm


@pytest.mark.parametrize(
    "message",
    [
        b"[" * 60_000,
        b"x" * 1_000_000,
        b"\xff",
        b"7",
        json.dumps({"command": "swap", "bundle": "a" * 5_000}).encode(),
        json.dumps({"command": "swap", "bundle": "a" * 300}).encode(),
        json.dumps({"command": "swap", "bundle": "a\0"}).encode(),
    ],
    ids=["nested", "long", "binary", "number", "long path", "long name", "null byte"],
)
async def test_a_malformed_command_gets_an_error_reply(
    tmp_path, vessel_bundle, caplog, monkeypatch, message
):
    async with start_loop(tmp_path, vessel_bundle, dcs=create_vessel_dcs()) as loop:
        await loop.take_control()
        monkeypatch.chdir(loop.service.state)
        reader, writer = await asyncio.open_unix_connection("commands.sock")
        writer.write(message + b"\n")
        assert list(json.loads(await reader.readline())) == ["error"]
        writer.close()
        assert await loop.run_modes(1) == ["control"]
    assert not [record for record in caplog.records if record.exc_info]


def test_the_unit_file_hides_no_bundle_from_swap():
    (unit := ConfigParser()).read(ROOT / "deploy" / "iac-control.service")
    assert unit["Service"]["ProtectHome"] == "read-only" and "PrivateTmp" not in unit["Service"]
