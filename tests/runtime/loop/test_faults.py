"""Faults in sensors, solvers, the disk and the clock. `start_loop` checks every move."""

import errno
import json
import os
import threading
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
from click.testing import CliRunner
from loop_fixture import TIMEOUT_SECONDS, start_loop, wait_until
from loop_plants import RATE
from prometheus_client.parser import text_string_to_metric_families

from iac_control.cli import main
from iac_control.qp.matrices import Solution
from iac_control.qp.piqp_solver import Piqp
from iac_control.runtime.controller import Controller
from iac_control.runtime.loop.failures import replay_failure
from support import need_ipopt

pytestmark = pytest.mark.anyio
LADDER = ["fallback"] * 3 + ["hold"] * 5 + ["shed"]


def fetch(loop, path):
    try:
        with build_opener(ProxyHandler({})).open(
            f"http://127.0.0.1:{loop.service.port}{path}"
        ) as r:
            return r.status, r.read().decode()
    except HTTPError as error:
        with error:
            return error.code, error.read().decode()


async def test_advisory_mode_writes_advice_and_heartbeat_but_no_move(tmp_path, bundle):
    async with start_loop(tmp_path, bundle) as loop:
        cycles = await loop.run_cycles(10)
        assert {cycle.mode for cycle in cycles} == {"advisory"} and not loop.dcs.moves
        assert loop.dcs.tags["heartbeat"] == 10
        assert loop.dcs.tags["inflow.advice"] == cycles[-1].advice["inflow"]
        assert all(cycle.extra_cost > 0 for cycle in cycles[3:])  # the base controller aims at 7
        await loop.take_control(4)
        assert loop.service.last.extra_cost == 0
        await loop.send_command("disarm")
        assert loop.dcs.tags["mode"] == 0
        assert await loop.run_modes(3) == ["advisory"] * 3 and len(loop.dcs.moves) == 4


async def test_only_a_change_of_the_enable_switch_arms(tmp_path, bundle):
    async with start_loop(tmp_path, bundle) as loop:
        modes = []
        for enable in [1, 1, 0, 1, 1, 0, np.nan, 1]:
            loop.dcs.tags["enable"] = enable
            modes += await loop.run_modes(1)
        assert modes == ["advisory"] * 3 + ["control"] * 2 + ["advisory"] * 3


@pytest.mark.parametrize("delay_cycles", [0, 1])
async def test_disarm_cancels_a_change_of_the_switch_that_came_before_it(
    tmp_path, bundle, delay_cycles
):
    async with start_loop(tmp_path, bundle) as loop:
        loop.dcs.set_tag("enable", 0)
        await loop.run_cycles(2)
        await loop.send_command("disarm")
        await loop.run_cycles(delay_cycles)  # in which the change has not reached the loop
        loop.dcs.set_tag("enable", 1)
        assert await loop.run_modes(2) == ["advisory"] * 2


@pytest.mark.parametrize(
    ("value", "cause"),
    [(np.nan, "not a finite number"), (np.inf, "not a finite number"), (-9999, "out of range")],
)
async def test_a_bad_value_is_predicted_for_a_while_and_then_sheds(tmp_path, bundle, value, cause):
    async with start_loop(tmp_path, bundle) as loop:
        await loop.take_control(10)
        truth = loop.dcs.tags["level"]
        loop.dcs.base_controller = lambda *_: {"inflow": 0.5}
        loop.dcs.force(level=value)
        cycles = await loop.run_cycles(12)
        assert [cycle.mode for cycle in cycles] == ["control"] * 3 + LADDER
        assert all(cycle.rejected == {"level": cause} for cycle in cycles)
        assert cycles[0].stood_in["level"] == pytest.approx(truth, abs=0.1)
        loop.dcs.force()
        assert await loop.run_modes(4) == ["shed"] * 4 and not loop.service.last.trouble
        await loop.take_control()


