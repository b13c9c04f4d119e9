"""Devices and networks that could provoke an unsafe move. Settings are the defaults."""

import asyncio
import ctypes
import socket
import struct
import time

import numpy as np
import pytest
from loop_fixture import POLLED_PROTOCOLS, PROTOCOLS, create_vessel_dcs, start_loop
from loop_plants import Vessel
from paho.mqtt import client as paho

from iac_control import InputError
from iac_control.runtime.io.mqtt_session import MqttSession
from iac_control.runtime.io.registers import Register
from iac_control.simulators.dcs.modbus import ModbusServer
from iac_control.simulators.dcs.mqtt import MqttGateway
from iac_control.simulators.dcs.opcua import NAMESPACE, OpcUaServer
from iac_control.simulators.dcs.proxy import HOST

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("clock")]
LADDER = ["fallback"] * 3 + ["hold"] * 5 + ["shed"]


async def retain_message(loop, name, value):
    loop.server.session.client.publish(f"plant/{name}", str(value), retain=True)
    await loop.server.session.synchronize()


@pytest.mark.parametrize(
    ("name", "value"),
    [("valve[0].read", 15), ("valve[0].high", 10), ("valve[1].on", 1), ("enable", 1)],
)
async def test_a_retained_or_silent_input_allows_no_takeover(tmp_path, vessel_bundle, name, value):
    async with start_loop(tmp_path, vessel_bundle, "mqtt", dcs=create_vessel_dcs()) as loop:
        loop.server.silent_tags = {name}
        await retain_message(loop, name, value)
        for cause in ("retained", "stale"):
            await loop.run_cycles(4)
            await loop.send_command("arm")
            (cycle,) = await loop.run_cycles(1)
            assert (cycle.mode, loop.dcs.moves) == ("advisory", [])
            assert cycle.reason.startswith("not armed") and cycle.reason.endswith(cause)
            loop.server.session.client.publish(f"plant/{name}", str(value))
        loop.server.silent_tags = set()
        await loop.run_cycles(2)
        await loop.take_control()


@pytest.mark.parametrize("stale", [None, False])
async def test_a_retained_zero_is_no_change_of_the_enable_switch(tmp_path, vessel_bundle, stale):
    dcs, settings = create_vessel_dcs(), {"stale": stale}
    async with start_loop(tmp_path, vessel_bundle, "mqtt", dcs=dcs, loop=settings) as loop:
        loop.server.silent_tags = {"enable"}
        await retain_message(loop, "enable", 0)
        modes = await loop.run_modes(3)
        loop.server.silent_tags = set()
        assert modes + await loop.run_modes(5) == ["advisory"] * 8
        for value, mode in [(0, "advisory"), (1, "control")]:
            dcs.set_tag("enable", value)
            assert await loop.run_modes(1) == [mode]


