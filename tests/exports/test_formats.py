"""Each exported format, read by the program that it is meant for."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import highspy
import jsonschema
import numpy as np
import pyomo.environ as pyo
import pytest
from hypothesis import given
from hypothesis import strategies as st

from iac_control import Controller, InputError, load_parameters
from iac_control.exports.parameter_formats import ascii_names
from iac_control.exports.solver_files import solver_files
from iac_control.plant.design import Design
from iac_control.plant.file import check_plant
from iac_control.plant.inputs import from_named
from support import MARKUP, ROOT, need, need_ipopt, tank


@pytest.fixture(params=["waterworks", "awkward"])
def bundle(request):
    return request.getfixturevalue(request.param).bundle


def test_every_file_is_covered_by_a_checksum(waterworks, tmp_path):
    copy = shutil.copytree(waterworks.bundle, tmp_path / "bundle")
    listed = json.loads((copy / "manifest.json").read_text())["checksums"]
    assert {*listed, "manifest.json"} == {path.name for path in copy.iterdir()}
    assert {"parameters.dat", "parameters.mat", "mpc.nl", "mpc.lp", "report.html"} < set(listed)
    (copy / "parameters.csv").write_text("")
    with pytest.raises(InputError, match=r"parameters\.csv: it has changed"):
        Controller.load(copy)


def test_pyomo_reads_the_dat(bundle):
    parameters, m = load_parameters(bundle), pyo.AbstractModel()
    names = {name: name for name in parameters} | {"größe": "groe", "end": "end_"}
    names = {name: plain.replace("ö", "o") for name, plain in names.items()}
    for name, value in parameters.items():
        m.add_component(names[name], pyo.Param(*map(range, value.shape)))
    instance = m.create_instance(str(bundle / "parameters.dat"))
    for name, value in parameters.items():
        read = instance.component(names[name])
        assert [
            pyo.value(read[index or None]) for index in np.ndindex(value.shape)
        ] == value.ravel().tolist()


def test_octave_reads_the_mat(waterworks, awkward):
    need(shutil.which("octave-cli"), "Octave")
    script = """
        w = load(getenv("WATERWORKS")); a = load(getenv("AWKWARD"));
        printf("%.17g ", w.P(1, 2), w.P(2, 1), w.price(24), size(w.price), a.groe, a.end_(3));
        printf("\\n%s", jsondecode(w.units).price, jsondecode(a.units).file);
        printf("\\n%s", jsondecode(a.units).groe);
    """
    files = {"WATERWORKS": waterworks.bundle, "AWKWARD": awkward.bundle}
    environment = os.environ | {key: str(path / "parameters.mat") for key, path in files.items()}
    command = ["octave-cli", "--norc", "--no-history", "--eval", script]
    numbers, *units = subprocess.check_output(command, env=environment, text=True).split("\n", 3)
    w, a = map(load_parameters, files.values())
    expected = [w["P"][0, 1], w["P"][1, 0], w["price"][23], 24, 1, a["größe"], a["end"][2]]
    assert list(map(float, numbers.split())) == expected
    assert units == ["EUR per L/s", "m³/h", MARKUP]


def test_numpy_reads_the_npz_without_pickle(bundle):
    parameters = load_parameters(bundle)
    with np.load(bundle / "parameters.npz", allow_pickle=False) as arrays:
        assert dict(arrays["_units"].tolist()) == parameters.units
        assert all(np.array_equal(arrays[name], value) for name, value in parameters.items())


def test_the_csv_holds_every_number_and_no_formula(bundle):
    parameters = load_parameters(bundle)
    with (bundle / "parameters.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == sum(value.size for value in parameters.values())
    for row in rows:
        index = tuple(map(int, re.findall(r"\d+", row["index"])))
        assert float(row["value"]) == parameters[row["name"]][index]
        assert row["unit"].removeprefix("'") == parameters.units[row["name"]]
        assert row["unit"] == "-" or not row["unit"].startswith(("=", "+", "-", "@"))


def solve_with_highs(path):
    """The objective and the first action."""
    highs = highspy.Highs()
    highs.silent()
    highs.setOptionValue("qp_regularization_value", 0.0)
    assert highs.readModel(str(path)) == highspy.HighsStatus.kOk
    highs.run()
    assert highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
    solution = zip(highs.getLp().col_names_, highs.getSolution().col_value, strict=True)
    return highs.getObjectiveValue(), [
        value for name, value in sorted(solution) if "flow(0" in name
    ]


def test_ipopt_and_highs_find_the_trained_optimum(bundle, tmp_path):
    need_ipopt()
    shutil.copy(bundle / "mpc.nl", tmp_path)
    options = ["tol=1e-10", "bound_relax_factor=0"]
    log = subprocess.check_output(["ipopt", "mpc", "-AMPL", *options], cwd=tmp_path, text=True)
    assert "Optimal Solution Found" in log
    columns = (bundle / "mpc.col").read_text(encoding="utf-8").splitlines()
    values = (tmp_path / "mpc.sol").read_text().partition("objno")[0].split()[-len(columns) :]
    by_ipopt = [float(v) for n, v in sorted(zip(columns, values, strict=True)) if "flow[0" in n]

    lowest, by_highs = solve_with_highs(bundle / "mpc.lp")

    trained = json.loads((bundle / "manifest.json").read_text())["test_vectors"]["actions"][0]
    objective = float(re.search(r"Objective\.+: +\S+ +(\S+)", log)[1])
    print(f"objectives {objective}, {lowest}; {trained}, {by_ipopt}, {by_highs}")
    assert lowest == pytest.approx(objective, rel=1e-7)
    assert by_ipopt == pytest.approx(trained, abs=1e-4)
    assert by_highs == pytest.approx(trained, abs=1e-4)


@pytest.mark.parametrize(
    ("level", "status"), [(6.5, "optimal"), (7 + 1e-7, "optimal"), (7.5, "relaxed")]
)
def test_solver_files_relax_a_hard_rule_where_the_controller_does(tmp_path, level, status):
    mpc = {"horizon": 3, "stage": "square(level - 9) + square(inflow)"}
    design = Design.initial(
        check_plant(tank(parameters={}, constraints={"top": "level <= 7"}, mpc=mpc))
    )
    move = Controller(design).step({"level": level, "draw": 0.5})
    assert move.status == status
    situation = from_named(design, {name: value[None] for name, value in move.inputs.items()})
    (tmp_path / "mpc.lp").write_bytes(solver_files(design, situation)["mpc.lp"])
    assert solve_with_highs(tmp_path / "mpc.lp")[1] == pytest.approx(
        [move.actions["inflow"]], abs=1e-4
    )


CLOSED_LOOP = """
import json, sys
from datetime import datetime, timedelta, UTC
from importlib.util import find_spec
assert not any(map(find_spec, ["numpy", "scipy", "iac_control", "cyipopt"]))
import model
m, level, flow, moves = model.build_model(), [2.0, 3.0], [15.0, 15.0], []
for hour in range(12):
    time = datetime(2025, 3, 29, 20, tzinfo=UTC) + timedelta(hours=hour)
    model.set_inputs(m, {"level": level, "flow_past": flow, "demand": 14.0}, time)
    flow = model.solve(m)["flow"]
    moves.append([time.isoformat(), level, flow])
    level = [level[0] + 0.03 * (flow[0] - flow[1]), level[1] + 0.02 * (flow[1] - 14.0)]