async def test_a_spike_is_rejected_and_a_lasting_step_is_believed_in_time(tmp_path, bundle):
    async with start_loop(tmp_path, bundle, states={"level": {"jump": 1}}) as loop:
        await loop.take_control(20)
        loop.dcs.tags["level"] += 5
        assert [cycle.rejected for cycle in await loop.run_cycles(2)] == [{"level": "jumped"}, {}]
        loop.dcs.force(level=loop.dcs.tags["level"] + 2.5)
        assert [bool(cycle.rejected) for cycle in await loop.run_cycles(3)] == [True, True, False]


@pytest.mark.parametrize(("frozen", "first"), [(None, 10), ("3min", 4), (False, None)])
async def test_a_frozen_sensor_is_noticed(tmp_path, bundle, frozen, first):
    async with start_loop(tmp_path, bundle, states={"level": {"frozen": frozen}}) as loop:
        await loop.take_control()
        loop.dcs.force(level=7.0)
        causes = [cycle.rejected.get("level") for cycle in await loop.run_cycles(14)]
        assert causes == [None] * (first or 14) + ["frozen"] * (14 - (first or 14))


async def test_operator_limits_are_ramped_to_and_a_switch_stops_the_writes(tmp_path, bundle):
    async with start_loop(tmp_path, bundle) as loop:
        await loop.take_control(20)
        tags, start = loop.dcs.tags, loop.dcs.tags["inflow.read"]
        tags["inflow.low"], tags["inflow.high"] = 1.6, 50
        cycles = await loop.run_cycles(6)
        ramp = np.minimum(start + RATE * np.arange(1, 7), 1.6)
        np.testing.assert_allclose([c.written["inflow"] for c in cycles], ramp, atol=1e-6)
        assert {cycle.mode for cycle in cycles} == {"control"}
        tags["inflow.on"], count = 0, len(loop.dcs.moves)
        cycles = await loop.run_cycles(2)
        assert cycles[0].advice["inflow"] == pytest.approx(1.6)
        assert cycles[1].advice == pytest.approx(cycles[1].read_back)
        tags["inflow.on"], tags["inflow.high"] = 1, 1.0
        assert "crossed" in (await loop.run_cycles(1))[0].trouble and len(loop.dcs.moves) == count


def garbage(self, data):
    return Solution(np.full(self._qp.size, np.nan), np.zeros(self._qp.rows.fixed.shape[0]), True)


@pytest.mark.parametrize("fault", [garbage, lambda *_: 1 / 0])
async def test_the_second_solver_is_tried_before_a_fallback(tmp_path, bundle, monkeypatch, fault):
    need_ipopt()
    async with start_loop(tmp_path, bundle) as loop:
        await loop.take_control()
        monkeypatch.setattr("iac_control.runtime.ipopt.Ipopt.solve", fault)
        (cycle,) = await loop.run_cycles(1)
        assert (cycle.mode, cycle.solver) == ("control", "piqp")
        plan = loop.service.loop.planner._last[1].plan["inflow"]
        monkeypatch.setattr(Piqp, "solve", fault)
        cycles = await loop.run_cycles(9)
        assert [cycle.mode for cycle in cycles] == LADDER
        expected = [*plan[1:4], *[plan[3]] * 5]
        np.testing.assert_allclose([c.written["inflow"] for c in cycles[:8]], expected, atol=1e-7)
    saved = sorted((tmp_path / "state" / "failures").iterdir())
    assert len(saved) == 9
    assert CliRunner().invoke(main, ["loop", "replay", str(saved[0])]).exit_code == 1
    monkeypatch.undo()
    assert "verified" in CliRunner().invoke(main, ["loop", "replay", str(saved[0])]).output
    inputs = {"level": cycles[0].measured["level"], "draw": cycles[0].measured["draw"]}
    move = Controller.load(bundle).step(inputs | cycles[0].read_back)
    assert replay_failure(saved[0]).plan.moves[0, 0] == pytest.approx(move.actions["inflow"])


