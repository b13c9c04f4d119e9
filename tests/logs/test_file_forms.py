import importlib
import tomllib
from datetime import UTC, datetime

import pytest
import xlsxwriter

from iac_control.errors import InputError
from iac_control.logs.health import unused_findings
from iac_control.logs.reading import read_logs, read_samples
from iac_control.logs.starter import MARK, starter
from iac_control.logs.survey import survey
from iac_control.plant.spec import Plant

STATES, ACTIONS = [4.5, 5.5, 7.5, 6.5], [1, 1, 2, 2]
ROWS = [(f"2026-05-04T08:0{k}:00Z", STATES[k], ACTIONS[k]) for k in range(4)]
WIDE = "t,x,u\n" + "".join(f"{t},{x},{u}\n" for t, x, u in ROWS)


@pytest.fixture
def write_log(tmp_path):
    def write(lines):
        (tmp_path / "log.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
        return tmp_path / "log.csv"

    return write


def accept_proposals(path):
    text = starter(survey(path, {}), "plant")
    return Plant.parse(tomllib.loads(text.replace(f"\n{MARK}", "\n")))


def assert_values(log):
    assert log.states[:, 0].tolist() == STATES and log.actions[:, 0].tolist() == ACTIONS


FORMS = {
    "extra-cells-for-one-tag": [
        "entity_id,state,last_changed,mode,fan",
        *(f"climate.a,cool,{t},auto,low" for t, _, _ in ROWS * 3),
        *(f"u,{u},{t}" for t, _, u in ROWS),
        *(f"x,{x},{t}" for t, x, _ in ROWS),
    ],
    "annotations": [
        "#datatype,long,dateTime:RFC3339,dateTime:RFC3339,double,string",
        ",table,_start,_time,_value,_field",
        *(f",0,{ROWS[0][0]},{t},{x},x" for t, x, _ in ROWS),
        "#datatype,long,dateTime:RFC3339,dateTime:RFC3339,long,string",
        ",table,_start,_time,_value,_field",
        *(f",1,{ROWS[0][0]},{t},{u},u" for t, _, u in ROWS),
    ],
    "device-row": [",Pump A,Pump A", ",x,u", *WIDE.split()[1:]],
    "aligned": ["#  time   x   u", *(f"  {t}   {x}  {u} " for t, x, u in ROWS)],
    "numeric-names": ["t,101,u", *WIDE.split()[1:]],
    "coarse-timestamps": [
        "t,x,u",
        *(f"{t},{x + offset},{u}" for t, x, u in ROWS for offset in (-2, -1, 0)),
    ],
}


@pytest.mark.parametrize("form", FORMS)
def test_the_starting_file_reads_each_form(write_log, form):
    path = write_log(FORMS[form])
    assert_values(read_logs(accept_proposals(path), path))


def test_a_cut_off_row_of_a_long_log_is_still_bad(read):
    text = "t,tag,value,unit\n0,x,11,K\n0,u,1,K\n60,x,12,K\n60,u,1,K\n120,u,1,K\n120,x,1"
    assert read(text, tag="tag", value="value").states[:, 0].tolist() == [11, 12]


def test_a_blank_in_aligned_columns_does_not_shift_values(read):
    text = "t x u z\n0 1 5 9\n60\t2 \t6 9\n120   7 9\n180   8 9\n240   8 9\n"
    assert read(text, separator=" ").states[:, 0].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (WIDE.split()[1:], "header is missing"),
        (["0;1.5;On", "1;Bad;Off", "2;1.7;On"], "header is missing"),
        (["t,x,u", "0,3 bar,5%", "1,4 bar,6%"], "'3 bar' is not a plain number. Remove its unit"),
    ],
)
def test_the_survey_names_the_cause(write_log, lines, message):
    with pytest.raises(InputError, match=message):
        survey(write_log(lines), {})


def test_the_date_order_without_gaps_is_proposed(write_log):
    path = write_log(["t,x,u", *(f"03/0{k + 1}/2026,{STATES[k]},{ACTIONS[k]}" for k in range(4))])
    assert read_logs(accept_proposals(path), path).time[1] == (
        datetime(2026, 3, 2, tzinfo=UTC).timestamp()
    )


@pytest.mark.parametrize(
    ("suffix", "module"), [("gz", "gzip"), ("bz2", "bz2"), ("xz", "lzma"), ("zst", "zstd")]
)
def test_compressed_text(plant, tmp_path, monkeypatch, suffix, module):
    content = importlib.import_module(f"compression.{module}").compress(WIDE.encode())
    (path := tmp_path / f"log.csv.{suffix}").write_bytes(content)
    assert_values(read_logs(plant(), path))
    (truncated := tmp_path / f"part.csv.{suffix}").write_bytes(content[:-9])
    with pytest.raises(InputError, match="cannot be decompressed"):
        read_logs(plant(), truncated)
    monkeypatch.setattr("iac_control.logs.tables.MAX_BYTES", 50)
    with pytest.raises(InputError, match="decompresses to more than the limit of 50 bytes"):
        read_logs(plant(), path)


@pytest.mark.parametrize(
    ("header", "quality"),
    [("t,x,Q,u,Q,spare,Q,", "next"), ("t,x,x.Q,u,u.Q,spare,spare.Q,", "{tag}.Q")],
)
def test_quality_and_unnamed_columns_are_not_unused_tags(plant, write_log, header, quality):
    path = write_log([header, *(f"{t},{x},ok,{u},ok,3,ok," for t, x, u in ROWS)])
    rated = plant(quality=quality, good="ok")
    findings = unused_findings(rated, read_samples(rated, path).offered, path)
    assert [(f.subject, f.fault) for f in findings] == [("spare", "it is constant at 3.")]


def test_quality_words_match_in_any_unicode_form(read):
    text = "t,x,u,Status\n0,1,1,Valid\u00e9\n60,2,1,Valide\u0301\n"
    assert len(read(text, quality="Status", good="valid\u00e9")) == 2


def write_workbook(path, stray_cell):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for index, row in enumerate([("t", "x", "u"), *ROWS]):
            sheet.write_row(index, 0, row)
        sheet.write(stray_cell, "note")
        sheet.write_row("A6", ["2026-05-04T08:04:00Z", None, 3])
        sheet.write_formula("B6", "=1/0", value="#DIV/0!")
    return path


def test_a_workbook_with_an_error_cell_and_a_stray_cell(plant, tmp_path):
    log = read_logs(plant(on_change=True), write_workbook(tmp_path / "near.xlsx", "Z9000"))
    assert_values(log)
    assert log.notes["x: reads '#div/0!'"] == 1
    with pytest.raises(InputError, match=r"limit of .* bytes of memory .*stray cell"):
        read_logs(plant(), write_workbook(tmp_path / "far.xlsx", "XFD1048576"))