print(json.dumps(moves))
"""


def run_with_only_pyomo(code, bundle, folder):
    """In a Python that sees no installed package but Pyomo, and no program but ipopt."""
    need_ipopt()
    (folder / "pyomo").symlink_to(Path(find_spec("pyomo").origin).parent)
    (folder / "ipopt").symlink_to(shutil.which("ipopt"))
    shutil.copy(bundle / "model.py", folder)
    command = [sys.executable, "-S", "-c", code]
    return json.loads(subprocess.check_output(command, cwd=folder, env={"PATH": str(folder)}))


def test_model_py_runs_a_closed_loop_with_only_pyomo_and_ipopt(waterworks, tmp_path):
    moves = run_with_only_pyomo(CLOSED_LOOP, waterworks.bundle, tmp_path)
    controller, before, misses = Controller.load(waterworks.bundle), [15.0, 15.0], []
    for time, level, flow in moves:
        measured = {"level": level, "flow": before, "demand": 14.0}
        move = controller.step(measured, time, {"demand": [14.0] * 9})
        misses.append(np.abs(move.actions["flow"] - (before := flow)).max())
    print(f"off by {max(misses):.1e} L/s in {len(misses)} steps")
    assert len(misses) == 12
    assert max(misses) < 1e-4


def test_model_py_keeps_text_as_text_and_solves_with_comparisons(awkward, tmp_path):
    vectors = json.loads((awkward.bundle / "manifest.json").read_text())["test_vectors"]
    inputs = {name: rows[1] for name, rows in vectors["inputs"].items()}
    code = (
        f"import json, model; m = model.build_model(); model.set_inputs(m, {inputs!a}); "
        "print(json.dumps([model.PLANT, model.solve(m)['inflow']]))"
    )
    name, inflow = run_with_only_pyomo(code, awkward.bundle, tmp_path)
    assert name == MARKUP
    assert [inflow] == pytest.approx(vectors["actions"][1], abs=1e-4)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content.pop("parameters"),
        lambda content: content.update(format=2),
        lambda content: content.update(extra=1),
        lambda content: content["parameters"]["P"].update(value=[[1, "2"]]),
        lambda content: content["parameters"]["price"].update(vary="hourly"),
        lambda content: content["ridge"]["flow"].update(weight=[-1, 0]),
    ],
)
def test_jsonschema_accepts_the_parameter_file_and_rejects_a_damaged_one(waterworks, damage):
    schema = json.loads((ROOT / "schemas" / "parameters.schema.json").read_text())
    content = json.loads((waterworks.bundle / "parameters.json").read_text())
    jsonschema.validate(content, schema)
    damage(content)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(content, schema)


@given(st.sets(st.text("aäé_1温", min_size=1, max_size=3) | st.sampled_from(["a" * 80, "a" * 79])))
def test_ascii_names_are_valid_and_distinct_and_keep_plain_ones(names):
    plain = ascii_names(sorted(names), reserved={"aa"})
    assert len(set(plain.values()) - {"aa"}) == len(names)
    assert all(re.fullmatch(r"[a-z][a-z0-9_]{0,62}", name) for name in plain.values())
    assert all(plain[n] == n for n in names - {"aa"} if re.fullmatch(r"a[a1_]{0,2}", n))