async def test_a_solver_that_overruns_never_has_its_move_written(tmp_path, bundle, monkeypatch):
    async with start_loop(tmp_path, bundle) as loop:
        await loop.take_control()
        release, step = threading.Event(), Controller.step
        monkeypatch.setattr(
            Controller,
            "step",
            lambda *given, **more: release.wait(TIMEOUT_SECONDS) and step(*given, **more),
        )
        monkeypatch.setattr(
            "iac_control.runtime.loop.cycle._SOLVING_FRACTION", 0.05 / TIMEOUT_SECONDS
        )
        cycles = await loop.run_cycles(2)
        assert [(c.mode, c.status, c.late) for c in cycles] == [("fallback", "late", True)] * 2
        monkeypatch.undo()
        release.set()
        await wait_until(lambda: list(tmp_path.glob("state/failures/*.json")))
        assert await loop.run_modes(2) == ["control"] * 2


async def test_nothing_is_written_once_the_deadline_has_passed(tmp_path, bundle):
    async with start_loop(tmp_path, bundle) as loop:
        await loop.take_control()
        loop.service.loop.deadline = 1e-9
        (cycle,) = await loop.run_cycles(1)
        assert (cycle.mode, cycle.late, len(loop.dcs.moves)) == ("hold", True, 3)


async def test_a_full_disk_loses_no_cycle(tmp_path, bundle, monkeypatch):
    async with start_loop(tmp_path, bundle) as loop:
        await loop.take_control()
        room, write = [100], os.pwrite

        def filling(file, data, at):
            if not room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return write(file, data[: room.pop()], at)

        monkeypatch.setattr(os, "pwrite", filling)
        assert await loop.run_modes(5) == ["control"] * 5
        assert len(loop.read_journal()) == 4
        status, text = fetch(loop, "/health")
        assert status == 503 and "No space left" in json.loads(text)["problems"][0]
        monkeypatch.undo()
        await loop.run_cycles(1)
        assert len(loop.read_journal()) == 10 and fetch(loop, "/health")[0] == 200


@pytest.mark.usefixtures("clock")
async def test_the_plants_clock_may_stop_jump_or_go_back(tmp_path, bundle):
    async with start_loop(tmp_path, bundle, loop={"period": "20s"}) as loop:
        await loop.take_control()
        loop.dcs.tags["clock"] -= 55  # too soon for another move
        (cycle,) = await loop.run_cycles(1)
        assert (cycle.mode, cycle.written) == ("hold", {}) and "not reached" in cycle.trouble
        loop.dcs.clock_offset -= 7_200
        assert await loop.run_modes(4) == ["control", "hold", "control", "control"]
        loop.dcs.clock_offset += 86_400
        assert (await loop.run_modes(2))[-1] == "shed" and loop.service.last.missed == 1_440


async def test_metrics_follow_the_loop(tmp_path, bundle):
    async with start_loop(tmp_path, bundle) as loop:
        assert fetch(loop, "/health")[0] == 503
        await loop.take_control(5)
        found = {
            (sample.name, *sample.labels.values()): sample.value
            for family in text_string_to_metric_families(fetch(loop, "/metrics")[1])
            for sample in family.samples
        }
        assert found["iac_cycles_total", "optimal"] == 6
        assert found["iac_mode", "control"] == found["iac_healthy",] == 1
        assert found["iac_advice", "inflow"] == loop.dcs.moves[-1].value
        assert found["iac_cost_to_go",] == loop.service.last.cost_to_go


async def test_a_changed_gain_raises_the_drift_alarm_and_nothing_else_does(tmp_path, bundle):
    async with start_loop(tmp_path, bundle) as loop:
        normal = await loop.run_cycles(100)
        await loop.send_command("arm")
        normal += await loop.run_cycles(300)
        assert not any(cycle.alarms for cycle in normal)
        assert normal[-1].drift.keys() == {"level", "Bellman residual"}
        loop.dcs.simulator.gain = 1.3
        (*_, last) = await loop.run_cycles(50)
        assert "level" in last.alarms and last.mode == "control"
