import tomllib

import polars as pl
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from iac_control.cli.init import init
from iac_control.errors import InputError
from iac_control.logs.reading import read_logs
from iac_control.logs.starter import MARK, starter
from iac_control.logs.survey import survey
from iac_control.plant.file import check_plant
from support import shared_log


def chosen(text):
    """The plant that results from accepting each marked line."""
    return check_plant(tomllib.loads(text.replace(f"\n{MARK}", "\n")))


@pytest.mark.parametrize(
    ("name", "sample_time", "remark"),
    [
        ("building_heating_1h.csv", 3600, '{ tag = "Ta" }'),
        ("tclab_mimo_steps_1s.csv", 1, 'unit = "degC"'),
        ("tclab_sine_1s.csv", 1, '{ tag = "Q2" }  # always 0'),
        ("boiler_plant_bas_15min.csv", 900, "2,461 bad"),
    ],
)
def test_a_real_log_gives_a_plant_that_reads_it(name, sample_time, remark):
    text = starter(survey(shared_log(name), {}), "plant")
    assert chosen(text).sample_time == sample_time and remark in text
    assert len(read_logs(chosen(text), shared_log(name)).transitions) > 500


def test_what_the_file_leaves_open_stays_a_choice(tmp_path):
    rows = [
        f"{tag};01.02.2024 10:0{k};{-9999 if k == 4 else f'1,{k}25'};192"
        for k in range(6)
        for tag in "ab"
    ]
    (path := tmp_path / "log.csv").write_text("\n".join(["Name;Time;Value;Quality", *rows]))
    text = starter(survey(path, {}), "plant")
    assert tomllib.loads(text)["log"] == {"time": "Time", "tag": "Name", "value": "Value"}
    for key in ("quality", "date_order", "decimal", "missing"):
        assert f"\n{MARK}{key} = " in text
    assert read_logs(chosen(text), path).states[:2, 0].tolist() == [1.025, 1.125]


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    st.text("aé温1 \"'\\\n\x7f#{}().", min_size=1).map(str.strip).filter(bool) | st.just("class")
)
def test_any_tag_is_quoted_safely(tag):
    source = pl.DataFrame({"time": [0, 5, 10], tag: [1, 2, 3], "hour": [0, 1, 1]})
    plant = chosen(starter(survey(source, {}), tag))
    assert read_logs(plant, source).states[:, 0].tolist() == [1, 2, 3]


def test_the_command_takes_keys_and_never_overwrites(tmp_path):
    (log := tmp_path / "log.csv").write_bytes("t,T (°C),u\n0,1,2\n5,2,3\n".encode("cp1252"))
    arguments = [str(log), "--out", str(out := tmp_path / "p.toml"), "--set", "encoding=cp1252"]
    assert CliRunner().invoke(init, arguments).exit_code == 0
    assert chosen(out.read_text(encoding="utf-8")).log.encoding == "cp1252"
    out.write_text("mine")
    assert isinstance(CliRunner().invoke(init, arguments).exception, InputError)
    assert out.read_text() == "mine"
