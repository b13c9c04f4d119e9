"""Each live value reaches the solver, rather than being applied to its answer."""

import json
import shutil

import numpy as np
import pytest
from loop_fixture import start_loop
from loop_plants import RATE, Tank

from iac_control import Controller, InputError, Status
from iac_control.plant.design import Design
from iac_control.simulators import simulator
from iac_control.store.folders import checksum
from support import need_ipopt


@pytest.fixture(params=["ipopt", "piqp"])
def solver(request):
    if request.param == "ipopt":
        need_ipopt()
    return request.param


def test_other_actions_are_planned_around_a_limit(solver):
    controller = Controller(Design.initial(simulator("supply-chain").plant), solver)
    seen = {"stock": [1, 1, 2.5, 0.1], "price": [1, 1], "demand": [1, 1]}
    free = controller.step(seen)
    fixed = controller.step(seen, limits={"ship": (0, 0), "sell": (None, [0.1, 9])})
    assert (fixed.status, fixed.solver) == (Status.OPTIMAL, solver)
    assert not fixed.actions["ship"].any() and fixed.actions["sell"][0] == pytest.approx(0.1)
    assert fixed.actions["buy"].sum() < free.actions["buy"].sum() - 0.1
    assert controller.step(seen).actions["buy"] == pytest.approx(free.actions["buy"], abs=1e-5)


@pytest.mark.parametrize(("start", "limits"), [(0.1, (1.0, 1.0)), (1.9, (None, 1.0))])
def test_the_plan_itself_ramps_back_to_a_new_limit(solver, start, limits):
    controller = Controller(Design.initial(Tank.plant), solver)
    move = controller.step({"level": 1, "draw": 0.5, "inflow": start}, limits={"inflow": limits})
    ramp = start + np.clip(1 - start, -RATE * np.arange(1, 6), RATE * np.arange(1, 6))
    assert (move.status, move.solver) == (Status.OPTIMAL, solver)
    assert move.plan["inflow"][:4] == pytest.approx(ramp[:4], abs=1e-5)
    assert move.plan["inflow"][4] <= 1 + 1e-5  # the last step buys nothing, so it may go lower


@pytest.mark.parametrize("pair", [(2, 1), (np.nan, 1), 1, (1, 2, 3), ([0, 0], 1), ("low", 1)])
def test_limits_that_make_no_sense_are_refused(pair):
    controller = Controller(Design.initial(Tank.plant), "piqp")
    with pytest.raises(InputError, match="limits: inflow"):
        controller.step({"level": 1, "draw": 0.5}, limits={"inflow": pair})


def test_past_the_deadline_the_move_is_held(solver):
    controller = Controller(Design.initial(Tank.plant), solver)
    move = controller.step({"level": 1, "draw": 0.5, "inflow": 0.7}, deadline=0)
    assert (move.status, move.actions) == (Status.LATE, {"inflow": 0.7})


def test_piqp_takes_over_when_ipopt_runs_out_of_its_share(monkeypatch):
    need_ipopt()
    monkeypatch.setattr("iac_control.runtime.planner._FIRST_SHARE", 0.0)
    move = Controller(Design.initial(Tank.plant)).step({"level": 1, "draw": 0.5}, deadline=600)
    assert (move.status, move.solver) == (Status.OPTIMAL, "piqp")


@pytest.mark.anyio
async def test_a_forecast_is_planned_with_and_a_bad_one_is_stood_in_for(tmp_path, bundle):
    async with start_loop(
        tmp_path, bundle, signals={"draw": {"forecast": ["draw", "ahead"]}}
    ) as loop:
        loop.dcs.tags["ahead"] = [0.4, 0.5, 0.6]
        await loop.take_control(2)
        assert np.ravel(loop.service.last.forecasts["draw"]).tolist() == [0.4, 0.5, 0.6, 0.6, 0.6]
        loop.dcs.tags["ahead"] = [0.4, -9999]
        cycles = await loop.run_cycles(4)
        assert np.ravel(cycles[0].forecasts["draw"]).tolist() == [0.5, 0.6, 0.6, 0.6, 0.6]
        assert [cycle.mode for cycle in cycles] == ["control"] * 3 + ["fallback"]
        assert cycles[-1].trouble == "the forecast of draw: out of range"


@pytest.mark.anyio
async def test_a_forecast_below_its_min_is_journalled_and_control_continues(tmp_path, bundle):
    bundle = shutil.copytree(bundle, tmp_path / "bundle")
    design, manifest = (
        json.loads((bundle / name).read_text()) for name in ("plant.json", "manifest.json")
    )
    design["signals"]["draw"] |= {"min": 0.25, "forecast": "given", "known_ahead": 300}
    (bundle / "plant.json").write_bytes(content := json.dumps(design).encode())
    manifest["checksums"]["plant.json"] = checksum(content)
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    async with start_loop(tmp_path, bundle, signals={"draw": {"forecast": ["ahead"]}}) as loop:
        loop.dcs.tags["ahead"] = [0.9, 0.5, 0.2, 0.5]
        await loop.take_control(10)
        detail = loop.read_journal()[-1].detail
    assert "draw = 0.2 at step 2 is below min = 0.25" in detail
    assert "the forecast of draw may be misaligned: it has 0.9 for step 0" in detail
