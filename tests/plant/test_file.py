import pytest

from iac_control import InputError, load_plant
from iac_control.plant.file import check_plant
from iac_control.simulators import SIMULATORS
from support import EXAMPLES, tank

PLANT_FILES = [*EXAMPLES.glob("*.toml"), *(kind().plant_file for kind in SIMULATORS.values())]


def mpc(stage, **keys):
    return {"mpc": {"horizon": 5, "stage": stage, **keys}}


@pytest.mark.parametrize("path", PLANT_FILES, ids=lambda path: path.stem)
def test_a_plant_survives_being_stored_as_json(path):
    plant = load_plant(path)
    assert type(plant).model_validate_json(plant.model_dump_json()) == plant


def test_a_file_saved_on_windows_and_typed_in_capitals_is_the_same_plant(tmp_path):
    original = EXAMPLES / "building_heating.toml"
    text = original.read_text().replace('"1h"', '"60 Min"').replace('"daily"', '"Daily"')
    (tmp_path / "plant.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_plant(tmp_path / "plant.toml") == load_plant(original)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (
            {"mpc": {"horizen": 5, "stage": "level"}},
            "mpc: unknown key 'horizen'. Did you mean 'horizon'",
        ),
        (
            {"actions": {"inflow": {"Max": 2}}},
            "actions.inflow: unknown key 'Max'. Did you mean 'max'",
        ),
        ({"actions": {"inflow": {"min": 3, "max": 2}}}, "actions.inflow: no value lies between"),
        ({"actions": {"inflow": {"max": [1, 2]}}}, r"actions.inflow: `max` has shape \[2\]"),
        ({"sample_time": "soon"}, "sample_time: 'soon' is not a duration"),
        ({"timezone": "Europe/Berlim"}, "Did you mean 'Europe/Berlin'"),
        ({"constants": {"level": 1}}, "constants.level: states.level has this name"),
        ({"constants": {"A": [[1, 2], [3]]}}, "constants.A: expected a finite number"),
        ({"constants": {"a b": 1}}, "cannot be a name"),
        (
            {"parameters": {"target": {"init": 11, "max": 10}}},
            "parameters.target: `init` lies outside",
        ),
        ({"define": {"a": "b", "b": "a + 1"}}, "needs itself"),
        ({"dynamics": {}}, "dynamics.level: this state has no dynamics"),
        (
            {"dynamics": {"level": "[level, inflow]"}},
            r"dynamics.level: the expression has shape \[2\]",
        ),
        (
            {"dynamics": {"level": "level * inflow"}},
            "dynamics.level: level times inflow is not linear",
        ),
        ({"dynamics": {"level": {"identify": ["inflo"]}}}, "Did you mean 'inflow'"),
        ({"constraints": {"c": "level + 1"}}, "constraints.c: .* is not a rule"),
        ({"constraints": {"c": "abs(level) >= 1"}}, "constraints.c: the rule .* is not convex"),
        ({"constraints": {"c": "square(level) <= 1"}}, "constraints.c: the rule .* is not convex"),
        ({"constraints": {"c": "2 <= 1"}}, "constraints.c: its constants alone break it"),
        ({"cost": {"formula": "square(level - target)"}}, "cost.formula: 'target' is learned"),
        (mpc("[level, inflow]"), "mpc.stage: a cost is one number"),
        (mpc("next(next(inflow))"), "mpc.stage: 'inflow' is used ahead of time"),
        (
            mpc("level", terminal="inflow"),
            "mpc.terminal: 'inflow' has no value at the horizon's end",
        ),
        (
            mpc("level - 2 * square(inflow)"),
            r'mpc.stage: the term ".*2 \* square\(inflow\).*" is not convex',
        ),
        (mpc("inflow + level * inflow"), r'the term "level \* inflow" is not convex'),
        (mpc("minimum(level, 3)"), "not convex"),
        (mpc("exp(level)"), "exp of level has no place"),
        (mpc("draw * abs(inflow - 1)"), "weight can be negative .*min = 0"),
        (mpc("(target - 1) * square(level)"), "weight can be negative"),
        (mpc("square(pos(level) - 1)"), "not convex"),
        (mpc("where(level > 1, 1, 0)"), "not convex"),
        (mpc("level", horizon=10**6), "mpc.horizon"),
    ],
)
def test_a_fault_gets_one_message_that_names_its_key(tables, message):
    with pytest.raises(InputError, match=message):
        check_plant(tank(**tables))


def test_a_learned_matrix_must_be_convex_for_every_value():
    tables = {"parameters": {"S": {"init": [[1, 0], [0, 1]]}}}
    with pytest.raises(InputError, match=r"not convex"):
        check_plant(tank(**tables, **mpc("quad_form([level, inflow], S)")))
    assert check_plant(tank(**tables, **mpc("sum_squares(S @ [level, inflow])"))).parameters


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot be read"),
        (b"name = ", "not valid TOML"),
        (b"\xff\xfe", "not UTF-8"),
        (b"", "required"),
    ],
)
def test_an_unreadable_file_is_named(tmp_path, content, message):
    path = tmp_path / "plant.toml"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=f"plant.toml: .*{message}"):
        load_plant(path)
