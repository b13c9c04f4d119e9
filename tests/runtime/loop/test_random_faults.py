"""The whole service, over each protocol, through seeded random sequences of faults and acts."""

import asyncio
import logging
import math
import random
import time
from contextlib import contextmanager

import pytest
from asyncua import ua
from loop_fixture import PROTOCOLS, create_vessel_dcs, start_loop
from loop_oracle import SAMPLE_TIME, SafetyOracle
from loop_plants import copy_without_critic

from iac_control.runtime.planner import Planner
from iac_control.simulators.dcs.mqtt import MqttGateway
from iac_control.simulators.dcs.opcua import OpcUaServer

pytestmark = pytest.mark.anyio
SEEDS = range(2)


@pytest.fixture
def bundle_without_critic(tmp_path, vessel_bundle):
    """The critic never changes a move, and would take half of this test's time."""
    return copy_without_critic(vessel_bundle, tmp_path / "bundle")


class Scenario:
    """An act is a coroutine. A fault is a context manager, and faults overlap."""

    def __init__(self, loop, protocol, clock, rng, monkeypatch):
        self.loop, self.dcs, self.protocol = loop, loop.dcs, protocol
        self.clock, self.rng, self.monkeypatch = clock, rng, monkeypatch
        self.oracle, self.cycle_count = SafetyOracle(loop.dcs), 0
        self.active_faults, self.are_namespaces_swapped = {}, False
        monkeypatch.setattr("iac_control.runtime.loop.service.notify", self.oracle.record_ping)
        self.acts = [self.arm] * 14 + [self.disarm, self.toggle_enable, self.toggle_switch] * 2
        self.acts += [self.set_limits, self.drop_connections, self.pause, self.jump_wall_clock] * 2
        self.faults = [self.lose_packets, self.break_sensor, self.break_input, self.lag_writes]
        self.faults += [self.ignore_moves, self.refuse_writes, self.fail_solver]
        if protocol == "mqtt":
            self.faults += [self.silence_input, self.silence_sensor, self.take_device_offline]
        else:
            self.faults += [self.limit_requests, self.drop_idle_connections]
        if protocol == "opcua":
            self.acts.append(self.restart_server)

    async def run(self, cycle_count):
        self.launch_service()
        while self.cycle_count < cycle_count and not self.oracle.violations:
            await asyncio.sleep(self.rng.expovariate(1 / 1.5))
            if self.running.done():
                pytest.fail(f"the service ended: {self.running.exception()!r}")
            for fault, (end_time, context) in list(self.active_faults.items()):
                if end_time < time.monotonic():
                    del self.active_faults[fault]
                    context.__exit__(None, None, None)
            draw = self.rng.random()
            if draw < 0.01:
                await self.stop_service()
                if self.are_namespaces_swapped:  # the service would rightly refuse to start
                    await self.swap_namespaces()
                await self.loop.start_service()
                self.launch_service()
            elif draw < 0.2:
                self.begin_fault(self.rng.choice(self.faults))
            else:
                await self.rng.choice(self.acts)()
        await self.stop_service()
        self.oracle.check_writes()

    def begin_fault(self, fault):
        if fault not in self.active_faults:
            self.oracle.counts[fault.__name__] += 1
            (context := fault()).__enter__()
            duration = self.rng.choice([0, 1, 3, 8, 15])
            self.active_faults[fault] = time.monotonic() + duration, context

    def launch_service(self):
        loop, commit = self.loop.service.loop, self.loop.service.loop.commit

        async def commit_and_check(planned):
            self.oracle.check_cycle(planned.reading.start, cycle := await commit(planned))
            self.cycle_count += 1
            return cycle

        loop.commit, self.oracle.is_stopped = commit_and_check, False
        self.running = asyncio.create_task(self.loop.service.run())

    @property
    def is_reachable(self):
        return not {self.lose_packets, self.take_device_offline} & self.active_faults.keys()

    async def stop_service(self):
        self.oracle.record_release()
        self.loop.service.stop()
        hand_back = (
            asyncio.create_task(self.oracle.check_hand_back(0.3)) if self.is_reachable else None
        )
        await self.running
        await self.loop.stop_service()
        self.oracle.is_stopped = True
        await asyncio.sleep(2)
        self.oracle.record_pause(math.inf)
        if hand_back:
            await hand_back

    async def arm(self):
        if self.dcs.tags["enable"] == 0:
            self.dcs.set_tag("enable", 1)
        self.oracle.record_act()
        await self.loop.send_command("arm")

    async def disarm(self):
        self.oracle.record_release()
        command = asyncio.create_task(self.loop.send_command("disarm"))
        if self.is_reachable:
            await self.oracle.check_hand_back(0.3)
        await command

    async def toggle_enable(self):
        if self.dcs.tags["enable"] == 0:
            self.oracle.record_act()
        self.dcs.set_tag("enable", 1 - self.dcs.tags["enable"])

    async def toggle_switch(self):
        self.oracle.ignored_move_counts.clear()
        self.dcs.set_tag(f"{self.choose_action()}.on", float(self.rng.random() < 0.8))

    async def set_limits(self):
        self.oracle.ignored_move_counts.clear()
        action, limits = self.choose_action(), sorted(self.rng.uniform(-20, 120) for _ in range(2))
        for key, value in zip(("low", "high"), self.rng.choice([limits, (0, 100)]), strict=True):
            self.dcs.set_tag(f"{action}.{key}", value)

    async def drop_connections(self):
        self.loop.proxy.drop_connections()

    async def pause(self):
        """Suspend the process, half of the time between two requests of a cycle."""
        link, has_written = self.loop.service.loop.connection.link, asyncio.Event()
        if self.rng.random() < 0.5:
            write, resume = link.write, asyncio.Event()

            async def write_and_wait(values):
                results = await write(values)
                if self.rng.random() < 0.4:
                    has_written.set()
                    await resume.wait()
                return results

            link.write = write_and_wait
            await asyncio.wait([waiting := asyncio.create_task(has_written.wait())], timeout=2)
            waiting.cancel()
            del link.write
            await asyncio.sleep(1e-6)
            resume.set()
        self.oracle.record_pause(seconds := self.rng.choice([0.3, 0.9, 1.7, 3]))
        since = self.oracle.invalid_sensors
        since.update({name: moment + seconds for name, moment in since.items()})
        self.clock.suspend_process(seconds)

    async def jump_wall_clock(self):
        self.clock.wall_offset += self.rng.choice([-3_600, -0.4, 0.4, 3_600])

    async def restart_server(self):
        if self.loop.service.loop.connection.is_open:  # before that, the service would exit
            await self.swap_namespaces()

    async def swap_namespaces(self):
        server, self.are_namespaces_swapped = self.loop.server, not self.are_namespaces_swapped
        server._tags = {
            ua.NodeId(node.Identifier, 5 - node.NamespaceIndex): tag
            for node, tag in server._tags.items()
        }
        array = server._server.nodes.namespace_array
        *standard, second, third = await array.read_value()
        await array.write_value([*standard, third, second])
        self.loop.proxy.drop_connections()

    def choose_action(self):
        return self.rng.choice(self.dcs.action_names)

    @contextmanager
    def set_attribute(self, target, name, value):
        previous = getattr(target, name)
        setattr(target, name, value)
        yield
        setattr(target, name, previous)

    @contextmanager
    def force_tag(self, name, value, registry):
        previous, self.dcs.forced_tags[name] = self.dcs.tags[name], value
        self.dcs.set_tag(name, value)
        registry[name] = time.monotonic() + self.get_detection_delay()
        yield
        del self.dcs.forced_tags[name], registry[name]
        self.dcs.set_tag(name, previous)

    @contextmanager
    def silence_tag(self, name, registry):
        self.loop.server.silent_tags.add(name)
        registry[name] = time.monotonic() + 3.6 * SAMPLE_TIME
        yield
        self.loop.server.silent_tags.remove(name)
        del registry[name]

    def get_detection_delay(self):
        """Return how long the last good value may be used: over MQTT, until it is stale."""
        return 3.6 * SAMPLE_TIME if self.protocol == "mqtt" else 0

    @contextmanager
    def lose_packets(self):
        self.loop.proxy.set_packet_loss(True)
        yield
        self.loop.proxy.set_packet_loss(False)

    def break_sensor(self):
        value = self.rng.choice([215, -9999, math.nan])
        return self.force_tag("level", value, self.oracle.invalid_sensors)

    def break_input(self):
        key, value = self.rng.choice([("read", -9999), ("read", math.nan), ("on", 7)])
        return self.force_tag(f"valve[0].{key}", value, self.oracle.invalid_inputs)

    def silence_sensor(self):
        return self.silence_tag("setpoint", self.oracle.invalid_sensors)

    def silence_input(self):
        name = self.rng.choice(["enable", "valve[1].read", "valve[1].high", "valve[1].on"])
        return self.silence_tag(name, self.oracle.invalid_inputs)

    @contextmanager
    def take_device_offline(self):
        client = self.loop.server.session.client
        with (
            self.set_attribute(client, "on_message", None),
            self.set_attribute(client, "publish", lambda *_: None),
        ):
            yield

    def lag_writes(self):
        return self.set_attribute(self.dcs.behavior, "write_lag", self.rng.uniform(0, 0.4))

    def ignore_moves(self):
        self.oracle.ignored_move_counts.clear()
        return self.set_attribute(self.dcs.behavior, "manual_actions", {self.choose_action()})

    def refuse_writes(self):
        tags = {f"{self.choose_action()}.{self.rng.choice(['write', 'write', 'advice'])}"}
        return self.set_attribute(self.dcs.behavior, "refused_tags", tags)

    @contextmanager
    def fail_solver(self):
        with self.monkeypatch.context() as patch:
            patch.setattr(
                "iac_control.runtime.controller.Controller._replay_test_vectors", lambda *_: None
            )
            patch.setattr(Planner, "plan", lambda *_: None)
            yield

    def limit_requests(self):
        return self.set_attribute(self.dcs.behavior, "max_request_size", self.rng.randint(4, 8))

    def drop_idle_connections(self):
        return self.set_attribute(self.loop.proxy, "idle_timeout", SAMPLE_TIME / 4)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("seed", SEEDS)
