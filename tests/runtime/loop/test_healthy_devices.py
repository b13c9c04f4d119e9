"""Healthy devices with ordinary quirks: control is taken and kept."""

import asyncio
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from loop_fixture import POLLED_PROTOCOLS, PROTOCOLS, create_vessel_dcs, start_loop
from loop_plants import Vessel
from pymodbus.constants import ExcCodes

from iac_control.runtime.io.registers import Register
from iac_control.simulators.dcs import opcua
from iac_control.simulators.dcs.modbus import ModbusServer
from iac_control.simulators.dcs.mqtt import MqttGateway

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("clock")]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("scan_time", [0, 0.01, 0.13, 0.5])
async def test_every_takeover_of_a_scanning_plc_works(tmp_path, vessel_bundle, protocol, scan_time):
    dcs = create_vessel_dcs(scan_time=scan_time)
    async with start_loop(tmp_path, vessel_bundle, protocol, dcs=dcs) as loop:
        for _ in range(5):
            await loop.take_control(4)
            await asyncio.sleep(0.6)
            assert dcs.setpoints == pytest.approx(list(loop.service.last.written.values()))
            await loop.send_command("disarm")
            assert await loop.run_modes(3) == ["advisory"] * 3


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_connection_may_drop_during_the_solve(tmp_path, vessel_bundle, protocol):
    async with start_loop(tmp_path, vessel_bundle, protocol, dcs=create_vessel_dcs()) as loop:
        commit = loop.service.loop.commit

        async def drop_and_commit(cycle):
            loop.proxy.drop_connections()
            return await commit(cycle)

        loop.service.loop.commit = drop_and_commit
        await loop.take_control(10)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("lag", [0.3, 0.9])
async def test_a_gateway_may_show_a_write_late(tmp_path, vessel_bundle, protocol, lag):
    dcs, changes = create_vessel_dcs(write_lag=lag), {protocol: {"timeout": "10s"}}
    async with start_loop(tmp_path, vessel_bundle, protocol, dcs=dcs, **changes) as loop:
        await loop.run_cycles(2)
        await loop.take_control(20)


@pytest.mark.parametrize("phase", [0.004, 0.3, 0.99])
async def test_a_device_may_publish_only_once_a_sample(tmp_path, vessel_bundle, phase):
    dcs = create_vessel_dcs()
    server = MqttGateway(dcs, publish_interval=1.0)
    await asyncio.sleep((phase - time.time()) % 1)
    async with start_loop(tmp_path, vessel_bundle, "mqtt", dcs=dcs, server=server) as loop:
        dcs.scan_listeners[-1] = lambda: None
        await loop.run_cycles(3)
        await loop.take_control(20)
        dcs.scan_listeners.append(server.publish_changes)


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_polling_a_clock_faster_than_the_plant_is_no_fault(tmp_path, vessel_bundle, protocol):
    dcs = create_vessel_dcs()
    changes = {"uses_clock": True, "loop": {"period": "0.2s"}, protocol: {"timeout": "0.1s"}}
    async with start_loop(tmp_path, vessel_bundle, protocol, dcs=dcs, **changes) as loop:
        await loop.take_control(24)
        assert all(cycle.follows for cycle in loop.read_journal()[-24:])
        await asyncio.sleep(0.1)
        loop.proxy.set_packet_loss(True)
        asyncio.get_running_loop().call_later(0.5, loop.proxy.set_packet_loss, False)
        assert await loop.run_modes(3) == ["control"] * 3


async def test_a_clock_that_runs_continuously_gives_one_move_a_sample(tmp_path, vessel_bundle):
    dcs = create_vessel_dcs()
    settings = {"period": "0.2s"}
    async with start_loop(tmp_path, vessel_bundle, dcs=dcs, uses_clock=True, loop=settings) as loop:
        link = loop.service.loop.connection.link
        read = link.read
        link.read = lambda points: dcs.tags.update(clock=time.time()) or read(points)
        await loop.take_control(30)
        times = [cycle.time for cycle in loop.read_journal()]
    assert times[-1] - times[1] == pytest.approx(29, abs=0.05)


