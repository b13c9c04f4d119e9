"""The journal: its rotation, its damage, and what training reads from it."""

from collections import Counter

import numpy as np
import pytest
from loop_fixture import start_loop
from loop_plants import TANK, Tank

from iac_control import InputError
from iac_control.logs.journal_format import Cycle, Mode
from iac_control.logs.journals import read_cycles, read_journal
from iac_control.logs.reading import read_logs
from iac_control.plant.file import check_plant
from iac_control.runtime.loop import journal
from support import tank_log

pytestmark = pytest.mark.anyio

FORMAT_1 = """\
{"journal":"iac-control","format":1,"plant":"tank","sample_time":60.0,"start":"a"}
{"cycle":1,"time":60.0,"mode":"advisory","status":"optimal","bundle":"b","seconds":0.01,\
"measured":{"level":7.0,"draw":0.5},"read_back":{"inflow":0.1},"advice":{"inflow":0.0}}
{"cycle":2,"time":120.0,"follows":true,"mode":"control","status":"optimal","bundle":"b",\
"seconds":0.01,"measured":{"level":6.9,"draw":0.4},"read_back":{"inflow":0.8},"cost":9.0,\
"written":{"inflow":0.6},"a later key":1}
{"cycle":3,"time":180.0,"follows":true,"mode":"control","status":"optimal","bundle":"b",\
"seconds":0.01,"measured":{"level":6.7,"draw":0.6},"read_back":{"inflow":0.6},"cost":8.0}
"""


def write(folder, cycles, most=None):
    book = journal.Journal(folder, Tank.plant, most)
    for number in range(1, cycles + 1):
        book.append(Cycle(cycle=number, time=0, mode=Mode.HOLD, status="", bundle="", seconds=0))
    book.close()


def test_format_1_stays_readable_whatever_the_plant_says_of_its_other_logs(tmp_path):
    (path := tmp_path / "one.jsonl").write_text(FORMAT_1)
    historian = {"tag": "Tag", "value": "Value", "on_change": True, "keep": {"Mode": "Auto"}}
    states = {"level": {"tag": "LI-101"}}
    plant = check_plant(TANK | {"log": historian, "states": states, "cost": {"column": "paid"}})
    log = read_logs(plant, [path, path])
    assert (log.states[:, 0].tolist(), log.linked.tolist()) == ([7, 6.9, 6.7], [1, 1, 0])
    assert (log.actions[:2, 0].tolist(), log.cost[:2].tolist()) == ([0.8, 0.6], [9, 8])
    assert read_journal(path)["applied.inflow"].to_list() == [0.8, 0.6, None]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format":1', '"format":2', "later release"),
        ('"sample_time":60.0', '"sample_time":30.0', "sample time is 30"),
        ('"level"', '"levels"', "does not hold 'level'"),
        ('"plant":"tank",', "", "header"),
    ],
)
def test_a_journal_that_does_not_fit_is_refused(tmp_path, old, new, message):
    (path := tmp_path / "one.jsonl").write_text(FORMAT_1.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_logs(Tank.plant, path)


def test_a_file_cut_off_anywhere_loses_only_its_last_line(tmp_path):
    whole, path = FORMAT_1.encode(), tmp_path / "one.jsonl"
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        complete = max(whole[: length + 1].count(b"\n") - 1, 0)
        assert len(list(read_cycles(path, Counter()))) == complete


def test_files_rotate_and_are_deleted_only_on_request(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "FILE_BYTES", 1_000)
    write(tmp_path, 100)
    assert len(list(tmp_path.iterdir())) > 5
    assert [cycle.cycle for _, cycle in read_cycles(tmp_path)] == list(range(1, 101))
    (tmp_path / "notes.txt").write_text("mine")
    write(tmp_path, 100, most=4_000)
    assert 2_000 < sum(path.stat().st_size for path in tmp_path.iterdir()) < 4_200
    assert list(read_cycles(tmp_path))[-1][1].cycle == 100 and (tmp_path / "notes.txt").exists()


async def test_training_reads_what_the_plant_did_and_no_prediction(tmp_path, bundle):
    async with start_loop(tmp_path, bundle) as loop:
        await loop.run_cycles(10)
        await loop.take_control(10)
        loop.dcs.tags["level"] = 1e4
        await loop.run_cycles(10)
    log = read_logs(Tank.plant, tmp_path / "state")
    rows = log.transitions
    assert (len(log), len(rows)) == (29, 27)
    modelled = 0.95 * log.states[rows] + log.actions[rows] - log.signals[rows]
    assert np.abs(log.states[rows + 1] - modelled).max() < 0.08  # the plant's own noise

    both = read_logs(Tank.plant, [tmp_path / "state", tank_log(tmp_path / "before.csv")])
    assert len(both.transitions) == 299 + 27 and np.all(np.diff(both.time) > 0)
    with pytest.raises(InputError, match="both cover"):
        read_logs(Tank.plant, [tmp_path / "state", tank_log(tmp_path / "over.csv", rows=320)])
