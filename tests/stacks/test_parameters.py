import json
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from iac_control import Controller, InputError, load_parameters
from support import MARKUP


def test_a_file_a_run_and_a_bundle_give_the_same_arrays(waterworks):
    file = waterworks.bundle / "parameters.json"
    written = json.loads(file.read_text())["parameters"]
    loaded = [load_parameters(path) for path in (file, waterworks.run, waterworks.bundle)]
    for parameters in loaded:
        assert list(parameters) == [
            *written,
            "flow_ridge",
            "flow_ridge_centre",
            "level_limit_price",
        ]
        assert all(parameters[name].tolist() == entry["value"] for name, entry in written.items())
        assert parameters.units["price"] == "EUR per L/s"
        assert parameters.units["level_limit_price"] == "cost per m"
    assert loaded[0].verdict is None
    assert loaded[1].verdict == loaded[2].verdict is not None
    with pytest.raises(ValueError, match="read-only"):
        loaded[0]["target"][0] = 0


def test_loading_imports_no_solver_and_no_torch(waterworks):
    code = (
        "import sys, iac_control; iac_control.load_parameters(sys.argv[1]).at(0); "
        "print({'torch', 'cvxpy', 'pyomo', 'piqp', 'cyipopt', 'onnxruntime'} & set(sys.modules))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", code, waterworks.bundle]).strip() == b"set()"
    )


@pytest.fixture(scope="module")
def hourly(waterworks, tmp_path_factory):
    """The waterworks' parameters, with each hour's price a hundredth of that hour."""
    content = json.loads((waterworks.bundle / "parameters.json").read_text())
    content["parameters"]["price"]["value"] = [hour / 100 for hour in range(24)]
    (path := tmp_path_factory.mktemp("hourly") / "parameters.json").write_text(json.dumps(content))
    return load_parameters(path)


@given(
    st.sampled_from([datetime(2025, 3, 29, tzinfo=UTC), datetime(2025, 10, 25, tzinfo=UTC)]),
    st.integers(0, 48),
    st.integers(0, 8),
)
def test_a_clock_value_follows_local_time_across_daylight_saving(hourly, day, hours, step):
    now = day + timedelta(hours=hours)
    local = (now + timedelta(hours=step)).astimezone(ZoneInfo("Europe/Berlin"))
    assert hourly.at(now, step)["price"] == local.hour / 100


def test_a_time_without_an_offset_is_the_plants_own(hourly):
    assert (100 * hourly.along("price", "2025-03-30T00:00")).round().tolist() == [
        0,
        1,
        3,
        4,
        5,
        6,
        7,
        8,
    ]


def test_a_stage_value_follows_the_step(awkward):
    parameters = load_parameters(awkward.bundle)
    assert [parameters.at(0, k)["file"] for k in range(6)] == [
        *parameters["file"],
        parameters["file"][-1],
    ]
    assert parameters.units["größe"] == MARKUP


def test_the_identified_model_predicts_what_the_controller_plans(awkward):
    parameters, controller = load_parameters(awkward.bundle), Controller.load(awkward.bundle)
    for step, level in enumerate([5.0, 5.3, 5.2]):
        move = controller.step({"höhe": level, "draw": 0.4 + step / 10}, time=60 * step)
    present = move.inputs | {"inflow": [move.actions["inflow"]]}
    predicted = parameters["höhe_offset"] + move.inputs.get("höhe_bias", 0)
    for name in ("höhe", "inflow", "draw"):
        newest_first = np.r_[np.ravel(move.inputs.get(f"{name}_past", [])), present[name]][::-1]
        weights = parameters[f"höhe_from_{name}"]
        predicted = predicted + weights @ newest_first[: len(weights)]
    assert predicted == pytest.approx(move.plan["höhe"][0], abs=1e-7)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda p: p["prize"], "no parameter 'prize'. Did you mean 'price'"),
        (lambda p: p.at(), "price follows the clock"),
        (lambda p: p.at("noon"), "is not a time"),
        (lambda p: p.at(0, 9), "steps 0 to 8"),
        (lambda p: p.at(0, -1), "steps 0 to 8"),
        (lambda p: p.at(0, 0.5), "whole numbers"),
    ],
)
def test_a_wrong_question_is_explained(hourly, ask, message):
    with pytest.raises(InputError, match=message):
        ask(hourly)
    assert "prize" not in hourly


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda c: c["parameters"]["target"].update(value=[2, 99]), "outside its bounds"),
        (lambda c: c["parameters"]["target"].update(value=[2]), "shape"),
        (lambda c: c["parameters"]["target"].update(value=[2, float("nan")]), "valid number"),
        (lambda c: c["parameters"]["price"].update(period=None), "go together"),
        (lambda c: c["parameters"]["price"].update(period=43_200), "needs 12 rows"),
        (lambda c: c["ridge"]["flow"].update(centre=[0]), "variables.flow"),
        (lambda c: c.pop("variables"), "variables"),
        (lambda c: c.pop("ridge"), "ridge"),
        (lambda c: c.update(timezone="Mars/Olympus"), "timezone"),
        (lambda c: c.update(format=2), "later release"),
    ],
)
def test_a_damaged_file_is_refused(waterworks, tmp_path, damage, message):
    content = json.loads((waterworks.bundle / "parameters.json").read_text())
    damage(content)
    (path := tmp_path / "edited.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=f"edited.json: .*{message}"):
        load_parameters(path)


def test_an_edited_bundle_and_a_missing_path_are_refused(waterworks, tmp_path):
    file = shutil.copytree(waterworks.bundle, tmp_path / "bundle") / "parameters.json"
    file.write_text(file.read_text() + " ")
    with pytest.raises(InputError, match="wrong checksum"):
        load_parameters(file.parent)
    with pytest.raises(InputError, match="cannot be read"):
        load_parameters(tmp_path / "absent")