@pytest.mark.parametrize("version", ["5", "3.1.1"])
async def test_a_broker_queues_nothing_for_a_persistent_session(tmp_path, vessel_bundle, version):
    messages = []

    async def connect_drive(port):
        client = paho.Client(paho.CallbackAPIVersion.VERSION2, "drive", clean_session=False)
        client.on_message = lambda _c, _u, message: messages.append(message.topic)
        await (session := MqttSession(client)).connect(HOST, port)
        client.subscribe("set/#", qos=1)
        await session.synchronize()
        return session

    dcs, settings = create_vessel_dcs(), {"version": version}
    async with start_loop(tmp_path, vessel_bundle, "mqtt", dcs=dcs, mqtt=settings) as loop:
        drive = await connect_drive(loop.server.port)
        await loop.take_control()
        await asyncio.sleep(0.1)
        drive.close(graceful=True)
        assert "set/valve[0].write" in messages
        messages.clear()
        assert await loop.run_modes(8) == ["control"] * 8
        await loop.stop_service()
        loop.server.session.client.publish("set/queued", "0", qos=1)
        await asyncio.sleep(0.1)
        (await connect_drive(loop.server.port)).close(graceful=True)
    assert messages == ["set/queued"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(("name", "value"), [("level", 215), ("level", -60), ("setpoint", 480)])
async def test_an_implausible_value_is_rejected(tmp_path, vessel_bundle, protocol, name, value):
    async with start_loop(tmp_path, vessel_bundle, protocol, dcs=create_vessel_dcs()) as loop:
        await loop.take_control(12)
        start = loop.dcs.setpoints
        loop.dcs.force(**{name: value})
        cycles = await loop.run_cycles(12)
    assert [cycle.mode for cycle in cycles] == ["control"] * 3 + LADDER
    assert all(cycle.rejected == {name: "out of range"} for cycle in cycles)
    assert np.abs([list(cycle.written.values()) - start for cycle in cycles[:-1]]).max() < 15


@pytest.mark.parametrize("level", [108.0, -6.0])
async def test_a_true_excursion_beyond_a_limit_is_controlled(tmp_path, vessel_bundle, level):
    async with start_loop(tmp_path, vessel_bundle, dcs=create_vessel_dcs()) as loop:
        await loop.take_control()
        loop.dcs.simulator.level = np.array([level + (level - 50) / 4])
        cycles = await loop.run_cycles(8)
    assert {cycle.mode for cycle in cycles} == {"control"} and not cycles[-1].rejected
    assert not all(0 <= cycle.measured["level"] <= 100 for cycle in cycles)


async def test_a_dropout_within_the_range_moves_nothing(tmp_path, vessel_bundle):
    async with start_loop(tmp_path, vessel_bundle, dcs=create_vessel_dcs()) as loop:
        await loop.take_control(14)
        loop.dcs.force(level=0)
        (cycle,) = await loop.run_cycles(1)
    assert cycle.rejected == {"level": "jumped"}
    assert cycle.stood_in["level"] == pytest.approx(loop.dcs.simulator.level[0], abs=1)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(
    ("tags", "fault"),
    [
        ({"valve[1].read": -9999, "valve[1].on": 0}, "the read-back of valve[1] is out of range"),
        ({"valve[0].low": -9999, "valve[0].high": -9999}, "a limit of valve[0] is out of range"),
    ],
)
async def test_an_implausible_input_stops_moves(tmp_path, vessel_bundle, protocol, tags, fault):
    async with start_loop(tmp_path, vessel_bundle, protocol, dcs=create_vessel_dcs()) as loop:
        await loop.take_control()
        await asyncio.sleep(0.1)
        move_count = len(loop.dcs.moves)
        loop.dcs.force(**tags)
        cycles = await loop.run_cycles(9)
    assert [cycle.mode for cycle in cycles] == ["hold"] * 8 + ["shed"]
    assert {cycle.trouble for cycle in cycles} == {fault} and len(loop.dcs.moves) == move_count


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("action", ["valve[0]", "valve[1]"])
async def test_a_valve_in_manual_is_shed_at_any_rate(tmp_path, get_vessel_bundle, protocol, action):
    rates = (0.2, 0.001)
    dcs = create_vessel_dcs(Vessel(rate=list(rates)))
    async with start_loop(tmp_path, get_vessel_bundle(rate=rates), protocol, dcs=dcs) as loop:
        await loop.take_control(40)
        dcs.behavior.manual_actions = {action}
        cycles = await loop.run_cycles(30)
        assert (
            cycles[-1].mode == "shed"
            and f"does not follow the moves of {action}" in cycles[-1].reason
        )
        index, rate = dcs.action_names.index(action), rates[action == "valve[1]"]
        assert all(
            abs(w.value - dcs.setpoints[index]) < 4.01 * rate for w, _ in dcs.limit_violations
        )
        dcs.limit_violations.clear()  # the ignored moves add up, by design, until they are noticed


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_no_move_is_sent_after_a_pause(tmp_path, get_vessel_bundle, clock, protocol):
    dcs, server = create_vessel_dcs(Vessel(valve_count=8), max_request_size=4), None
    if protocol == "modbus":
        server = ModbusServer(dcs)
        for index, name in enumerate(dcs.action_names):
            server.registers[f"{name}.write"] = Register.parse(
                f"holding:{500 + 10 * index}", "float32", "abcd"
            )
    bundle, settings = get_vessel_bundle(valve_count=8), {"deadline": 0.25}
    async with start_loop(
        tmp_path, bundle, protocol, dcs=dcs, server=server, loop=settings
    ) as loop:
        await loop.take_control()
        link, pause_times = loop.service.loop.connection.link, []
        write = link.write

        async def pause_after_first_move(values):
            results = await write(values)
            if not pause_times and next(iter(values)) == loop.service.loop.mapping.write[0]:
                await asyncio.sleep(1e-6)
                clock.suspend_process(3)
                pause_times.append(clock.now)
            return results

        link.write = pause_after_first_move
        first, *others = await loop.run_cycles(3)
    assert not [move for move in dcs.moves if move.time >= pause_times[0]]
    assert len(first.written) == (4 if protocol == "opcua" else 1) == 8 - len(first.write_faults)
    assert all(c.mode == "advisory" and "no heartbeat" in c.reason for c in others)


async def restart_with_swapped_namespaces(loop):
    await loop.server.stop()
    loop.server.namespaces = dict(reversed(loop.server.namespaces.items()))
    await loop.server.start(loop.server.port)


async def test_a_namespace_index_is_pinned_to_its_uri(tmp_path, vessel_bundle):
    server, other_unit = OpcUaServer(dcs := create_vessel_dcs()), create_vessel_dcs()
    server.namespaces["urn:other-unit"] = other_unit
    async with start_loop(tmp_path, vessel_bundle, "opcua", dcs=dcs, server=server) as loop:
        await loop.take_control()
        await restart_with_swapped_namespaces(loop)
        move_count = len(dcs.moves)
        assert (await loop.run_modes(4))[-2:] == ["control"] * 2 and len(dcs.moves) > move_count
        await loop.stop_service()
        await loop.start_service()
        with pytest.raises(InputError, match=f"ns=2 was commissioned as '{NAMESPACE}'"):
            await loop.run_cycles(1)
    assert other_unit.writes == []


@pytest.mark.parametrize(("key", "is_refused"), [("advice", True), ("read", False)])
async def test_two_spellings_of_one_node_are_compared(tmp_path, vessel_bundle, key, is_refused):
    actions = {"valve": {key: [f"nsu={NAMESPACE};s=valve[{index}].write" for index in (0, 1)]}}
    dcs = create_vessel_dcs()
    async with start_loop(tmp_path, vessel_bundle, "opcua", dcs=dcs, actions=actions) as loop:
        if is_refused:
            with pytest.raises(
                InputError, match=r"valve\.advice.*also written as actions\.valve\.write"
            ):
                await loop.run_cycles(1)
            assert dcs.writes == []
        else:
            await loop.take_control()


@pytest.mark.parametrize("protocol", POLLED_PROTOCOLS)
async def test_hold_holds_when_one_of_two_valves_is_refused(tmp_path, vessel_bundle, protocol):
    async with start_loop(tmp_path, vessel_bundle, protocol, dcs=create_vessel_dcs()) as loop:
        await loop.take_control()
        move_count, loop.dcs.behavior.refused_tags = len(loop.dcs.moves), {"valve[1].write"}
        cycles = await loop.run_cycles(10)
    assert [cycle.mode for cycle in cycles] == ["control"] + ["hold"] * 7 + ["shed"] * 2
    values = [move.value for move in loop.dcs.moves[move_count:]]
    assert values == [cycle.written["valve[0]"] for cycle in cycles[:8]]
    assert len(set(values)) == 1 and abs(values[0] - cycles[0].read_back["valve[0]"]) > 0.5
    assert all(list(c.refused) == list(c.write_faults) == ["valve[1]"] for c in cycles[:8])


def set_packet_filter(stream, *, drops_packets):
    """Make the kernel drop every packet that arrives at the test's own socket `stream`."""
    attach_filter, detach_filter, return_instruction = 26, 27, 0x06
    if drops_packets:
        program = ctypes.create_string_buffer(struct.pack("HBBI", return_instruction, 0, 0, 0))
        stream.setsockopt(
            socket.SOL_SOCKET, attach_filter, struct.pack("HP", 1, ctypes.addressof(program))
        )
    else:
        stream.setsockopt(socket.SOL_SOCKET, detach_filter, 0)


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_tcp_never_retransmits_a_move_after_its_cycle(tmp_path, vessel_bundle, protocol):
    async with start_loop(tmp_path, vessel_bundle, protocol, dcs=create_vessel_dcs()) as loop:
        await loop.take_control()
        link, (client,) = loop.service.loop.connection.link, loop.proxy.clients
        stream, write = client.get_extra_info("socket"), link.write

        async def lose_move(values):
            if loop.service.loop.mapping.write[0] in values:
                link.write = write
                set_packet_filter(stream, drops_packets=True)
            return await write(values)

        link.write = lose_move
        (cycle,) = await loop.run_cycles(1)
        assert cycle.unconfirmed and not cycle.written
        assert (await loop.run_modes(3))[-1] == "control"
        await asyncio.sleep(0.1)
        move_count = len(loop.dcs.moves)
        set_packet_filter(stream, drops_packets=False)
        time.sleep(1.5)  # real time, in which the kernel would retransmit
        await asyncio.sleep(0.1)
        assert len(loop.dcs.moves) == move_count


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_control_does_not_resume_after_the_device_took_over(
    tmp_path, vessel_bundle, protocol
):
    """Over MQTT, nothing would show that a PLC with a timeout of two samples has taken over."""
    dcs, settings = create_vessel_dcs(), {"enable": None}
    changes = {protocol: {"timeout": 0.3}, "loop": settings}
    changes["server"] = MqttGateway(dcs, publish_interval=0.1) if protocol == "mqtt" else None
    async with start_loop(tmp_path, vessel_bundle, protocol, dcs=dcs, **changes) as loop:
        for outage, expected in [(1, "shed" if protocol == "mqtt" else "control"), (3, "shed")]:
            await loop.take_control()
            await asyncio.sleep(0.1)
            loop.proxy.set_packet_loss(True)
            assert (await loop.run_modes(outage))[0] == "hold"
            loop.proxy.set_packet_loss(False)
            dcs.set_tag("enable", 1)
            assert (await loop.run_modes(3))[-1] == expected


@pytest.mark.parametrize("protocol", POLLED_PROTOCOLS)
async def test_a_mode_that_the_device_resets_is_a_shed(tmp_path, vessel_bundle, protocol):
    async with start_loop(tmp_path, vessel_bundle, protocol, dcs=create_vessel_dcs()) as loop:
        await loop.take_control()
        loop.dcs.set_tag("mode", 0)
        assert await loop.run_modes(3) == ["shed"] * 3


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_an_old_move_in_a_device_that_does_not_track_is_replaced(
    tmp_path, vessel_bundle, protocol
):
    dcs = create_vessel_dcs(scan_time=0)
    history = []

    def keep_old_move():
        history.append(dcs.setpoints[0])
        dcs.tags["valve[0].write"] = next((m.value for m in dcs.moves[::-1] if "[0]" in m.name), 95)

    dcs.scan_listeners.append(keep_old_move)
    async with start_loop(tmp_path, vessel_bundle, protocol, dcs=dcs) as loop:
        await loop.take_control()
        assert any("valve[0]" in cycle.initialized for cycle in loop.read_journal())
    assert np.abs(np.diff(history)).max() <= 5 + 1e-4


async def test_a_change_of_enable_that_is_delayed_past_a_disarm_does_not_arm(
    tmp_path, vessel_bundle
):
    async with start_loop(tmp_path, vessel_bundle, "mqtt", dcs=create_vessel_dcs()) as loop:
        loop.dcs.set_tag("enable", 0)
        await loop.run_cycles(3)
        await asyncio.sleep(0.9)
        loop.server.silent_tags = {"enable"}
        loop.dcs.set_tag("enable", 1)
        await loop.send_command("disarm")
        assert [cycle.trouble for cycle in await loop.run_cycles(2)] == ["", ""]
        loop.server.silent_tags = set()
        assert await loop.run_modes(3) == ["advisory"] * 3


async def test_a_limit_retained_during_a_reconnect_replaces_the_old_one(tmp_path, vessel_bundle):
    dcs, settings = create_vessel_dcs(), {"stale": False}
    async with start_loop(tmp_path, vessel_bundle, "mqtt", dcs=dcs, loop=settings) as loop:
        await loop.take_control()
        await asyncio.sleep(0.1)  # the read-backs of the last moves arrive
        loop.server.silent_tags = {"valve[0].high"}
        loop.proxy.drop_connections()
        await retain_message(loop, "valve[0].high", 30)
        (cycle,) = await loop.run_cycles(1)
        assert (cycle.trouble, cycle.high.get("valve[0]")) == ("", 30)
