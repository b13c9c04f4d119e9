"""One log, written as each historian writes it, gives the same transitions."""

import re
import tomllib
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from iac_control.errors import InputError
from iac_control.logs.reading import read_logs
from iac_control.logs.starter import MARK, starter
from iac_control.logs.survey import survey
from iac_control.plant.spec import Plant

BERLIN = ZoneInfo("Europe/Berlin")
PLANT = {"sample_time": "15min", "timezone": "Europe/Berlin"}
ROWS, BAD = 120, 50
# Summer time ends at row 20. The state is bad in one row.
TIMES = [datetime(2024, 10, 26, 20, tzinfo=UTC) + timedelta(minutes=15 * k) for k in range(ROWS)]
X = np.random.default_rng(0).normal(20, 3, ROWS).round(2).tolist()
U = np.repeat(np.random.default_rng(1).uniform(0, 100, ROWS // 3).round(1), 3).tolist()


def local(k, pattern="%Y-%m-%d %H:%M:%S"):
    return TIMES[k].astimezone(BERLIN).strftime(pattern)


def x(k, bad):
    return bad if k == BAD else X[k]


def rated(k, good, bad):
    return bad if k == BAD else good


def changed(k):
    return k == 0 or U[k] != U[k - 1]


def comma(number):
    return str(number).replace(".", ",")


def pi():
    rows = [f"{local(k, '%m/%d/%Y %I:%M:%S %p')},{x(k, 'I/O Timeout')},{U[k]}" for k in range(ROWS)]
    return ["Timestamp,x,u", *rows], {}


def aspen():
    stamps = [local(k, "%d-%b-%y %H:%M:%S.0").upper() for k in range(ROWS)]
    rows = [f"X,{stamps[k]},{x(k, '1.#QNAN')},Good" for k in range(ROWS)]
    rows += [f"U,{stamps[k]},{U[k]},Good" for k in range(ROWS)]
    keys = {"time": "TS", "tag": "NAME", "value": "VALUE", "quality": "STATUS", "good": ["Good", 0]}
    return ["NAME,TS,VALUE,STATUS", *rows], keys


def ignition():
    rows = []
    for k, time in enumerate(TIMES):
        stamp = int(time.timestamp() * 1000)
        rows += [f"x,{x(k, 0)},{rated(k, 192, 0)},{stamp}"]
        rows += [f"u,{U[k]},192,{stamp + 40}"] * changed(k)
    keys = {"time": "t_stamp", "time_unit": "ms", "tag": "path", "value": "value"}
    keys |= {"quality": "quality", "good": 192, "on_change": True}
    return ["path,value,quality,t_stamp", *rows], keys


def wonderware():
    rows = []
    for k in range(ROWS):
        rows += [f"{local(k)}.000,x,{x(k, 'NULL')},{rated(k, 0, 1)},{rated(k, 192, 24)}"]
        rows += [f"{local(k)}.000,u,{U[k]},0,192"]
    keys = {"tag": "TagName", "value": "Value", "quality": "OPCQuality", "good": 192}
    return ["DateTime,TagName,Value,Quality,OPCQuality", *rows], keys


def wincc():
    rows = []
    for k in range(ROWS):
        stamp = local(k, "%d.%m.%y %H:%M:%S")
        rows += [f'"x";"{stamp}";{comma(x(k, 0))};{rated(k, 1, 0)}']
        rows += [f'"u";"{stamp}";{comma(U[k])};1']
    marker = f'"$RT_OFF$";"{stamp}";0;2'
    keys = {"time": "TimeString", "tag": "VarName", "value": "VarValue"}
    keys |= {"quality": "Validity", "good": 1}
    return [
        '"VarName";"TimeString";"VarValue";"Validity"',
        *rows,
        marker,
        '"$RT_COUNT$";241;;',
    ], keys


def home_assistant():
    stamps = [time.strftime("%Y-%m-%dT%H:%M:%S.000Z") for time in TIMES]
    rows = [f"x,{x(k, 'unavailable')},{stamps[k]}" for k in range(ROWS)]
    rows += [f"u,{U[k]},{stamps[k]}" for k in range(ROWS) if changed(k)]
    keys = {"time": "last_changed", "tag": "entity_id", "value": "state", "on_change": True}
    return ["entity_id,state,last_changed", *rows], keys


def apc():
    header = ["Time,x,x,u,u", ",TI1.PV,,FC2.OP,", ",Top temperature,,Reflux 2,", ",degC,,1/h,"]
    rows = [
        f"{local(k, '%m-%d-%Y %H:%M')},{x(k, -9999)},{rated(k, 'G', 'B')},{U[k]},G"
        for k in range(ROWS)
    ]
    return [*header, *rows], {"quality": "next", "good": "G", "missing": -9999}


def european_excel():
    rows = [f"{local(k, '%d.%m.%Y %H:%M')};{comma(x(k, ''))};{comma(U[k])}" for k in range(ROWS)]
    return ["\ufeffKessel 2, Oktober;;", ";;", "Zeit;x;u", *rows], {}


SHAPES = [pi, aspen, ignition, wonderware, wincc, home_assistant, apc, european_excel]


def assert_is_the_log(log):
    kept = [k for k in range(ROWS) if k != BAD]
    assert log.time.tolist() == [TIMES[k].timestamp() for k in kept]
    assert log.states[:, 0].tolist() == [X[k] for k in kept]
    assert log.actions[:, 0].tolist() == [U[k] for k in kept]
    assert log.linked.tolist() == [k not in (BAD - 1, ROWS - 1) for k in kept]
    assert [n for cause, n in log.notes.items() if re.match("(?i)x: (?!held|repeated)", cause)] == [
        1
    ]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\n\n"])
def test_each_shape_with_each_line_end(read, shape, end):
    lines, keys = shape()
    assert_is_the_log(read(end.join(lines), **PLANT, **keys))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("case", [str.upper, str.lower])
def test_each_shape_in_another_case_below_a_title(read, shape, case):
    lines, keys = shape()
    text = "Export of unit 4\nInterval,15\n\n" + "\n".join(lines).removeprefix("\ufeff")
    assert_is_the_log(read(case(text), **PLANT, **keys))


@pytest.mark.parametrize("separator", ";\t|")
def test_other_separators(read, separator):
    assert_is_the_log(read("\n".join(pi()[0]).replace(",", separator), **PLANT))


@pytest.mark.parametrize("shape", [pi, aspen, wonderware, home_assistant])
def test_newest_row_first(read, shape):
    (header, *rows), keys = shape()
    assert_is_the_log(read("\n".join([header, *reversed(rows)]), **PLANT, **keys))


@pytest.mark.parametrize("shape", [aspen, ignition, wonderware, wincc, apc])
def test_a_quality_coding_is_asked_for(read, shape):
    lines, keys = shape()
    del keys["quality"], keys["good"]
    with pytest.raises(InputError, match=r"log1\.csv: .*log\.quality"):
        read("\n".join(lines), **PLANT, **keys)


@pytest.mark.parametrize("shape", SHAPES)
def test_batches_do_not_show(read, shape, monkeypatch):
    monkeypatch.setattr("iac_control.logs.tables._BATCH_CELLS", 70)
    lines, keys = shape()
    assert_is_the_log(read("\n".join(lines), **PLANT, **keys))


@pytest.mark.parametrize("shape", SHAPES)
def test_the_keys_survive_json(plant, shape):
    keep = {"mode": ["Auto", 2], "flow": {"min": 1}}
    original = plant(**shape()[1] | {"keep": keep, "time": ["date", 1]})
    assert Plant.model_validate_json(original.model_dump_json()) == original


@pytest.mark.parametrize("shape", SHAPES)
def test_a_starting_file_reads_each_shape(shape, tmp_path):
    (path := tmp_path / "log.csv").write_text("\n".join(shape()[0]), encoding="utf-8")
    text = starter(survey(path, {"timezone": "Europe/Berlin"}), "plant")
    assert_is_the_log(read_logs(Plant.parse(tomllib.loads(text.replace(f"\n{MARK}", "\n"))), path))


def test_frames_and_parquet(plant, tmp_path):
    columns = {"x": [x(k, None) for k in range(ROWS)], "u": U}
    frame = pl.DataFrame({"time": TIMES, **columns})
    frame.write_parquet(tmp_path / "log[1].parquet")
    indexed = pd.DataFrame(columns, index=pd.DatetimeIndex(TIMES).tz_convert(BERLIN))
    naive = indexed.tz_localize(None).reset_index()
    texts = naive.astype({"index": str, "x": "Float64"}).set_axis(np.arange(ROWS) * 2)
    for source in (frame, frame.lazy(), tmp_path / "log[1].parquet", indexed, naive, texts):
        assert_is_the_log(read_logs(plant(**PLANT), source))


def test_a_workbook(plant, tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "log.xlsx") as book:
        book.add_worksheet("Notes").write(0, 0, "Boiler house")
        sheet, dated = book.add_worksheet("Data"), book.add_format({"num_format": "d.m.yy h:mm"})
        sheet.write(0, 0, "October")
        sheet.write_row(2, 0, ["Time", "x", "u", "tiny"])
        for k in range(ROWS):
            sheet.write(3 + k, 0, datetime.fromisoformat(local(k)), dated)
            sheet.write_row(3 + k, 1, [x(k, "Bad Input"), U[k], 1.25e-11])
        book.add_worksheet("November").write_row(0, 0, ["Time", "x", "u"])
    with pytest.raises(InputError, match=r"log\.sheet to one of \['Data', 'November'\]"):
        read_logs(plant(**PLANT), path)
    log = read_logs(plant(**PLANT, sheet="Data", tables={"signals": {"tiny": {}}}), path)
    assert_is_the_log(log)
    assert set(log.signals[:, 0]) == {1.25e-11}


def test_typed_numbers_among_text_ignore_the_decimal_key(plant, tmp_path):
    rows = [["t", "x", "u"], [0, 1.234, 0], [60, "2,5", 0], [120, "Shutdown", 0]]
    with xlsxwriter.Workbook(path := tmp_path / "log.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
    for source in (path, pd.DataFrame(rows[1:], columns=rows[0])):
        assert read_logs(plant(decimal=","), source).states[:, 0].tolist() == [1.234, 2.5]


def test_files_that_follow_overlap_or_hold_different_tags(read):
    header, *rows = pi()[0]
    parts = ["\n".join([header, *rows[a:b]]) for a, b in ((80, ROWS), (0, 40), (30, 80))]
    log = read(*parts, **PLANT)
    assert_is_the_log(log)
    assert log.notes["x: repeated time"] == 10
    states = "t,x\n" + "\n".join(f"{local(k)},{x(k, '')}" for k in range(ROWS))
    actions = "t;u\n" + "\n".join(f"{TIMES[k].isoformat()};{comma(U[k])}" for k in range(ROWS))
    assert_is_the_log(read(states, actions, **PLANT))
