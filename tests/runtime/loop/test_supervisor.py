"""The state machine alone, driven through random faults."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from iac_control.logs.journal_format import Mode
from iac_control.runtime.limits import Limits
from iac_control.runtime.loop.operator_inputs import OperatorInputs
from iac_control.runtime.loop.supervisor import ACTIVE_MODES, Supervisor

LIMITS = Limits(np.array([0.0, -5.0]), np.array([10.0, 5.0]), np.array([1.0, np.inf]))
TOLERANCE, FALLBACK, HOLD = np.array([0.05, 0.05]), 2, 2
EVENTS = [
    *["good"] * 6,
    *["arm"] * 3,
    *["no plan", "wild plan", "blind", "refused", "overridden", "limits", "switch"],
    *["missed", "enable off", "disarm", "barred"],
]
FAULTS = {"no plan", "blind", "refused", "missed"}


def create_supervisor():
    return Supervisor(LIMITS, ["a", "b"], FALLBACK, HOLD)


def create_inputs(read_back=(5.0, 0.0)):
    limits = np.full(2, -np.inf), np.full(2, np.inf)
    return OperatorInputs(np.array(read_back), *limits, np.ones(2, bool), TOLERANCE)


def confirm_writes(supervisor, move):
    for index, value in enumerate(move):
        supervisor.setpoints.record_write(index, value, is_confirmed=True)
    supervisor.record_writes("", had_command=True)


@settings(max_examples=300)
@given(st.lists(st.sampled_from(EVENTS), min_size=20, max_size=60), st.integers(0, 2**32))
def test_no_sequence_of_faults_gives_a_wrong_move(events, seed):
    rng, supervisor = np.random.default_rng(seed), create_supervisor()
    valve, low, high, on, _ = vars(create_inputs()).values()
    bad_in_a_row, was_enabled = 0, True
    for event in events:
        before, enabled = supervisor.mode, event != "enable off"
        plan = None if event == "no plan" else rng.uniform(-20, 20, (4, 2))
        match event:
            case "arm":
                supervisor.arm()
            case "disarm":
                supervisor.release(Mode.ADVISORY, "")
            case "barred":
                supervisor.barred = "" if supervisor.barred else "the verdict"
            case "missed":
                supervisor.skip_cycles(int(rng.integers(1, 7)))
                plan = None
            case "wild plan":
                plan[rng.integers(4), rng.integers(2)] = rng.choice([np.nan, np.inf, 1e300])
            case "overridden":
                valve = rng.uniform(LIMITS.low - 2, LIMITS.high + 2)
            case "limits":
                low, high = np.sort(rng.uniform(-12, 12, (2, 2)), axis=0)
            case "switch":
                on = rng.random(2) < 0.6
        supervisor.observe_enable(None if event == "blind" else enabled)
        command = supervisor.decide(
            None if event == "blind" else OperatorInputs(valve, low, high, on, TOLERANCE),
            plan,
            event,
        )

        if command is not None:
            assert (
                supervisor.mode in ACTIVE_MODES
                and enabled
                and event != "blind"
                and not supervisor.barred
            )
            move, start = command.move, LIMITS.clip(valve)
            assert np.array_equal(np.isfinite(move), on)
            assert np.all(((LIMITS.low <= move) & (move <= LIMITS.high))[on])
            assert np.all((np.abs(move - valve) <= LIMITS.rate + TOLERANCE)[on])
            operator = LIMITS.narrowed(low, high)
            outside = np.abs(move - operator.clip(move))
            allowed = np.maximum(np.abs(start - operator.clip(start)) - LIMITS.rate, 0)
            if supervisor.mode == Mode.HOLD:
                assert np.all((np.abs(move - valve) <= 2 * TOLERANCE)[on])
            else:
                assert np.all((outside <= allowed + TOLERANCE * (allowed > 0) + 1e-12)[on])
            if event == "refused":
                supervisor.record_writes("refused", had_command=True)
            else:
                confirm_writes(supervisor, move)
                valve = np.where(on, move, valve)
        if before not in ACTIVE_MODES and supervisor.mode in ACTIVE_MODES:
            assert supervisor.mode == Mode.CONTROL and (event == "arm" or not was_enabled)
        bad_in_a_row = (bad_in_a_row + 1) * (event in FAULTS)
        assert bad_in_a_row <= FALLBACK + HOLD or supervisor.mode not in ACTIVE_MODES
        was_enabled = enabled or event == "blind"


def run_plans(supervisor, plans):
    valve, moves = np.array([5.0, 0.0]), []
    for plan in plans:
        if command := supervisor.decide(create_inputs(valve), plan, "trouble"):
            confirm_writes(supervisor, valve := command.move)
        moves.append((str(supervisor.mode), command and command.move[1]))
    return moves


def test_trouble_follows_the_plan_then_holds_then_sheds_for_good():
    supervisor, plan = create_supervisor(), np.array([[5, 1.0], [5, 2], [5, 3], [5, 4]])
    supervisor.arm()
    assert run_plans(supervisor, [plan, *[None] * 5, plan]) == [
        ("control", 1),
        ("fallback", 2),
        ("fallback", 3),
        ("hold", 3),
        ("hold", 3),
        ("shed", None),
        ("shed", None),
    ]


def test_a_fault_that_comes_and_goes_sheds_too():
    supervisor = create_supervisor()
    supervisor.arm()
    assert run_plans(supervisor, [np.ones((1, 2)), None] * 5)[-1] == ("shed", None)


def test_a_request_that_meets_trouble_lapses():
    supervisor = create_supervisor()
    supervisor.arm()
    assert run_plans(supervisor, [None, np.ones((1, 2))]) == [("advisory", None)] * 2
    assert supervisor.reason == "not armed: trouble"


def test_a_read_back_that_is_slightly_off_does_not_make_a_held_move_creep():
    supervisor = create_supervisor()
    supervisor.arm()
    confirm_writes(supervisor, supervisor.decide(create_inputs(), np.array([[5.0, 0.0]]), "").move)
    for _ in range(HOLD):
        command = supervisor.decide(create_inputs((5.04, 0.04)), None, "trouble")
        confirm_writes(supervisor, command.move)
        assert command.move.tolist() == [5, 0]
