import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from iac_control.errors import InputError
from iac_control.logs.reading import read_logs, read_samples


def rows(*cells):
    return "t;x;u\n" + "".join(f"{60 * k};{cell};0\n" for k, cell in enumerate(cells))


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.integers(-(10**7), 10**7), min_size=2, max_size=5),
    st.integers(0, 4),
    st.sampled_from([("", "."), ("", ","), (",", "."), (".", ","), (" ", ","), ("'", ".")]),
)
def test_any_number_is_read_rightly_or_asked_about(read, digits, decimals, marks):
    numbers = [number / 10**decimals for number in digits]
    spelling = str.maketrans({",": marks[0], ".": marks[1]})
    text = rows(*(f"{number:,.{decimals}f}".translate(spelling) for number in numbers))
    try:
        log = read(text, missing=[])
    except InputError as error:
        assert "Set log.decimal" in str(error)
        log = read(text, missing=[], decimal=marks[1])
    assert log.states[:, 0].tolist() == numbers


@pytest.mark.parametrize(
    ("cells", "keys", "values", "notes"),
    [
        (["ON", "off", "True", 0], {}, [1, 0, 1, 0], {}),
        (["Open", "shut"], {"words": {"open": 100, "Shut": 0}}, [100, 0], {}),
        ([" 1.5 ", "\u22122", "+3E2"], {}, [1.5, -2, 300], {}),
        ([1, 2, "Shutdown"], {}, [1, 2], {"x: reads 'shutdown'": 1}),
        ([1, 2, "inf", "nan", 3.4e38], {}, [1, 2], {"x: not a number": 3}),
        ([1, 2, "-9999,0"], {"missing": -9999}, [1, 2], {"x: marked as missing": 1}),
        ([1, -9999], {"missing": []}, [1, -9999], {}),
        ([5, 6, "Off"], {}, [5, 6], {"x: on or off among other numbers (see log.words)": 1}),
    ],
)
def test_cells(read, cells, keys, values, notes):
    log = read(rows(*cells), **keys)
    assert log.states[:, 0].tolist() == values
    assert {cause: n for cause, n in log.notes.items() if cause.startswith("x:")} == notes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (rows("1,234", 900), "'x', row 2: '1,234'.*log.decimal"),
        (rows("1.234", 900), "'x', row 2: '1.234'.*log.decimal"),
        (rows("1.5", "1,5"), "row 2.*row 3.*log.decimal"),
        (rows(1, "45%"), "'x': row 3: '45%'"),
        (rows(1, -9999), "-9999.*log.missing"),
        (rows("Open", "Closed"), "'x' has no usable value.*'open'.*log.words"),
        ("t,x,u\n0,1,1\n60,1,5,2\n", "row 3.*beyond the header"),
        ("t,x,u\n0,1,2\nt,u,x\n60,2,1\n", "row 3.*another order"),
        ("t,x,x,u\n0,1,2,3\n", "columns 2 and 3"),
        ("t,x,Q,u\n0,1,G,3\n", "column 3.*log.quality"),
        ("t,x,u1\n0,1,2\n", "no column 'u'.*Did you mean 'u1'"),
        ("x,u\nOn,Off\n", "holds no times.*log.time"),
        ("t,x,u\n0,,1\n60,,1\n", r"'x' has no usable value: empty \(2\)"),
        ("", "empty"),
        ("t,x,u\n", "no rows"),
        ("t,x,u\n0,1,2\n", "no transition"),
        ("t,x,u\n0,1,2\n600,1,2\n", "every 600 s.*`sample_time` is 60 s"),
        ('t,x,u\n0,"1,2\n60,1,2\n', "stray quote"),
        ("t,x,u,\xb0C\n0,1,2,3\n".encode("cp1252"), "log.encoding"),
    ],
)
def test_refusals_name_file_place_cause_and_remedy(read, text, message):
    with pytest.raises(InputError, match=rf"log1\.csv: .*{message}"):
        read(text)


def test_another_encoding(read):
    assert read(rows(1, 2).encode("utf-16"), encoding="utf-16").states.tolist() == [[1], [2]]


def test_a_row_that_lacks_cells_is_not_trusted(read):
    log = read("t,x,u\n0,1,1\n60,2,1\n120,3,1\n180,4")
    assert log.states[:, 0].tolist() == [1, 2, 3]
    assert log.notes["x: in a row that lacks cells"] == 1


def test_quality_by_pattern(read):
    text = "t,u.Q,x,u,x.Q\n0,192,1,1,192\n60,0,2,1,192\n120,192,3,1,192\n180,192,4,1,0\n"
    log = read(text, quality="{tag}.Q", good=192)
    assert log.states[:, 0].tolist() == [1, 2, 3] and log.transitions.tolist() == [0]


def test_samples_show_a_log_too_broken_to_train_on(plant, tmp_path):
    (path := tmp_path / "log.csv").write_text(rows("No Data", 7))
    samples = read_samples(plant(tables={"signals": {"w": {}}}), path)
    assert samples.absent == ["w"] and samples.faults["x"] == {"reads 'no data'": 1}
    np.testing.assert_array_equal(samples.values("x"), [np.nan, 7])


def test_limits_and_absent_files(plant, read, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"none\.csv: cannot be read"):
        read_logs(plant(), tmp_path / "none.csv")
    with pytest.raises(InputError, match="more than the limit"):
        read("t,x,u\n0,1,1\n1,1,1\n9000000000,1,1\n", on_change=True)
    monkeypatch.setattr("iac_control.logs.tables.MAX_BYTES", 10)
    with pytest.raises(InputError, match="larger than the limit"):
        read(rows(1, 2))
