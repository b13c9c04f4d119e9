from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from iac_control.errors import InputError
from iac_control.logs.decimals import DecimalMark
from iac_control.logs.reading import read_logs, read_samples
from iac_control.logs.times import read_times
from iac_control.model.clock import local_clock
from iac_control.plant.log_format import LogFormat

SPELLINGS = [
    "%Y-%m-%d %H:%M",
    "%Y-%m-%dT%H:%M:%S.%f",
    "%Y/%m/%d %H:%M:%S",
    "%Y%m%dT%H:%M:%S",
    "%d.%m.%Y %H:%M",
    "%d/%m/%y %H:%M",
    "%m/%d/%Y %I:%M %p",
    "%d-%b-%y %I:%M:%S %p %Z",
    "%a, %d %B %Y %H:%M:%S %z",
    "%b %d, %Y %H:%M",
]


def rows(stamps):
    return "t;x;u\n" + "".join(f"{stamp};{k};0\n" for k, stamp in enumerate(stamps))


def series(start, count, step=timedelta(minutes=30), zone="America/Chicago"):
    return [(start.replace(tzinfo=UTC) + k * step).astimezone(ZoneInfo(zone)) for k in range(count)]


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 20 * 365 * 48), st.sampled_from(SPELLINGS))
def test_any_spelling_is_read_rightly_or_asked_about(read, half_hours, spelling):
    times = series(datetime(2010, 1, 1) + timedelta(minutes=30 * half_hours), 12)
    text = rows(time.strftime(spelling) for time in times)
    keys = {"sample_time": "30min", "timezone": "America/Chicago"}
    try:
        log = read(text, **keys)
    except InputError as error:
        assert "Set log.date_order" in str(error) and spelling[:4] in ("%d.%", "%d/%", "%m/%")
        log = read(text, **keys, date_order="mdy" if spelling.startswith("%m") else "dmy")
    assert log.time.tolist() == [time.timestamp() for time in times]


@pytest.mark.parametrize("start", [datetime(2024, 3, 10, 4), datetime(2024, 11, 3, 4)])
@pytest.mark.parametrize("spelling", ["%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M %Z", "%Y-%m-%d %H:%M%z"])
@pytest.mark.parametrize("minutes", [10, 60])
def test_both_changes_of_the_clock(read, start, spelling, minutes):
    times = series(start, 40, timedelta(minutes=minutes))
    text = rows(time.strftime(spelling) for time in times)
    log = read(text, sample_time=60 * minutes, timezone="America/Chicago")
    assert log.time.tolist() == [time.timestamp() for time in times]
    assert log.states[:, 0].tolist() == list(range(40)) and len(log.transitions) == 39


def test_a_repeated_hour_logged_only_once_is_dropped(read):
    stamps = [f"2024-11-03 {hour:02}:00" for hour in range(5)]
    log = read(rows(stamps), sample_time="1h", timezone="America/Chicago")
    assert log.states[:, 0].tolist() == [0, 2, 3, 4] and log.transitions.tolist() == [1, 2]
    assert log.notes["x: in the hour that repeats when summer time ends"] == 1


def test_days_stay_at_local_midnight(read):
    days = [datetime(2024, 3, 7 + k, tzinfo=ZoneInfo("America/Chicago")) for k in range(7)]
    log = read(rows(day.date() for day in days), sample_time="1d", timezone="America/Chicago")
    assert log.time.tolist() == [day.timestamp() for day in days]
    assert len(log.transitions) == 5


def test_utc_stamps_need_no_zone(read):
    log = read(rows(["2024-07-01 00:00 UTC", "2024-07-01 00:01Z"]), timezone="Asia/Tokyo")
    assert log.time[0] == datetime(2024, 7, 1, tzinfo=UTC).timestamp()


def test_the_log_may_keep_another_clock_than_the_plant(plant):
    source = pl.DataFrame({"t": ["2024-07-01 00:00", "2024-07-01 00:01"], "x": 1, "u": 1})
    tables = {"log": {"timezone": "Etc/GMT+6"}}
    log = read_logs(plant(timezone="America/Chicago", tables=tables), source)
    assert log.time[0] == datetime(2024, 7, 1, 6, tzinfo=UTC).timestamp()


def test_date_and_clock_in_two_columns(read):
    log = read("d,c,x,u\n13/1/2024,23:59,1,1\n14/1/2024,0:00,2,1\n", time=["d", "c"])
    assert log.time[1] == datetime(2024, 1, 14, tzinfo=UTC).timestamp()


def test_a_spreadsheets_days_are_local(read):
    keys = {"sample_time": "6h", "timezone": "Asia/Tokyo", "time_unit": "excel"}
    log = read(rows([45292.5, 45292.75]), **keys)
    assert log.time[0] == datetime(2024, 1, 1, 3, tzinfo=UTC).timestamp()


def test_a_pattern_and_a_unit(read):
    log = read(rows([202401020304, 202401020305]), time_format="%Y%m%d%H%M")
    assert log.time[0] == datetime(2024, 1, 2, 3, 4, tzinfo=UTC).timestamp()
    np.testing.assert_array_equal(read(rows(["0", "1,0"]), time_unit="min").time, [0, 60])


