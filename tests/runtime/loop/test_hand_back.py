"""Handing back is never kept waiting, and the watchdog is fed while the service is healthy."""

import asyncio
import threading
import time
from itertools import pairwise

import numpy as np
import pytest
from loop_fixture import PROTOCOLS, create_vessel_dcs, start_loop, wait_until
from loop_plants import Vessel

from iac_control import Controller
from iac_control.simulators.dcs.mqtt import MqttGateway

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("clock")]


def get_last_mode(dcs):
    return next(write for write in reversed(dcs.writes) if write.name == "mode")


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(("action", "code"), [("disarm", 0), ("stop", 4)])
async def test_the_mode_is_written_after_an_idle_drop(
    tmp_path, vessel_bundle, protocol, action, code
):
    dcs = create_vessel_dcs(idle_timeout=None if protocol == "mqtt" else 0.25)
    async with start_loop(tmp_path, vessel_bundle, protocol, dcs=dcs) as loop:
        await loop.take_control(10)
        await asyncio.sleep(0.5)
        if protocol == "mqtt":
            loop.proxy.drop_connections()
        assert protocol == "mqtt" or not loop.proxy.clients
        await (loop.send_command("disarm") if action == "disarm" else loop.stop_service())
        await asyncio.sleep(0.05)
        assert dcs.tags["mode"] == code


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_commands_and_pings_go_on_while_a_sample_is_late(
    tmp_path, get_vessel_bundle, monkeypatch, protocol
):
    pings = []
    monkeypatch.setattr(
        "iac_control.runtime.loop.service.notify", lambda _: pings.append(time.monotonic())
    )
    dcs = create_vessel_dcs(Vessel(sample_time="5min"))
    server = MqttGateway(dcs, publish_interval=10) if protocol == "mqtt" else None
    bundle = get_vessel_bundle(sample_time="5min")
    async with start_loop(
        tmp_path, bundle, dcs=dcs, protocol=protocol, server=server, uses_clock=True
    ) as loop:
        await loop.take_control(1)
        dcs.force(clock=loop.service.last.time)
        cycle = asyncio.create_task(loop.run_cycles(1))
        await asyncio.sleep(400)
        assert not cycle.done() and loop.service.get_problems() == []
        start = time.monotonic()
        await loop.send_command("disarm")
        await asyncio.sleep(0.01)
        assert get_last_mode(dcs).value == 0 and time.monotonic() - start < 0.2
        assert "clock has not reached" in (await cycle)[0].trouble
    assert max(later - earlier for earlier, later in pairwise(pings)) <= 1.001


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("blocker", ["solve", "request", "reads", "confirmation"])
@pytest.mark.parametrize(("action", "code"), [("disarm", 0), ("stop", 4)])
async def test_handing_back_never_waits_for_a_cycle(
    tmp_path, vessel_bundle, clock, monkeypatch, protocol, blocker, action, code
):
    dcs, release_solver, step = create_vessel_dcs(), threading.Event(), Controller.step
    async with start_loop(tmp_path, vessel_bundle, protocol, dcs=dcs) as loop:
        await loop.take_control()
        await asyncio.sleep(0.1)
        if blocker == "solve":
            monkeypatch.setattr(
                Controller, "step", lambda *a, **k: clock.block_job(release_solver) or step(*a, **k)
            )
        elif blocker == "request":
            (client,) = loop.proxy.clients
            client.transport.pause_reading()
        elif blocker == "reads":  # on every connection, while writes are answered
            loop.service.loop.connection.link.read = lambda _: asyncio.Event().wait()
        else:
            dcs.write = lambda name, value, write=dcs.write: "write" in name or write(name, value)
        running = asyncio.create_task(loop.service.run())
        await asyncio.sleep(1.0)
        start, move_count = clock.now, len(dcs.moves)
        if action == "disarm":
            await loop.send_command("disarm")
        else:
            loop.service.stop()
            await running
            await loop.stop_service()
        await wait_until(lambda: get_last_mode(dcs).value == code)
        assert clock.now - start < 0.25
        release_solver.set()
        await asyncio.sleep(3)
        assert len(dcs.moves) == move_count and get_last_mode(dcs).value == code
        if loop.service:
            loop.service.stop()
        await running


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_failed_hand_back_is_repeated_before_the_next_cycle(
    tmp_path, vessel_bundle, protocol
):
    dcs = create_vessel_dcs(heartbeat_timeout=np.inf)
    async with start_loop(tmp_path, vessel_bundle, protocol, dcs=dcs) as loop:
        await loop.take_control()
        await asyncio.sleep(0.1)
        loop.proxy.set_packet_loss(True)
        assert "could not be told" in (await loop.send_command("disarm"))["note"]
        assert dcs.tags["mode"] == 1
        loop.proxy.set_packet_loss(False)
        await wait_until(lambda: dcs.tags["mode"] == 0, timeout=1.5)


async def test_watchdog_pings_stop_once_a_solve_is_stuck(
    tmp_path, vessel_bundle, clock, monkeypatch
):
    pings, release_solver = [], threading.Event()
    monkeypatch.setattr(
        "iac_control.runtime.loop.service.notify", lambda _: pings.append(clock.now)
    )
    async with start_loop(tmp_path, vessel_bundle, dcs=create_vessel_dcs()) as loop:
        await loop.take_control()
        monkeypatch.setattr(
            Controller, "step", lambda *_, **__: clock.block_job(release_solver) or 1 / 0
        )
        start = clock.now
        await loop.run_cycles(1)
        await asyncio.sleep(100)
        assert 55 < pings[-1] - start < 65
        release_solver.set()


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_silently_dropped_connection_delays_disarm_little(
    tmp_path, vessel_bundle, clock, protocol
):
    async with start_loop(tmp_path, vessel_bundle, protocol, dcs=create_vessel_dcs()) as loop:
        await loop.take_control()
        (client,), start = loop.proxy.clients, clock.now
        client.transport.pause_reading()
        await loop.send_command("disarm")
        await wait_until(lambda: get_last_mode(loop.dcs).value == 0)
        assert clock.now - start < 0.6


async def test_a_stop_repeats_a_mode_that_an_offline_device_missed(tmp_path, vessel_bundle):
    async with start_loop(tmp_path, vessel_bundle, "mqtt", dcs=create_vessel_dcs()) as loop:
        await loop.take_control()
        loop.dcs.behavior.refused_tags = {"mode"}
        await loop.send_command("disarm")
        await asyncio.sleep(0.1)
        assert get_last_mode(loop.dcs).value == 1
        loop.dcs.behavior.refused_tags = set()
        await loop.stop_service()
        await asyncio.sleep(0.1)
        assert get_last_mode(loop.dcs).value == 0