async def test_no_sequence_of_faults_breaks_an_invariant(
    tmp_path, bundle_without_critic, clock, monkeypatch, request, caplog, protocol, seed
):
    caplog.set_level(logging.ERROR)
    cycle_count = math.ceil(request.config.getoption("fault_cycles") / len(PROTOCOLS) / len(SEEDS))
    rng = random.Random(f"{protocol} {seed} {cycle_count}")
    dcs, other_unit, server = (
        create_vessel_dcs(scan_time=[0.01, 0.2][seed % 2]),
        create_vessel_dcs(),
        None,
    )
    if protocol == "opcua":
        (server := OpcUaServer(dcs)).namespaces["urn:other-unit"] = other_unit
    elif protocol == "mqtt":
        server = MqttGateway(dcs)
    async with start_loop(
        tmp_path, bundle_without_critic, protocol, dcs=dcs, server=server, solver="piqp"
    ) as loop:
        await loop.run_cycles(1)
        await (scenario := Scenario(loop, protocol, clock, rng, monkeypatch)).run(cycle_count)
        for _, context in scenario.active_faults.values():
            context.__exit__(None, None, None)
        dcs.limit_violations.clear()  # the oracle judges rates, and allows for lag
    counts = scenario.oracle.counts
    print(protocol, seed, scenario.cycle_count, "cycles:", dict(sorted(counts.items())))
    assert scenario.oracle.violations[:1] == []
    assert other_unit.writes == [] and not [
        record for record in caplog.records if record.exc_info and "asyncua" not in record.name
    ]
    assert min(counts[f"checks of invariant {number}"] for number in (1, 2, 3, 4, 6)) > 5
    assert counts["cycles in control"] > cycle_count / 10 and counts["cycles in hold"]