@pytest.mark.parametrize(
    ("stamps", "zone", "message"),
    [
        (["01/02/2024 10:00", "01/02/2024 10:01"], "UTC", "row 2.*2024-02-01 or 2024-01-02"),
        (["13/02/2024 10:00", "02/13/2024 10:01"], "UTC", "row 3.*date_order"),
        (["2024-02-28 10:00", "2024-02-30 10:00"], "UTC", "row 3.*cannot be read"),
        (["2024-02-28 10:00", "2024-02-28 25:00"], "UTC", "row 3.*cannot be read"),
        (["2024-02-28 10:00", "2024-02-28 10:0\u0663"], "UTC", "row 3.*cannot be read"),
        (["2024-01-01 10:00 CST"], "UTC", "row 2.*CST.*`timezone`"),
        (["2024-07-01 10:00 CST"], "America/Chicago", "row 2.*Etc/GMT"),
        (["2024-03-10 02:30"], "America/Chicago", "row 2.*not a time that clocks show"),
        ([45292.5, 45292.500694], "UTC", "row 2.*spreadsheet.*time_unit"),
        (["24.03.13 23:59", "24.03.14 00:00"], "UTC", "row 2.*2024-03-13 or 2013-03-24"),
        ([1704067200000, 1704067260000], "UTC", "row 2.*time_unit"),
        (["2024-11-03 01:00", "2024-11-03 01:00"], "UTC", "row 2 and.*row 3.*summer time"),
        ([*range(0, 1200, 60), *range(7, 1200, 60)], "UTC", "twice.*row 22.*log.episode"),
    ],
)
def test_doubtful_times_are_refused(read, stamps, zone, message):
    with pytest.raises(InputError, match=rf"log1\.csv: .*{message}"):
        read(rows(stamps), timezone=zone)


def test_a_unit_in_the_name_is_asked_about(read):
    with pytest.raises(InputError, match="time_unit"):
        read("Time (min),x,u\n0,1,1\n1,1,1\n")


@pytest.mark.parametrize("keys", [{}, {"time_format": "%m/%d  %H:%M:%S"}])
def test_dates_without_a_year_need_the_year_key(read, keys):
    text = rows([" 12/31  23:59:00", " 12/31  24:00:00", " 01/01  00:01:00"])
    with pytest.raises(InputError, match=r"row 2.*has no year.*log\.year"):
        read(text, **keys)
    new_year = datetime(2027, 1, 1, tzinfo=UTC).timestamp()
    assert (read(text, **keys, year=2026).time - new_year).tolist() == [-60, 0, 60]


@pytest.mark.parametrize(
    ("stamps", "time_format"),
    [
        (["1782907200", "1782907260"], "%s"),
        (["1 7 2026 07:00 CDT", "1 7 2026 12:01 UTC"], "%d %m %Y %H:%M %Z"),
    ],
)
def test_a_pattern_keeps_the_zone_of_its_timestamps(read, stamps, time_format):
    log = read(rows(stamps), time_format=time_format, timezone="America/Chicago")
    assert log.time.tolist() == [1782907200, 1782907260]


@pytest.mark.parametrize("zone", ["America/Edmonton", "Australia/Lord_Howe", "Africa/Casablanca"])
def test_logs_and_the_plant_clock_follow_zoneinfo(plant, zone):
    times = series(datetime(2026, 1, 1), 2 * 8760, timedelta(hours=1), zone)
    local_times = [time.replace(tzinfo=None) for time in times]
    hourly = plant(sample_time="1h", timezone=zone)
    source = pl.DataFrame({"t": local_times, "x": 1, "u": 1})
    trace = read_samples(hourly, source).episodes[0].traces["x"]
    known = ~np.isnan(trace.value)  # a repeated half hour that is logged once stays ambiguous
    assert known.sum() >= len(times) - 2
    expected = np.array([time.timestamp() for time in times])
    np.testing.assert_array_equal(trace.time[known], expected[known])
    clock_hours = local_clock(hourly, expected, np.zeros(1))[:, 0] // 3600 % 24
    assert clock_hours.tolist() == [time.hour for time in times]


TIME_FRAGMENTS = st.sampled_from(
    ["2024", "02", "29", "13", "24:00", "1e9", "nan", "Jan", "pm", "CST", "+01:00", *"-/.:, TZ9"]
)
TIME_KEYS = st.sampled_from(
    [{}, {"year": 2023}, {"date_order": "mdy"}, {"time_unit": "excel"}, {"time_unit": "d"}]
) | st.fixed_dictionaries({"time_format": st.text("%YmdHMzs3f. ", max_size=6)})


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(["", "45000", "2024-02-29 ", "02/29 "]),
    st.lists(TIME_FRAGMENTS, max_size=5).map("".join),
    TIME_KEYS,
)
def test_any_timestamp_gives_a_finite_time_or_an_input_error(prefix, suffix, keys):
    stamps, form = pl.Series("t", [prefix + suffix]), LogFormat.parse(keys)
    with suppress(InputError):
        times = read_times(stamps, pl.Series([2]), form, "America/Chicago", DecimalMark(None, ";"))
        assert np.isfinite(times.early).all() and np.all(times.early <= times.late)


@pytest.mark.parametrize("mark", ".,:")
def test_a_pattern_reads_a_fraction_of_a_second(read, mark):
    text = rows(f"1970-01-01 00:00:00{mark}{digits}" for digits in ("25", "500"))
    log = read(text, sample_time=0.25, time_format=f"%Y-%m-%d %H:%M:%S{mark}%f")
    assert log.time.tolist() == [0.25, 0.5]


def test_a_typed_date_out_of_range_is_refused(plant):
    source = pl.DataFrame({"t": pl.Series([0, 2**30], dtype=pl.Date), "x": 1, "u": 1})
    with pytest.raises(InputError, match="row 2: the time is more than 300 years"):
        read_logs(plant(), source)
