"""The closed loop through real servers: the same moves, and the same care when they fail."""

import asyncio
import json
import os
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
from asyncua import ua
from loop_fixture import (
    POLLED_PROTOCOLS,
    PROTOCOLS,
    TIMEOUT_SECONDS,
    create_vessel_dcs,
    format_in_process_io,
    start_loop,
    wait_until,
    write_io,
)
from loop_plants import RecordingDcs, Tank

from iac_control import Controller
from iac_control.plant.spec import spans
from iac_control.runtime.io.connection import Connection, Outcome, Output
from iac_control.runtime.io.lines import LinesLink
from iac_control.runtime.io.points import Point
from iac_control.simulators import simulator
from iac_control.simulators.dcs.modbus import ModbusServer
from iac_control.simulators.dcs.opcua import OpcUaServer

pytestmark = pytest.mark.anyio


def compute_direct_moves(bundle, plant, applied, advisory_count):
    """Return the moves of `Controller.step` with no loop, after the first rows of `applied`."""
    controller, (observation, _) = Controller.load(bundle), plant.reset(seed=0)
    slices, moves = spans(plant.plant.actions), []
    for step, row in enumerate(applied):
        read_backs = {name: moves[-1][i] for name, i in slices.items()} if moves else {}
        actions = controller.step(observation | read_backs).actions
        moves.append(np.array(row) if step < advisory_count else np.hstack(list(actions.values())))
        observation, *_ = plant.step({name: moves[-1][i] for name, i in slices.items()})
    return np.array(moves)


@pytest.mark.parametrize(
    ("protocol", "precision"), [(None, 1e-9), ("opcua", 1e-9), ("mqtt", 1e-9), ("modbus", 1e-5)]
)
@pytest.mark.usefixtures("clock")
async def test_the_loop_gives_the_in_process_moves(tmp_path, supply_chain, protocol, precision):
    plant = RecordingDcs(simulator("supply-chain"))
    async with start_loop(tmp_path, supply_chain.bundle, protocol, dcs=plant) as loop:
        await loop.service.loop.connection.read()
        await asyncio.sleep(1)  # for the gateway to publish
        await loop.take_control(40)
        await asyncio.sleep(0.1)
    expected = compute_direct_moves(
        supply_chain.bundle, simulator("supply-chain"), plant.applied, len(plant.applied) - 40
    )
    assert np.ptp(expected) > 1
    np.testing.assert_allclose(plant.applied, expected, atol=precision, rtol=0)


@pytest.mark.parametrize("order", ["abcd", "badc", "cdab", "dcba"])
async def test_each_byte_order_closes_the_loop(tmp_path, bundle, order):
    plant = RecordingDcs(Tank())
    async with start_loop(
        tmp_path, bundle, "modbus", dcs=plant, server=ModbusServer(plant, order)
    ) as loop:
        await loop.take_control(20)
    np.testing.assert_allclose(
        plant.applied, compute_direct_moves(bundle, Tank(), plant.applied, 1), atol=1e-5
    )


