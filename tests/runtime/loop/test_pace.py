"""The schedule, on clocks that the tests set."""

from datetime import datetime
from itertools import pairwise
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st
from loop_fixture import start_loop

from iac_control.runtime.loop import pace

BERLIN = ZoneInfo("Europe/Berlin")


class Clocks:
    def __init__(self, wall):
        self.steady, self.ahead = 0.0, wall

    def monotonic(self):
        return self.steady

    def time(self):
        return self.steady + self.ahead


def ticks(period, start, upsets, offset=0.0):
    """A tick for each (jump of the wall clock, stall) that happens after the one before."""
    clocks, found = Clocks(start), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pace, "time", clocks)
        plan = pace.WallPace(SimpleNamespace(sample_time=period, timezone=BERLIN.key), offset)
        for jump, stall in upsets:
            clocks.ahead, clocks.steady = clocks.ahead + jump, clocks.steady + stall
            plan.begin(tick := plan.next())
            clocks.steady = max(clocks.steady, tick.due)
            found.append(tick)
    return found


@pytest.mark.parametrize("start", ["2026-03-26T13:00", "2026-10-22T13:00"])
def test_cycles_keep_their_local_time_through_summer_time(start):
    start = datetime.fromisoformat(start).replace(tzinfo=BERLIN).timestamp()
    _, *daily = ticks(86_400, start, [(0, 1)] * 7, offset=6 * 3_600)
    assert {datetime.fromtimestamp(tick.time, BERLIN).hour for tick in daily} == {6}
    assert all(tick.regular and not tick.missed for tick in daily[1:])
    _, *hourly = ticks(3_600, start + 100, [(0, 1)] * 120)
    assert {b.time - a.time for a, b in pairwise(hourly)} == {3_600}


@given(st.lists(st.tuples(st.floats(-1e6, 1e6), st.floats(0, 20)), min_size=3, max_size=12))
def test_however_the_clock_jumps_cycles_neither_bunch_up_nor_stop(upsets):
    for before, tick in pairwise(ticks(60, 1.8e9 + 7, upsets)[1:]):
        assert 54 - 1e-3 <= tick.due - before.due <= 114 + 1e-3 and tick.time % 60 == 0
        assert not tick.regular or tick.time - before.time == 60 * (1 + tick.missed)


def test_a_stall_is_counted_and_not_made_up_for():
    *_, stalled, after = ticks(60, 1.8e9, [(0, 0)] * 3 + [(0, 200), (0, 0)])
    assert (stalled.missed, after.missed, after.due - stalled.due) == (2, 0, 60)


@pytest.mark.anyio
async def test_control_goes_on_through_a_jump_and_the_journal_is_cut_there(tmp_path, bundle):
    upsets = [(0, 0)] * 4 + [(-3_600, 0), (0, 0), (86_400, 0), (0, 0)]
    async with start_loop(tmp_path, bundle, loop={"clock": None, "period": None}) as loop:
        cycles = []
        for tick in ticks(60, 1.8e9, upsets):
            now = pace.Tick(pace.time.monotonic(), tick.time, tick.missed, tick.regular)
            reading = await loop.service.loop.read(now)
            cycles.append(await loop.service.loop.commit(await loop.service.loop.plan(reading)))
            await loop.send_command("arm")
    assert [cycle.mode for cycle in cycles] == ["advisory"] + ["control"] * 7
    assert [cycle.follows for cycle in cycles] == [0, 0, 1, 1, 0, 1, 0, 1]
    assert cycles[5].time - cycles[3].time == 120 - 3_600
