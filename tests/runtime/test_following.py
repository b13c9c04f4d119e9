import numpy as np
import pytest

from iac_control import Controller
from iac_control.plant.design import Design
from iac_control.plant.file import check_plant
from iac_control.qp.daqp_solver import Daqp
from iac_control.qp.screening import Part
from support import need_ipopt, tank

# Over a hundred soft rows. The price presses the level against its limit only in a flood.
PLANT = tank(
    states={"level": {"min": -10, "max": 10}},
    actions={"inflow": {"min": -1, "max": 1}},
    signals={"draw": {}, "price": {}},
    parameters={"gain": {"init": 1}},
    dynamics={"level": "0.95 * level + gain * inflow - draw"},
    mpc={"horizon": 60, "stage": "0.01 * square(level) + square(inflow) + price * level"},
)
DESIGN = Design.initial(check_plant(PLANT))
CALM = {"level": 0.5, "draw": 0.1, "price": 0.0}
STEPS = [
    (CALM, None),
    (CALM, None),
    (CALM | {"price": -1.0}, None),  # nothing but the price tells that a limit will bind
    (CALM | {"level": 14.0}, None),
    (CALM, None),
    (CALM, {"inflow": (0.2, 0.5)}),
    (CALM | {"draw": 0.12}, None),
]


@pytest.mark.parametrize("solver", ["piqp", "ipopt"])
def test_leaving_out_far_limits_changes_no_plan(solver, monkeypatch):
    if solver == "ipopt":
        need_ipopt()
    monkeypatch.setattr(Daqp, "if_small", lambda *_: None)
    levels, widened = [], Part.widened

    def watched(part, x, multipliers):
        levels.append(np.abs(x).max())
        return widened(part, x, multipliers)

    monkeypatch.setattr(Part, "widened", watched)
    running, fresh, statuses = Controller(DESIGN, solver), Controller(DESIGN, "piqp"), set()
    for measurements, limits in STEPS:
        fresh.reset()
        move, expected = (c.step(measurements, limits=limits) for c in (running, fresh))
        assert (move.status, move.solver) == (expected.status, solver)
        assert move.plan["inflow"] == pytest.approx(expected.plan["inflow"], abs=1e-5)
        statuses.add(move.status)
    assert statuses == {"optimal", "relaxed"}
    # In working ranges the limit is at a half: some parts kept it unasked, and some broke it.
    assert min(levels) < 0.5 < max(levels)