def test_json_lines_give_the_in_process_moves(tmp_path, bundle):
    plant = RecordingDcs(Tank())
    io = write_io(tmp_path / "IO.toml", format_in_process_io(plant, "[lines]"))
    command = [sys.executable, "-c", "from iac_control.cli import main; main()", "run", bundle]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*command, "--io", io], text=True, **pipes) as process:

        def exchange(line):
            print(line, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        for step in range(21):
            outputs = exchange(json.dumps(plant.tags | {"enable": min(step, 1)}))
            assert ("inflow.write" in outputs) == bool(step)
            for name in sorted(outputs, key=lambda name: (name != "mode", name == "heartbeat")):
                plant.write(name, outputs[name])
        assert exchange("{broken") == {"mode": 3, "heartbeat": 22}
        last, events = process.communicate(timeout=TIMEOUT_SECONDS)
    assert (process.returncode, json.loads(last)) == (0, {"mode": 4})
    assert json.loads(events.splitlines()[-1])["event"] == "stopped"
    np.testing.assert_allclose(
        plant.applied, compute_direct_moves(bundle, Tank(), plant.applied, 1), atol=1e-7
    )


@pytest.mark.usefixtures("clock")
async def test_moves_never_queue_in_a_pipe_and_an_old_line_shows_its_age():
    (source, input_end), (output_end, sink) = os.pipe(), os.pipe()
    link, point = LinesLink(source, sink), Point(at="valve")
    connection, outcomes = Connection(link, [point], [point], timeout=4), []
    for _ in range(3):
        results = await connection.write({point: Output(5)}, time.monotonic() + 1)
        outcomes.append(results[point].outcome)
        link.flush()
    assert outcomes == [Outcome.ACCEPTED, Outcome.NOT_SENT, Outcome.NOT_SENT]
    assert os.read(output_end, 100) == b'{"valve": 5}\n'
    os.write(input_end, b'{"valve": 5}\n')
    os.close(input_end)
    link._reader.join()
    await asyncio.sleep(30)
    assert (await connection.read())[point].age == pytest.approx(30)
    for descriptor in (source, output_end, sink):
        os.close(descriptor)


@pytest.mark.usefixtures("clock")
@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_lost_connection_holds_and_then_sheds(tmp_path, vessel_bundle, protocol):
    dcs = create_vessel_dcs(heartbeat_timeout=60)
    changes = {protocol: {"timeout": 0.2}, "loop": {"heartbeat_timeout": "50s"}}
    async with start_loop(tmp_path, vessel_bundle, protocol, dcs=dcs, **changes) as loop:
        await loop.take_control()
        for outage, expected in [(2, "control"), (10, "shed")]:
            await asyncio.sleep(0.1)
            move_count = len(dcs.moves)
            loop.proxy.set_packet_loss(True)
            assert await loop.run_modes(outage) == (["hold"] * 8 + ["shed"] * 2)[:outage]
            assert loop.service.get_problems() and not loop.service.loop.connection.is_open
            loop.proxy.set_packet_loss(False)
            await asyncio.sleep(0.1)
            assert len(dcs.moves) == move_count
            assert (await loop.run_modes(3))[-2:] == [expected] * 2
        assert dcs.tags["mode"] == 4
        await loop.take_control()


@pytest.mark.usefixtures("clock")
async def test_a_served_plant_goes_on_by_itself_without_a_heartbeat(tmp_path, bundle):
    async with start_loop(tmp_path, bundle, "modbus") as loop:
        loop.dcs.behavior.heartbeat_timeout = 3
        await loop.take_control()
        await wait_until(lambda: loop.dcs.step_count > 15)
        assert (loop.dcs.tags["mode"], loop.dcs.tags["enable"]) == (0, 0)
        assert await loop.run_modes(1) == ["advisory"]


class FaultyServer(OpcUaServer):
    status, ignores_moves = None, False

    def read_node(self, node, _attribute=None):
        status = self.status if self.status and node.Identifier == "level" else 0
        return replace(super().read_node(node), StatusCode=ua.StatusCode(status))

    def write_node(self, node, value):
        is_ignored = self.ignores_moves and node.Identifier == "valve[1].write"
        return ua.StatusCodes.Good if is_ignored else super().write_node(node, value)


@pytest.mark.usefixtures("clock")
async def test_opc_ua_quality_and_writes_are_checked(tmp_path, vessel_bundle):
    server = FaultyServer(dcs := create_vessel_dcs())
    async with start_loop(tmp_path, vessel_bundle, "opcua", dcs=dcs, server=server) as loop:
        await loop.take_control()
        for status in ["BadSensorFailure", "UncertainLastUsableValue"]:
            server.status = getattr(ua.StatusCodes, status)
            cycles = await loop.run_cycles(4)
            assert [cycle.rejected for cycle in cycles] == [{"level": f"quality {status}"}] * 4
            assert [cycle.mode for cycle in cycles] == ["control"] * 3 + ["fallback"]
            server.status = None
            assert await loop.run_modes(2) == ["control"] * 2
        server.ignores_moves = True
        cycles = await loop.run_cycles(20)
    first = next(cycle for cycle in cycles if cycle.trouble)
    assert (list(first.written), list(first.unconfirmed)) == (["valve[0]"], ["valve[1]"])
    assert "does not show the written value" in first.trouble
    assert (cycles[-1].mode, dcs.tags["mode"]) == ("shed", 4)


@pytest.mark.parametrize("protocol", POLLED_PROTOCOLS)
async def test_a_write_that_is_refused_at_takeover_sheds_at_once(tmp_path, bundle, protocol):
    async with start_loop(tmp_path, bundle, protocol) as loop:
        loop.dcs.behavior.refused_tags = {"inflow.write"}
        await loop.send_command("arm")
        waiting, cycle = await loop.run_cycles(2)
        assert (waiting.mode, cycle.mode, loop.dcs.tags["mode"]) == ("advisory", "shed", 4)
        assert cycle.trouble.endswith(("Modbus exception 2", "BadNotWritable"))


@pytest.mark.usefixtures("clock")
async def test_an_mqtt_sensor_that_falls_silent_goes_stale(tmp_path, vessel_bundle):
    async with start_loop(tmp_path, vessel_bundle, "mqtt", dcs=create_vessel_dcs()) as loop:
        await loop.take_control()
        loop.server.silent_tags = {"setpoint"}
        rejected = [cycle.rejected for cycle in await loop.run_cycles(4)]
        assert rejected[:2] == [{}, {}] and rejected[3] == {"setpoint": "stale"}