@pytest.mark.parametrize("clock_error", [0, 3_600])
async def test_an_opc_ua_age_is_by_the_servers_timestamp(
    tmp_path, vessel_bundle, monkeypatch, clock_error
):
    def get_server_time():
        return datetime.fromtimestamp(time.time() + clock_error, UTC)

    class TimestampingServer(opcua.OpcUaServer):
        cache_age = timedelta(0)

        def read_node(self, node, _attribute=None):
            return replace(
                super().read_node(node),
                SourceTimestamp=datetime(2020, 1, 1, tzinfo=UTC),
                ServerTimestamp=get_server_time() - self.cache_age,
            )

    monkeypatch.setattr(opcua, "_get_timestamp", get_server_time)
    server, signals = TimestampingServer(dcs := create_vessel_dcs()), {"setpoint": {"stale": "10s"}}
    async with start_loop(
        tmp_path, vessel_bundle, "opcua", dcs=dcs, server=server, signals=signals
    ) as loop:
        await loop.take_control(15)
        assert not any(cycle.rejected for cycle in loop.read_journal())
        server.cache_age = timedelta(seconds=11)
        assert (await loop.run_cycles(1))[0].rejected == {"setpoint": "stale"}


@pytest.mark.parametrize("protocol", POLLED_PROTOCOLS)
@pytest.mark.parametrize("is_advertised", [True, False])
async def test_requests_are_split_to_the_devices_limit(
    tmp_path, get_vessel_bundle, protocol, is_advertised
):
    dcs = create_vessel_dcs(Vessel(valve_count=8), max_request_size=3 if is_advertised else None)
    async with start_loop(tmp_path, get_vessel_bundle(valve_count=8), protocol, dcs=dcs) as loop:
        dcs.behavior.max_request_size = 3
        await loop.take_control(5)
        assert len(loop.service.last.written) == 8


@pytest.mark.parametrize("version", ["5", "3.1.1"])
@pytest.mark.parametrize("client_id", [None, "iaccontrol-plant-7"])
async def test_a_strict_broker_is_served(tmp_path, get_vessel_bundle, version, client_id):
    listener = "allow_anonymous true\nallow_zero_length_clientid false\nmax_inflight_messages 1"
    dcs, settings = (
        create_vessel_dcs(Vessel(valve_count=8)),
        {"version": version, "client_id": client_id},
    )
    bundle = get_vessel_bundle(valve_count=8)
    async with start_loop(
        tmp_path, bundle, "mqtt", dcs=dcs, listener=listener, mqtt=settings
    ) as loop:
        await loop.take_control(5)
        sent_id = loop.service.loop.connection.link._session.client._client_id.decode()
    assert sent_id == client_id if client_id else sent_id.isalnum() and len(sent_id) <= 23


