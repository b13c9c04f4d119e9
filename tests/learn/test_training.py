import numpy as np
import pytest

from iac_control import Controller, InputError, export, train
from iac_control.learn.learner import Learner
from iac_control.store.run import read_run
from support import tank, tank_log

QUICK = {"iterations": 12, "rollouts": 8, "lookahead": 6}


@pytest.fixture
def log(tmp_path):
    return tank_log(tmp_path / "log.csv")


def true_cost(design):
    """The mean cost in closed loop on the tank itself, which training never sees."""
    controller, rng, level, costs = Controller(design, "piqp"), np.random.default_rng(9), 5.0, []
    for _ in range(150):
        draw = rng.uniform(0.3, 0.7)
        inflow = controller.step({"level": level, "draw": draw}).actions["inflow"]
        costs.append((level - 4) ** 2 + 0.1 * inflow**2)
        level = 0.95 * level + inflow - draw + rng.normal(0, 0.02)
    return np.mean(costs[20:])


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "rp"},
        {"method": "obac"},
        {"method": "iac", "td_lambda": 0.9, "target_rate": 0.3},
        {"method": "w-iac", "warp": "network"},
    ],
    ids=lambda settings: settings["method"],
)
def test_every_method_improves_the_true_plant_and_exports(tmp_path, log, settings):
    stages = tank(parameters={"target": {"init": 6, "min": 0, "max": 10, "vary": "stage"}})
    run = train(stages, log, tmp_path / "run", iterations=24, rollouts=8, lookahead=6, **settings)
    assert (
        true_cost(run.design) < 0.2 < 2 < true_cost(run.design.with_vector(run.design.start_vector))
    )
    assert export(run, tmp_path / "bundle").manifest.checks["critic.onnx"].error < 1e-3
    assert (run.record.history[-1].gate is not None) == (settings["method"] == "obac")


def test_a_plant_with_only_a_cost_column_learns_but_is_never_cleared(tmp_path):
    plant = tank(cost={"column": "paid", "discount": 0.9})
    run = train(
        plant,
        tank_log(tmp_path / "log.csv", rows=1_500, setpoint=5),
        tmp_path / "run",
        iterations=24,
    )
    assert true_cost(run.design) < true_cost(run.design.with_vector(run.design.start_vector)) / 2
    assert run.verdict.decision == "not shown to be better"
    assert "cannot be replayed" in run.verdict.reasons[0]


def test_the_same_seed_gives_the_same_parameters(tmp_path, log):
    first, again, other = (
        train(tank(), log, tmp_path / "run", seed=seed, **QUICK).parameters["target"]
        for seed in (3, 3, 4)
    )
    assert first == again != other


def test_learning_stays_within_the_bounds(tmp_path, log):
    plant = tank(parameters={"target": {"init": 8, "min": 6.5, "max": 10}})
    assert train(plant, log, tmp_path / "run", **QUICK).parameters["target"] == 6.5


def test_the_starting_point_is_kept_when_nothing_better_is_found(tmp_path, log):
    plant = tank(parameters={"target": {"init": 6.5, "min": 6.5, "max": 10}})
    run = train(plant, log, tmp_path / "run", **QUICK)
    assert run.record.provenance.kept_start
    assert run.parameters["target"] == 6.5


@pytest.mark.parametrize("stop", [3, 4, 11])
def test_a_stopped_training_resumes_and_ends_where_an_unbroken_one_does(
    tmp_path, log, monkeypatch, stop
):
    whole = train(tank(), log, tmp_path / "whole", **QUICK)
    step, taken = Learner.step, []

    def watched(self, state, method):
        if state.iteration == stop and stop not in taken:
            taken.append(stop)
            raise KeyboardInterrupt
        taken.append(state.iteration)
        return step(self, state, method)

    monkeypatch.setattr(Learner, "step", watched)
    with pytest.raises(KeyboardInterrupt):
        train(tank(), log, tmp_path / "run", **QUICK)
    assert not (tmp_path / "run").exists()
    before = len(taken)
    resumed = train(tank(), log, tmp_path / "run", **QUICK)
    assert taken[before] == stop
    assert resumed.parameters["target"] == whole.parameters["target"]
    assert resumed.critic == whole.critic
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log.csv", "run", "whole"]


