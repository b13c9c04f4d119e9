"""Swaps, rollbacks and verdicts."""

import shutil

import numpy as np
import pytest
from loop_fixture import start_loop
from loop_plants import copy_without_critic

from iac_control import Controller, InputError
from iac_control.plant.design import Design
from iac_control.plant.file import check_plant
from iac_control.runtime.loop.service import Service
from support import tank

pytestmark = pytest.mark.anyio


async def test_only_a_deploy_verdict_takes_control_unless_overridden(tmp_path, tank_bundles):
    good, idle = tank_bundles
    async with start_loop(tmp_path, idle, override_verdict=False) as loop:
        with pytest.raises(InputError, match="--override-verdict"):
            await loop.send_command("arm")
        for enable in (0, 1):
            loop.dcs.tags["enable"] = enable
            assert await loop.run_modes(1) == ["advisory"]
        assert "verdict" in loop.service.last.reason
        await loop.send_command("swap", bundle=str(good))
        await loop.take_control()
        with pytest.raises(InputError, match="keeps running"):
            await loop.send_command("rollback")
        await loop.send_command("rollback", override_verdict=True)
        assert await loop.run_modes(2) == ["control"] * 2


async def test_a_swap_and_a_rollback_stand_through_a_restart(tmp_path, tank_bundles):
    first, second = (shutil.copytree(b, tmp_path / b.name) for b in tank_bundles)

    async def bundle_after_start(given):
        async with start_loop(tmp_path, given) as loop:
            (cycle,) = await loop.run_cycles(1)
            assert cycle.mode == "advisory"
            return cycle.bundle

    async with start_loop(tmp_path, first) as loop:
        await loop.take_control()
        old = loop.service.last.bundle
        new = (await loop.send_command("swap", bundle=str(second), override_verdict=True))["bundle"]
        assert [(c.mode, c.bundle) for c in await loop.run_cycles(2)] == [("control", new)] * 2
    assert await bundle_after_start(first) == new != old
    shutil.rmtree(first)
    async with start_loop(tmp_path, second) as loop:
        assert (await loop.send_command("rollback"))["bundle"] == old
        with pytest.raises(InputError, match="no earlier bundle"):
            await loop.send_command("rollback")
    assert await bundle_after_start(second) == old


@pytest.mark.parametrize("name", ["manifest.json", "parameters.json", "critic.onnx"])
async def test_a_half_written_bundle_leaves_the_old_one_running(tmp_path, bundle, name):
    half = shutil.copytree(bundle, tmp_path / "half")
    (half / name).write_bytes((bundle / name).read_bytes()[:300])
    async with start_loop(tmp_path, bundle) as loop:
        await loop.take_control()
        with pytest.raises(InputError, match=f"{name}.*keeps running"):
            await loop.send_command("swap", bundle=str(half))
        await loop.run_cycles(2)
        assert len({(cycle.mode, cycle.bundle) for cycle in loop.read_journal()[1:]}) == 1


async def test_another_plants_bundle_is_refused(tmp_path, bundle, supply_chain):
    async with start_loop(tmp_path, bundle) as loop:
        with pytest.raises(InputError, match="where the last controller has"):
            await loop.send_command("swap", bundle=str(supply_chain.bundle))


async def test_a_bundle_without_a_critic_still_watches_its_model(tmp_path, bundle):
    bare = copy_without_critic(bundle, tmp_path / "bare")
    async with start_loop(tmp_path, bare) as loop:
        await loop.take_control()
        assert (loop.service.last.cost_to_go, list(loop.service.last.drift)) == (None, ["level"])


async def test_two_loops_cannot_share_a_state_folder(tmp_path, bundle):
    async with start_loop(tmp_path, bundle) as loop:
        with pytest.raises(InputError, match="another loop"):
            await Service(bundle, loop.io).__aenter__()


def test_a_controller_that_takes_over_moves_as_if_it_had_always_run():
    lagged = {"level": "0.6 * level + 0.3 * prev(level) + prev(inflow) - prev(draw)"}
    design = Design.initial(check_plant(tank(dynamics=lagged)))
    old, heir, cold = (Controller(design, "piqp") for _ in range(3))
    rng = np.random.default_rng(0)

    def sample():
        return {"level": rng.uniform(7, 8), "draw": rng.uniform(0.2, 0.5)}

    for steps in (10, 2):
        for _ in range(steps):
            old.step(sample())
        heir.take_over(old)
    now = sample()
    expected, taken_over, afresh = (c.step(now).actions["inflow"] for c in (old, heir, cold))
    assert taken_over == pytest.approx(expected, abs=1e-9) and abs(afresh - expected) > 0.01