@pytest.mark.parametrize("kind", ["int16", "float32"])
async def test_a_device_with_only_function_6_takes_single_registers(tmp_path, vessel_bundle, kind):
    class SingleWriteServer(ModbusServer):
        async def handle_request(self, function_code, *arguments):
            if function_code == 16:
                return ExcCodes.ILLEGAL_FUNCTION
            return await super().handle_request(function_code, *arguments)

    server = SingleWriteServer(dcs := create_vessel_dcs())
    for index, name in enumerate(["mode", "heartbeat", "valve[0].write", "valve[1].write"]):
        register_kind = kind if "valve" in name else "int16"
        server.registers[name] = Register.parse(f"holding:{500 + 2 * index}", register_kind, "abcd")
    actions = {"valve": {"advice": None}}
    async with start_loop(
        tmp_path, vessel_bundle, "modbus", dcs=dcs, server=server, actions=actions
    ) as loop:
        if kind == "int16":
            await loop.take_control(10)
        else:
            await loop.send_command("arm")
            cycle = (await loop.run_cycles(2))[-1]
            assert cycle.mode == "shed" and "lacks function 16" in cycle.trouble


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_an_operators_changes_cause_no_shed(tmp_path, vessel_bundle, protocol):
    async with start_loop(tmp_path, vessel_bundle, protocol, dcs=create_vessel_dcs()) as loop:
        await loop.take_control()
        for _ in range(6):  # the base controller has the valve between two cycles
            loop.dcs.set_tag("valve[0].on", 0)
            await asyncio.sleep(0.9 - time.time() % 1)
            loop.dcs.set_tag("valve[0].on", 1)
            assert (await loop.run_modes(10))[-1] == "control"
        await asyncio.sleep(0.1)
        limit = loop.dcs.setpoints[1] - 10
        for key in ("high", "write"):  # the control system applies a new limit at once
            loop.dcs.set_tag(f"valve[1].{key}", limit)
        assert await loop.run_modes(3) == ["control"] * 3


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("scan_time", [0.023, 0.45])
async def test_a_plc_may_track_for_one_scan_after_the_mode(
    tmp_path, vessel_bundle, protocol, scan_time
):
    dcs = create_vessel_dcs(scan_time=scan_time)
    scan, last_modes = dcs.scan, [0]

    def track_before_selecting():
        if last_modes[-1] in (0, 4):
            dcs._set_action_tags("write", dcs.setpoints)
        scan()
        last_modes.append(dcs.tags["mode"])

    dcs.scan = track_before_selecting
    async with start_loop(tmp_path, vessel_bundle, protocol, dcs=dcs) as loop:
        for _ in range(4):
            await loop.take_control()
            await loop.send_command("disarm")
            await loop.run_cycles(2)
        # An erased move that is within the tolerance is not repeated, and adds to the next.
        assert all(abs(move.value - start) <= 5.5 for move, start in dcs.limit_violations)
        dcs.limit_violations.clear()


async def test_opc_ua_nodes_may_appear_after_the_session(tmp_path, vessel_bundle):
    async with start_loop(tmp_path, vessel_bundle, "opcua", dcs=create_vessel_dcs()) as loop:
        nodes = loop.server._server.iserver.aspace._nodes
        hidden = {node: nodes.pop(node) for node in loop.server._tags}
        assert "no such node" in (await loop.run_cycles(2))[-1].trouble
        nodes.update(hidden)
        await loop.take_control()


async def test_a_plants_timestamps_may_jitter(tmp_path, vessel_bundle):
    dcs = create_vessel_dcs()
    dcs.scan_listeners.append(
        lambda: dcs.tags.update(clock=dcs.step_count + 0.2 * (dcs.step_count % 2))
    )
    async with start_loop(tmp_path, vessel_bundle, dcs=dcs, uses_clock=True) as loop:
        await loop.run_cycles(4)
        await loop.take_control(20)


@pytest.mark.parametrize("uses_clock", [True, False])
async def test_a_line_may_arrive_late_in_the_period(tmp_path, vessel_bundle, uses_clock):
    dcs = create_vessel_dcs()
    async with start_loop(tmp_path, vessel_bundle, dcs=dcs, uses_clock=uses_clock) as loop:
        link = loop.service.loop.connection.link
        link.consumes_input, read = True, link.read

        async def wait_for_line(points):
            if len(points) > 2:
                await asyncio.sleep(0.9)
            return await read(points)

        link.read = wait_for_line
        await loop.take_control(10)


async def test_cycles_catch_up_with_the_moment_at_which_the_clock_steps(tmp_path, vessel_bundle):
    dcs = create_vessel_dcs()
    async with start_loop(tmp_path, vessel_bundle, dcs=dcs, uses_clock=True) as loop:
        await asyncio.sleep(0.9)
        await loop.run_cycles(12)
        assert time.monotonic() - dcs._step_time < 0.1
