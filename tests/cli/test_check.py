import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from scipy.signal import lfilter

import iac_control
from iac_control import InputError
from iac_control.cli import main
from iac_control.cli.check import check
from iac_control.store.run import read_run
from support import EXAMPLES, shared_log

PLANT = """
format = 1
name = "loop"
sample_time = "{sample_time}"
timezone = "America/Chicago"
states.y = {{ tag = "{y}", max = 500 }}
actions.u = {{ tag = "{u}", min = -5, max = 100, rate = 100 }}
signals.w = {{ tag = "{w}" }}
dynamics.y = {dynamics}
mpc = {{ horizon = 12, stage = "square(y) + square(u)" }}
cost.formula = "square(y) + square(u)"
"""


@pytest.fixture
def plant_file(tmp_path):
    def write(**keys):
        usual = {"sample_time": "1s", "y": "y", "u": "u", "w": "w"}
        text = PLANT.format(**usual | {"dynamics": '{ identify = ["u", "w"] }'} | keys)
        (tmp_path / "plant.toml").write_text(text)
        return str(tmp_path / "plant.toml")

    return write


@pytest.fixture
def columns():
    """A healthy log of a noisy loop with setpoint changes."""
    rng = np.random.default_rng(3)
    setpoint, w = (
        np.repeat(rng.normal(size=40), 25),
        lfilter([0.3], [1, -0.9], rng.normal(size=1000)),
    )
    y, u, x = np.zeros(1000), np.zeros(1000), 0.0
    for k in range(1000):
        y[k] = x + 0.05 * rng.normal()
        u[k] = setpoint[k] - 0.5 * y[k]
        x = 0.8 * x + 0.4 * u[k - 1] + 0.1 * w[k]
    return {"t": np.arange(1000), "y": y, "u": u, "w": w}


@pytest.fixture
def log_file(tmp_path):
    def write(columns):
        pl.DataFrame(columns).write_csv(tmp_path / "log.csv")
        return str(tmp_path / "log.csv")

    return write


def run(*arguments):
    return CliRunner().invoke(check, [*map(str, arguments)])


def found(*arguments):
    findings = json.loads(run(*arguments, "--json").stdout)["findings"]
    return {(finding["kind"], finding["subject"]): finding["fault"] for finding in findings}


def test_a_healthy_loop_has_no_findings_and_shows_its_model(plant_file, log_file, columns):
    arguments = plant_file(), log_file(columns)
    assert "999 transitions" in (text := run(*arguments).stdout) and "No findings." in text
    heater, _ = json.loads(run(*arguments, "--json").stdout)["responses"]
    assert heater["gain"] == pytest.approx(2, rel=0.05) and heater["dead_time"] == 1


def test_gaps_frozen_tags_and_broken_limits_are_counted(plant_file, log_file, columns):
    columns["t"][500:] += 600
    columns["w"][100:180] = 0.123
    columns["u"][[10, 11]] = -6, 99
    findings = found(plant_file(), log_file(columns))
    assert "38% of its time; the longest is 10 min" in findings["gaps", "the log"]
    assert "0.123 for 80 samples, from its sample 101" in findings["frozen", "w"]
    text = " ".join(run(plant_file(), log_file(columns)).stdout.split())
    assert "`min` of -5 in 1 row(s), as far as -6" in text
    assert "`rate` of 100 in 1 row(s), as far as 105" in text


@pytest.mark.parametrize("law", [lambda y: -0.5 * y, lambda y: np.clip(-3 * y, -0.1, 0.1)])
def test_an_action_that_only_follows_the_state_is_named(plant_file, log_file, columns, law):
    y, u, w = (columns[name] for name in "yuw")
    for k in range(1, 1000):
        y[k] = 0.8 * y[k - 1] + 0.4 * u[k - 1] + 0.1 * w[k - 1] + 0.1 * y[k]
        u[k] = law(y[k])
    u[0] = law(y[0])
    assert ("follows-state", "u") in found(plant_file(), log_file(columns))


