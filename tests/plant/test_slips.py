import pytest

from iac_control import InputError, load_plant
from support import EXAMPLES

TEXT = (EXAMPLES / "building_heating.toml").read_text()


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("max = 160", 'max = "1.600"', "heat.max: expected a number"),
        ("max = 160", "max = [true]", "heat.max: expected a number"),
        ("max = 160", f"max = {'9' * 5000}", "not valid TOML"),
        ("horizon = 24", "horizon = 24\nridge = true", "mpc: `ridge` is true"),
        ('"1h"', '"1M"', "not a duration"),
        ('tag = "Ti"', 'tag = ""', "a tag is empty"),
        ('tag = "Ti"', 'tag = "Ph"', "also that of indoor"),
        ("format = 1", "format =\u00a01", "no-break space in line 2"),
        ('"Ti"', "\u201cTi\u201d", "left double quotation mark in line"),
    ],
    ids=lambda text: text[:20],
)
def test_a_slip_is_named_and_not_misread(tmp_path, right, wrong, message):
    path = tmp_path / "plant.toml"
    path.write_text(TEXT.replace(right, wrong, 1), encoding="utf-8")
    with pytest.raises(InputError, match=message):
        load_plant(path)
