from contextlib import suppress

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from iac_control import InputError
from iac_control.learn.tensors import TORCH, tensors
from iac_control.plant.arrays import CALLS
from iac_control.plant.design import Design
from iac_control.plant.expression import evaluate, parse
from iac_control.plant.file import check_plant
from iac_control.plant.inputs import blank
from iac_control.plant.program import Program
from support import tank

M = np.array([[1.0, 2, 0], [0, -1, 3]])
DESIGN = Design.initial(
    check_plant(tank(signals={"draw": {}, "v": {"size": 3}}, constants={"M": M.tolist()}))
)
V, LEVEL = np.array([0.5, -2.0, 3.0]), 1.5
SAME = "sum abs square exp tanh where sin cos clip maximum minimum sqrt log floor interp"
NAMES = {name: getattr(np, name) for name in SAME.split()} | {"pos": lambda a: np.maximum(a, 0)}
NAMES |= {"M": M, "v": V, "level": LEVEL, "hour": 13, "minute": 20, "weekday": 2}


def program(text):
    return Program(list(evaluate(parse(text), DESIGN.equations.lookup).flat), DESIGN.layout)


def situation():
    now = blank(DESIGN, 1)
    now.states[0, :, 0], now.signals[0, 1, 1:] = (4.0, LEVEL), V
    now.clock[:] = ((7 + 2) * 24 + 13) * 3600 + 20 * 60
    return now


def value(text):
    return program(text)(situation(), DESIGN.vector[None])[0]


@pytest.mark.parametrize(
    "text",
    [
        "M @ v + level",
        "v @ v - sum(v) / level",
        "v[1:] * M[:, 2] + M[1, 2] * v[-1]",
        "(v + 1) * (v - level) ** 2",
        "2 ** v - level ** 0.5",
        "where(v > 0, sqrt(abs(v)), exp(v))",
        "clip(v, -1, level) + log(level) + floor(v)",
        "interp(v, [-1, 0, 1, 2], [5, level, 7, -3]) + interp(level, [1, 4], [0, 1])",
        "hour % 12 + minute // 7 + weekday",
        "3 if weekday < 5 and 8 <= hour < 17 else 4",
        "(hour < 3 or not weekday == 2) + (level != 1.5)",
        "where(level, 2, 3) + where(v[0] - 0.5, 20, 30)",
    ],
)
def test_an_expression_means_what_it_does_in_python(text):
    assert value(text) == pytest.approx(np.ravel(eval(text, dict(NAMES))))


def test_the_functions_that_python_lacks():
    assert value("sum_squares(v)") == pytest.approx([13.25])
    assert value("quad_form(M @ v, [[2, 1], [1, 3]])") == pytest.approx([310.5])
    assert value("[maximum(v), minimum(v), maximum(level, 1, 7)]") == pytest.approx([3, -2, 7])
    assert value("prev(2 * level + 1)") == pytest.approx([9])
    assert value("level +  # a comment\n 1") == pytest.approx([2.5])


@pytest.mark.parametrize("curve", ["[2, 1], [0, 1]", "[0, level], [0, 1]", "[0, 1], v", "1, 1"])
def test_a_curve_needs_rising_constant_points_and_a_height_for_each(curve):
    with pytest.raises(InputError, match="constant, rising xs, and as many ys"):
        value(f"interp(level, {curve})")


scalars = st.recursive(
    st.sampled_from(["level", "v[0]", "v[1]", "hour", "2", "0.25", "-1"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner)
        | st.builds(
            "{}({})".format, st.sampled_from(["abs", "pos", "square", "tanh", "cos"]), inner
        )
        | st.builds("{}({}, {})".format, st.sampled_from(["maximum", "minimum"]), inner, inner)
        | st.builds("where({} < 0.37, {}, {})".format, inner, inner, inner)
    ),
    max_leaves=10,
)


@given(scalars)
def test_numpy_and_torch_agree_with_python_on_any_expression(text):
    expected = pytest.approx(float(eval(text, dict(NAMES))), rel=1e-7, abs=1e-7)
    assert value(text)[0] == expected
    parameters = torch.tensor(DESIGN.vector[None])
    assert program(text)(tensors(situation()), parameters, TORCH).item() == expected


@given(scalars)
def test_the_range_of_an_expression_holds_its_value(text):
    def near(symbol):
        centre = np.ravel(NAMES[symbol.name])[symbol.entry]
        return centre - 0.6, centre + 0.3

    lower, upper = evaluate(parse(text), DESIGN.equations.lookup).item().range(near)
    assert lower - 1e-6 <= value(text)[0] <= upper + 1e-6


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os').system('touch pwned')",
        "open('pwned', 'w')",
        "level.__class__",
        "(lambda: 1)()",
        "[x for x in v]",
        "'text'",
        "(a := 1)",
        "sum(v, start=1)",
        "1) + (2; import os",
    ],
)
def test_code_is_refused_and_never_run(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"not allowed|not one of the language|not an expression"):
        value(text)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("levle + 1", "Did you mean 'level'"),
        ("max(level, 0)", "Did you mean 'maximum'"),
        ("level ^ 2", "not a power"),
        ("v + M @ v", r"shapes \[3\] and \[2\] do not match"),
        ("v @ M", r"\[3\] @ \[2, 3\]"),
        ("v[3]", "count from 0"),
        ("v[1:9]", "count from 0"),
        ("v[level]", "whole, constant"),
        ("level / 0", "divides by zero"),
        ("9 ** 9 ** 9", "not a finite number"),
        ("1e200 * 1e200 * level", "not finite"),
        ("-" * 100 + "level", "nested over"),
        ("level + " * 5_000 + "1", "characters long"),
    ],
)
def test_a_slip_is_named(text, message):
    with pytest.raises(InputError, match=message):
        value(text)


def test_definitions_that_double_each_time_are_refused_not_expanded():
    doubling = {f"d{i + 1}": f"abs(d{i}) + pos(d{i})" for i in range(50)}
    with pytest.raises(InputError, match=r"define\.d\d+.*Simplify"):
        check_plant(tank(define={"d0": "level", **doubling}))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_an_overflow_raises_no_warning():
    with pytest.raises(InputError, match="not finite"):
        value("1e200 * 1e200 * level")


EXTREME_EXPRESSIONS = st.recursive(
    st.sampled_from(["level", "v", "M", "0", "-1", "0.5", "1e299", "1e-320", "[]", "1j", "..."]),
    lambda inner: (
        st.builds(
            "({} {} {})".format, inner, st.sampled_from([*"+*/%@<,", "**", "//", "or"]), inner
        )
        | st.builds("{}[{}]".format, inner, inner | st.builds("{}:{}".format, inner, inner))
        | st.builds(
            "{}({})".format,
            st.sampled_from(sorted(CALLS)),
            st.lists(inner, max_size=3).map(", ".join),
        )
    ),
    max_leaves=6,
)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(EXTREME_EXPRESSIONS | st.text(max_size=8))
def test_any_text_gives_finite_coefficients_or_an_input_error(text):
    with suppress(InputError):
        entries = evaluate(parse(text), DESIGN.equations.lookup)
        assert np.isfinite([c for entry in entries.flat for c in entry.terms.values()]).all()