def test_a_saturation_that_the_model_lacks_shows_in_the_residuals(plant_file, log_file, columns):
    columns["y"] = lfilter([0, 1], [1, -0.5], np.clip(columns["u"], -0.3, 0.3))
    log = log_file(columns)
    assert ("residuals", "y") in found(plant_file(dynamics='"0.5 * y + u"'), log)
    mended = '{ next = "0.5 * y + u", replay = "0.5 * y + maximum(-0.3, minimum(u, 0.3))" }'
    assert found(plant_file(dynamics=mended), log) == {}


def test_a_model_worse_than_no_change_is_named(plant_file, log_file, columns):
    assert ("poor-fit", "y") in found(plant_file(dynamics='"0.8 * y - u"'), log_file(columns))


def test_tags_are_named_even_where_nothing_can_be_trained(plant_file, log_file, columns):
    log = log_file({"t": columns["t"], "y": np.full(1000, 4.0), "u": ["Bad"] * 1000})
    result = run(plant_file(), log)
    assert isinstance(result.exception, InputError) and "no column 'w'" in str(result.exception)
    for words in ("y: it is constant at 4", "u: it has no usable value", "w: no log has this tag"):
        assert words in result.stdout


def test_the_check_imports_no_torch(plant_file, log_file, columns):
    script = (
        "import sys; from iac_control.cli.check import check; "
        "check(sys.argv[1:], standalone_mode=False); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, plant_file(), log_file(columns)], check=True)


def test_the_sine_test_s_second_heater_never_moves(plant_file):
    findings = found(plant_file(y="T1", u="Q2", w="Q1"), shared_log("tclab_sine_1s.csv"))
    assert "never moves from 0" in findings["never-moves", "Q2"]


def test_the_boiler_s_constant_and_missing_tags_are_named(plant_file):
    tags = {"y": "Boiler_SysHWS_value_f", "u": "Boiler_SpeedAO_value", "w": "Boiler_OAT_value_f"}
    log = shared_log("boiler_plant_bas_15min.csv")
    findings = found(plant_file(sample_time="15min", **tags), log)
    assert "2,461 of 2,976" in findings["missing", "Boiler_OAT_value_f"]
    assert "2,461 of 2,976" in findings["unused", "Boiler_RtnTemp_value_f"]
    assert "from 100" in findings["never-moves", "Boiler_SpeedAO_value"]
    assert "constant at 0" in findings["unused", "Boiler_DP_value_psi"]
    assert "constant at 0" in findings["unused", "Boiler_P1B_Status_value"]


def test_the_two_heater_rig_trains_with_its_check_and_exports(tmp_path):
    log = shared_log("tclab_mimo_steps_1s.csv")
    iac_control.train(EXAMPLES / "two_heaters.toml", log, tmp_path / "run", iterations=0)
    iac_control.export(tmp_path / "run", tmp_path / "bundle")
    checkup = read_run(tmp_path / "run").record.checkup
    assert all(e.model[-1] < e.no_change[-1] / 2 for e in checkup.predictions.values())
    move = iac_control.Controller.load(tmp_path / "bundle", "piqp").step({"temperature": [21, 21]})
    assert move.status == "optimal" and move.actions["heater"].min() > 50


@pytest.mark.parametrize("tag", ["\x1b[2Jspare", "\x9b2J\x07spare", "\u202espare"])
def test_control_characters_in_a_tag_are_escaped(plant_file, log_file, tag):
    arguments = ["check", plant_file(), log_file({"t": [0, 1], "y": [1, 2], tag: [5, 5]})]
    text = CliRunner().invoke(main, arguments, color=True).output
    assert "spare: it is constant" in text and text.replace("\n", "").isprintable()
    document = CliRunner().invoke(main, [*arguments, "--json"], color=True).stdout
    assert document.replace("\n", "").isprintable()
    assert tag in [finding["subject"] for finding in json.loads(document)["findings"]]
