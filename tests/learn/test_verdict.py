import numpy as np
import pytest

from iac_control import evaluate, train
from support import tank, tank_log

GOOD = {"target": {"init": 4.1}}


def verdict(tmp_path, log, **tables):
    return train(tank(**{"parameters": GOOD} | tables), log, tmp_path / "run", iterations=0).verdict


def written(path, rule, dynamics, rows=400):
    """A log of some other tank, or of the tank under some other rule."""
    rng, level, lines = np.random.default_rng(0), 6.0, ["seconds,level,inflow,draw"]
    for row in range(rows):
        draw, inflow = rng.uniform(0.3, 0.7), float(np.clip(rule(level, rng), 0, 2))
        lines.append(f"{60 * row},{level},{inflow},{draw}")
        level = dynamics(level, inflow, draw, row) + rng.normal(0, 0.02)
    path.write_text("\n".join(lines))
    return path


def dithered(level, rng):
    return 0.8 + 0.3 * (6 - level) + rng.normal(0, 0.4)


def test_a_true_gain_is_cleared_with_an_interval_that_holds_it(tmp_path):
    log = written(
        tmp_path / "log.csv",
        lambda *a: dithered(*a) - 0.25,
        lambda x, u, d, _: 0.95 * x + u - d,
        2_000,
    )
    found = verdict(tmp_path, log)
    level, inflow = np.loadtxt(log, delimiter=",", skiprows=1, usecols=(1, 2)).T
    truth = np.mean((level - 4) ** 2 + 0.1 * inflow**2) - 0.06  # a good controller pays about 0.06
    assert found.decision == "deploy"
    assert 0 < found.replay.gain_over_logged.low < truth < found.replay.gain_over_logged.high


def test_a_controller_that_costs_more_than_the_logged_one_is_refused(tmp_path):
    found = verdict(
        tmp_path, tank_log(tmp_path / "log.csv", setpoint=4), parameters={"target": {"init": 6}}
    )
    assert found.decision == "do not deploy"
    assert "costs more than the logged controller" in found.reasons[0]


def test_a_cheaper_controller_that_breaks_limits_more_often_is_refused(tmp_path):
    found = verdict(
        tmp_path, tank_log(tmp_path / "log.csv", setpoint=5.5), states={"level": {"min": 4.5}}
    )
    assert found.replay.gain_over_logged.mean > 0
    assert found.decision == "do not deploy"
    assert "breaks the min of level" in found.reasons[0]


def test_a_short_log_shows_nothing(tmp_path):
    found = verdict(tmp_path, tank_log(tmp_path / "log.csv", rows=60, setpoint=4.6))
    assert found.decision == "not shown to be better"
    assert "independent block" in found.reasons[0]


@pytest.mark.parametrize(
    ("rows", "size", "discount"), [(200, 1, 0.99), (400, 300, 0.9), (6_000, 100, 0.9)]
)
def test_emptying_a_store_is_no_saving(tmp_path, rows, size, discount):
    """With no leak, every unit drawn must be bought some time, so no controller can gain."""
    rng, level, lines = np.random.default_rng(0), 6.0, ["seconds,level,inflow,draw"]
    for row in range(rows):
        draw, inflow = rng.uniform(0.3, 0.7), np.clip(dithered(level, rng) - 0.3, 0, 2)
        lines.append(f"{60 * row},{level},{inflow},{draw}")
        level += (inflow - draw) / size
    (tmp_path / "log.csv").write_text("\n".join(lines))
    found = verdict(
        tmp_path,
        tmp_path / "log.csv",
        parameters={"target": {"init": 1}},
        dynamics={"level": f"level + (inflow - draw) / {size}"},
        cost={"formula": "inflow", "discount": discount},
    )
    unsettled = any("out of storage" in reason for reason in found.reasons)
    assert found.decision != "deploy"
    assert unsettled or abs(found.replay.gain_over_logged.mean) < 0.05


