"""Numbers on the wire."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymodbus.client import ModbusTcpClient

from iac_control.runtime.io.link import Sample
from iac_control.runtime.io.points import Point
from iac_control.runtime.io.registers import Register, group_adjacent


@pytest.mark.parametrize(
    ("order", "words"),
    [
        ("abcd", [0x47F1, 0x2040]),
        ("badc", [0xF147, 0x4020]),
        ("cdab", [0x2040, 0x47F1]),
        ("dcba", [0x4020, 0xF147]),
    ],
)
def test_each_byte_order(order, words):
    register = Register.parse("holding:0", "float32", order)
    assert (register.encode(123_456.5), register.decode(words)) == (words, 123_456.5)


@pytest.mark.parametrize("kind", ["int16", "uint16", "int32", "uint32", "float32", "float64"])
def test_each_type_agrees_with_pymodbus(kind):
    value, theirs = 1_234 if "u" in kind else -1_234, ModbusTcpClient.DATATYPE[kind.upper()]
    for order, words in [("abcd", "big"), ("cdab", "little")]:
        register = Register.parse("input:7", kind, order)
        expected = ModbusTcpClient.convert_to_registers(value, theirs, word_order=words)
        assert (register.encode(float(value)), register.decode(expected)) == (expected, value)


def test_requests_bridge_no_gap_and_keep_to_the_protocols_length():
    starts = [*range(0, 200, 2), 202]
    found = group_adjacent(
        Register.parse(f"holding:{start}", "float32", "abcd") for start in starts
    )
    assert [(block[0].start, block[-1].end) for block in found] == [
        (0, 120),
        (120, 200),
        (202, 204),
    ]


@given(
    st.sampled_from(["int16", "uint32", "float32", "float64"]),
    st.sampled_from([1, 0.1, -0.01, 100 / 27_648]),
    st.lists(st.floats(-500, 500), min_size=3, max_size=3).map(sorted),
)
def test_rounding_never_carries_a_move_past_a_limit(kind, scale, numbers):
    point, (low, value, high) = Point(at="a", scale=scale, offset=4), numbers
    raw = point.to_wire(value, np.dtype(kind), [(low, high)])
    step = 1e-4 if "float" in kind else abs(scale)
    if raw is None:
        limits = np.finfo(kind) if "float" in kind else np.iinfo(kind)
        assert high - low < step or not limits.min <= (value - 4) / scale <= limits.max
    else:
        assert np.dtype(kind).type(raw) == raw and abs(point.to_plant(raw) - value) <= step
        assert low - 1e-9 <= point.to_plant(raw) <= high + 1e-9


@pytest.mark.parametrize("content", [None, "unavailable", "", [], {}, "nan", [1, None], 10**400])
def test_what_is_no_number_is_a_fault(content):
    assert Sample.parse(content).fault