def test_a_checkpoint_of_other_settings_or_a_damaged_one_is_passed_over(tmp_path, log):
    def interrupt(_, done):
        if done > 0.4:
            raise KeyboardInterrupt

    expected = train(tank(), log, tmp_path / "whole", **QUICK).parameters
    with pytest.raises(KeyboardInterrupt):
        train(tank(), log, tmp_path / "run", progress=interrupt, seed=5, **QUICK)
    assert train(tank(), log, tmp_path / "run", **QUICK).parameters == expected
    (tmp_path / "run.checkpoint.npz").write_bytes(b"PK\x03\x04 cut short")
    assert train(tank(), log, tmp_path / "run", **QUICK).parameters == expected


def test_training_continues_from_a_bundle_on_new_logs(tmp_path, trained_tank):
    learned = read_run(trained_tank.run).parameters["target"]
    newer = tank_log(tmp_path / "new.csv", seed=1)
    run = train(tank(), newer, tmp_path / "run", start_from=trained_tank.bundle, iterations=0)
    assert run.parameters["target"] == learned != 8
    with pytest.raises(InputError, match="no parameter 'other'"):
        plant = tank(parameters={"target": {"init": 1}, "other": {"init": 1}})
        train(plant, newer, tmp_path / "run", start_from=trained_tank.run)


def test_an_action_that_is_logged_as_solver_dust_keeps_its_range(tmp_path, log):
    header, *rows = log.read_text().splitlines()
    dust = np.random.default_rng(0).uniform(0, 1e-10, len(rows))
    log.write_text("\n".join([f"{header},drain", *map("{},{}".format, rows, dust, strict=True)]))
    plant = tank(
        actions={"inflow": {"min": 0, "max": 2}, "drain": {"min": 0, "max": 2}},
        dynamics={"level": "0.95 * level + inflow - draw - drain"},
        parameters={"target": {"init": 2}},
    )
    controller = Controller(train(plant, log, tmp_path / "run", iterations=0).design)
    assert controller.step({"level": 9, "draw": 0}).actions["drain"] == pytest.approx(2)


def test_an_action_far_from_zero_is_not_pulled_towards_it(tmp_path):
    pressure = 101_325 + np.random.default_rng(0).normal(0, 20, 200)
    rows = map("{},{},{}".format, range(0, 12_000, 60), np.roll(pressure, 1), pressure, strict=True)
    (tmp_path / "log.csv").write_text("\n".join(["seconds,level,inflow", *rows]))
    plant = tank(
        states={"level": {}},
        actions={"inflow": {"min": 0}},
        signals={},
        parameters={},
        dynamics={"level": "inflow"},
        mpc={"horizon": 3, "stage": "square(next(level) - 101340) + square(inflow - prev(inflow))"},
    )
    controller = Controller(train(plant, tmp_path / "log.csv", tmp_path / "run").design)
    move = controller.step({"level": 101_340, "inflow": 101_340})
    assert move.actions["inflow"] == pytest.approx(101_340, abs=0.1)


@pytest.mark.parametrize(
    ("tables", "rows", "settings", "message"),
    [
        ({}, 12, {}, "log.csv: the log holds 11 transitions"),
        ({"cost": {"formula": "sqrt(inflow - 1)"}}, 100, {}, "cost.formula: it is not finite"),
        ({}, 100, {"methd": "rp"}, "Did you mean 'method'"),
        (
            {
                "actions": {"inflow": {}},
                "states": {"level": {}},
                "mpc": {"horizon": 3, "stage": "target * inflow", "ridge": 0},
            },
            100,
            {},
            "no solution",
        ),
    ],
)
def test_what_cannot_be_trained_is_explained(tmp_path, tables, rows, settings, message):
    with pytest.raises(InputError, match=message):
        train(tank(**tables), tank_log(tmp_path / "log.csv", rows), tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()
