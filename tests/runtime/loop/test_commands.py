"""The commands, as separate processes: signals, restarts, and the whole circle."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import tomllib
from contextlib import ExitStack
from itertools import groupby

import pytest
from click.testing import CliRunner
from loop_fixture import TIMEOUT_SECONDS, write_io
from pymodbus.client import ModbusTcpClient

from iac_control.cli import main
from iac_control.logs.journals import read_cycles, read_journal
from iac_control.runtime.io.registers import Register
from iac_control.simulators import simulator
from support import EXAMPLES, ROOT

# The loop must run where none of these is installed.
WITHOUT = "torch cvxpy cvxpylayers polars pandas onnx gymnasium rich jinja2 fastexcel"
MAIN = "from iac_control.cli import main; main()"
RUNTIME_ONLY = f"""
import sys
from importlib.machinery import PathFinder

find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *a: None if name in {WITHOUT!r}.split() else find(name, *a)
{MAIN}
"""


@pytest.fixture
def start():
    def spawn(code, *arguments, **options):
        process = subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)], **options)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        yield spawn


def command(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result.stdout


def wait_for(io, wanted):
    """The loop's status, once its last cycle is as `wanted`."""
    end = time.monotonic() + TIMEOUT_SECONDS
    while time.monotonic() < end:
        result = CliRunner().invoke(main, ["loop", "status", "--json", "--io", str(io)])
        if result.stdout and wanted((status := json.loads(result.stdout))["last_cycle"]):
            return status
        time.sleep(0.05)
    pytest.fail(f"the loop never got there: {result.output}")


def serve(start, folder):
    arguments = ["--serve", "modbus", "--port", 0, "--io", folder / "IO.toml", "--patience", 600]
    server = start(MAIN, "simulate", "supply-chain", *arguments, stdout=subprocess.PIPE)
    assert b"Serving" in server.stdout.readline()
    return server, write_io(
        folder / "IO.toml", (folder / "IO.toml").read_text(), loop={"period": "25ms"}
    )


def tag(io, key):
    tables = tomllib.loads(io.read_text())
    register = Register.parse(tables["loop"][key], "float32", "abcd")
    with ModbusTcpClient(
        "127.0.0.1", port=tables["modbus"]["port"], timeout=TIMEOUT_SECONDS
    ) as client:
        return register.decode(client.read_holding_registers(register.start, count=2).registers)


def test_kill_and_sigterm_leave_the_plant_safe_and_the_journal_whole(tmp_path, start, supply_chain):
    server, io = serve(start, tmp_path)
    run = [RUNTIME_ONLY, "run", supply_chain.bundle, "--io", io]
    loop = start(*run)
    wait_for(io, lambda cycle: True)
    command("loop", "arm", "--io", io)
    wait_for(io, lambda cycle: cycle["mode"] == "control")
    loop.kill()
    loop.wait()
    cycles = [cycle.cycle for _, cycle in read_cycles(tmp_path / "state")]
    assert cycles == list(range(1, len(cycles) + 1)) and tag(io, "heartbeat") - len(cycles) <= 1

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0iac-control-test-{os.getpid()}")
        systemd.settimeout(TIMEOUT_SECONDS)
        environment = os.environ | {"NOTIFY_SOCKET": f"@iac-control-test-{os.getpid()}"}
        loop = start(*run, env=environment, stderr=subprocess.PIPE)
        while systemd.recv(99) != b"READY=1":
            pass
        assert systemd.recv(99) == b"WATCHDOG=1"
    assert wait_for(io, lambda cycle: cycle["cycle"] > 5)["mode"] == "advisory"
    command("loop", "arm", "--io", io)
    wait_for(io, lambda cycle: cycle["mode"] == "control")
    loop.send_signal(signal.SIGTERM)
    events = [
        json.loads(line) for line in loop.communicate(timeout=TIMEOUT_SECONDS)[1].splitlines()
    ]
    assert loop.returncode == 0 and tag(io, "mode") == 4
    assert [events[-1][key] for key in ("event", "mode", "fault")] == ["stopped", "shed", ""]
    assert list(read_cycles(tmp_path / "state"))[-1][1].cycle == tag(io, "heartbeat")

    loop = start(*run)
    wait_for(io, lambda cycle: True)
    command("loop", "arm", "--io", io)
    # A sample is overdue by the plant's sample time, until a few have shown the simulator's pace.
    wait_for(io, lambda cycle: cycle["mode"] == "control" and cycle["cycle"] > 5)
    server.kill()
    assert "does not accept" in wait_for(io, lambda cycle: cycle["mode"] == "shed")["reason"]


def test_run_journal_train_swap_and_roll_back(tmp_path, start, supply_chain):
    _, io = serve(start, tmp_path)
    plant, journal = simulator("supply-chain").plant_file, tmp_path / "state" / "journal"
    start(RUNTIME_ONLY, "run", supply_chain.bundle, "--io", io)
    old = wait_for(io, lambda cycle: True)["bundle"]
    command("loop", "arm", "--io", io)
    wait_for(io, lambda cycle: cycle["cycle"] > 100)

    assert "Verdict" in command("evaluate", supply_chain.bundle, journal)
    earlier = ["--from", supply_chain.bundle, "--set", "iterations=4"]
    command(
        "train", plant, EXAMPLES / "supply_chain.csv", journal, "--out", tmp_path / "run", *earlier
    )
    command("export", tmp_path / "run", "--out", tmp_path / "new")

    command("loop", "swap", tmp_path / "new", "--io", io, "--override-verdict")
    new = wait_for(io, lambda cycle: cycle["bundle"] != old)["bundle"]
    command("loop", "rollback", "--io", io)
    assert wait_for(io, lambda cycle: cycle["bundle"] == old)["mode"] == "control"
    frame = read_journal(journal)
    assert [name for name, _ in groupby(frame["bundle"])] == [old, new, old]
    assert [mode for mode, _ in groupby(frame["mode"])] == ["advisory", "control"]


def test_a_simulator_runs_in_process(tmp_path, start, unstable_lti):
    io = write_io(tmp_path / "IO.toml", (ROOT / "deploy" / "io" / "simulator.toml").read_text())
    assert (
        start(MAIN, "run", unstable_lti.bundle, "--io", io, "--cycles", 5).wait(TIMEOUT_SECONDS)
        == 0
    )
    assert read_journal(tmp_path / "state")["trouble"].to_list() == [""] * 5
    result = CliRunner().invoke(main, ["loop", "arm", "--io", str(io)])
    assert result.exit_code == 2 and "no loop answers" in result.output