def test_each_limit_is_judged_on_its_own(tmp_path):
    """The log passes the maximum more often than the new controller passes the minimum."""
    log = tank_log(tmp_path / "log.csv", setpoint=5.5, noise=0.1)
    found = verdict(tmp_path, log, states={"level": {"min": 4.5, "max": 5.2}})
    assert found.replay.learned.violations < found.replay.logged.violations
    assert found.decision == "do not deploy"
    assert "the min of level" in found.reasons[0]


def test_a_metered_cost_that_replay_cannot_move_is_doubted(tmp_path):
    header, *rows = tank_log(tmp_path / "log.csv", setpoint=4.6).read_text().splitlines()
    rows = [f"{row},{10 * float(row.split(',')[2])}" for row in rows]
    (tmp_path / "log.csv").write_text("\n".join([f"{header},power", *rows]))
    cost = {"formula": "square(level - 4) + 0.1 * power", "discount": 0.9}
    found = verdict(tmp_path, tmp_path / "log.csv", signals={"draw": {}, "power": {}}, cost=cost)
    assert found.decision == "not shown to be better"
    assert any("power, which moves with inflow" in reason for reason in found.reasons)


@pytest.mark.parametrize(
    ("rule", "dynamics", "tables", "doubt"),
    [
        (dithered, lambda x, u, d, _: 0.95 * x + min(u, 1) - d, {}, "depend on the action"),
        (
            dithered,
            lambda x, u, d, row: 0.95 * x + u - d + 0.3 * (row > 300),
            {},
            "plant has changed",
        ),
        (
            lambda x, rng: 0.8 + 0.3 * (6 - x),
            lambda x, u, d, _: 0.95 * x + u - d,
            {
                "parameters": GOOD | {"a": {"init": 0.9}, "b": {"init": 0.8}, "c": {"init": 0}},
                "dynamics": {"level": "a * level + b * inflow + c - draw"},
            },
            "does not identify what inflow does",
        ),
        (
            lambda x, rng: 0.9 + 0.9 * (8 - x),
            lambda x, u, d, _: 0.95 * x + u - d,
            {},
            "far beyond its logged values",
        ),
    ],
    ids=["saturation", "drift", "pure feedback", "extrapolation"],
)
def test_a_gain_that_rests_on_a_doubtful_model_is_withheld(tmp_path, rule, dynamics, tables, doubt):
    found = verdict(tmp_path, written(tmp_path / "log.csv", rule, dynamics), **tables)
    assert found.decision != "deploy"
    assert any(doubt in reason for reason in found.reasons)


@pytest.mark.parametrize("kind", ["run", "bundle"])
def test_evaluate_judges_on_a_new_log(tmp_path, trained_tank, kind):
    log = written(
        tmp_path / "log.csv", lambda *a: dithered(*a) - 0.25, lambda x, u, d, _: 0.95 * x + u - d
    )
    found = evaluate(getattr(trained_tank, kind), log)
    assert found.decision == "deploy"
    assert found.replay.steps == 399
    assert found.replay.learned.cost < 0.3 < 10 < found.replay.start.cost


def test_sensitivity_decays_at_the_closed_loop_pole_and_idle_parameters_are_named(tmp_path):
    from scipy.linalg import solve_discrete_are

    riccati = solve_discrete_are([[0.95]], [[1]], [[1]], [[4]]).item()
    pole = 0.95 * 4 / (4 + riccati)
    found = verdict(
        tmp_path,
        tank_log(tmp_path / "log.csv"),
        states={"level": {}},
        actions={"inflow": {}},
        parameters=GOOD | {"ceiling": {"init": 500}},
        mpc={
            "horizon": 20,
            "stage": "square(level - target) + 4 * square(inflow) + pos(level - ceiling)",
        },
    ).sensitivity
    assert found.decay.rate == pytest.approx(pole, rel=0.05)
    assert found.undetermined == ["ceiling"]
