"""The public logs, read as they are and compared with the standard library's reading."""

import csv
from datetime import UTC, datetime

import pytest

from iac_control.logs.reading import read_logs, read_samples
from support import shared_log

BOILER = "boiler_plant_bas_15min.csv"


@pytest.mark.parametrize(
    ("name", "sample_time", "state", "action"),
    [
        ("building_heating_1h.csv", "1h", "Ti", "Ph"),
        ("tclab_mimo_steps_1s.csv", "1s", "Temperature 1 (degC)", "Heater 2 (%)"),
        ("tclab_sine_1s.csv", "1s", "T1", "Q1"),
        (BOILER, "15min", "Boiler_SysHWS_value_f", "Boiler1_FireRate_value"),
    ],
)
def test_every_row_is_read(plant, name, sample_time, state, action):
    tables = {"states": {"x": {"tag": state}}, "actions": {"u": {"tag": action}}}
    log = read_logs(plant(sample_time, "America/Chicago", tables), shared_log(name))
    with shared_log(name).open() as file:
        rows = list(csv.DictReader(file, skipinitialspace=True))
    assert log.states[:, 0].tolist() == [float(row[state]) for row in rows]
    assert log.actions[:, 0].tolist() == [float(row[action]) for row in rows]
    assert len(log.transitions) == len(rows) - 1 and not log.notes


def test_the_boilers_text_and_missing_tags(plant):
    tables = {
        "states": {"x": {"tag": "Boiler_OAT_value_f"}},
        "actions": {"u": {"tag": "Boiler_P1A_Status_value"}},
    }
    samples = read_samples(plant("15min", "America/Chicago", tables), shared_log(BOILER))
    assert samples.faults["Boiler_OAT_value_f"] == {"not a number": 2461}
    assert set(samples.values("Boiler_P1A_Status_value")) == {0, 1}
    start = samples.episodes[0].traces["Boiler_OAT_value_f"].time[0]
    assert start == datetime(2023, 1, 1, 6, tzinfo=UTC).timestamp()
