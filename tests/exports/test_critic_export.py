"""The fallbacks from the exact critic, the error that they record, and the monitor's use of it."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from click.testing import CliRunner

from iac_control import Controller, export, train
from iac_control.cli import main
from iac_control.exports import critic_export
from iac_control.exports.critic_samples import append_actions
from iac_control.learn.critic import Critic
from iac_control.plant.inputs import from_named, named
from iac_control.runtime.loop.drift import OneStep
from iac_control.runtime.loop.monitor import BELLMAN, Monitor
from iac_control.store.bundle import read_bundle
from iac_control.store.run import read_run
from support import tank, tank_log


def keep_samples(run, count):
    inputs = {name: values[:count] for name, values in run.samples.inputs.items()}
    update = {"inputs": inputs, "actions": run.samples.actions[:count]}
    return replace(run, samples=run.samples.model_copy(update=update))


@pytest.fixture(scope="module")
def distilled(tmp_path_factory, trained_tank):
    """The tank's bundle, exported with an exact critic whose value is wrong by half."""
    build_exact = critic_export.optimal_value

    def build_inexact(*arguments):
        value, residual = build_exact(*arguments)
        return value * 1.5, residual

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(critic_export, "optimal_value", build_inexact)
        return export(trained_tank.run, tmp_path_factory.mktemp("distilled") / "bundle")


def test_an_inexact_critic_is_replaced_by_a_network_with_a_recorded_error(trained_tank, distilled):
    run, accuracy = read_run(trained_tank.run), distilled.manifest.critic_accuracy
    critic, weights = Critic.from_file(run.design, run.critic)
    situations = from_named(run.design, run.samples.inputs)[::4]
    actions = np.array(run.samples.actions)[::4]
    q, _ = critic.q(weights, append_actions(run.design, situations, actions))
    v, _ = critic.v(weights, situations)
    session = onnxruntime.InferenceSession(distilled.files["critic.onnx"])
    feed = named(run.design, situations) | {"inflow": actions}
    cost_to_go, value, _, residual = session.run(None, feed)
    assert accuracy.max_error == pytest.approx(np.abs([cost_to_go - q, value - v]).max())
    assert accuracy.median_error < 1e-3 * accuracy.value_range
    assert np.median(residual) == 0
    (far_residual,) = session.run(["residual"], feed | {"level": feed["level"] + 100})
    assert far_residual.min() > 1e-3

    text = CliRunner().invoke(main, ["inspect", str(distilled.path)]).output
    assert "a distilled network" in text
    assert f"its largest is {accuracy.max_error:.3g}" in text
    assert "the tolerance is 1%" in text


def assess_tank(bundle, cost_offset):
    """Return the monitor's assessment after 60 cycles in which `cost_to_go` has that offset."""
    controller, monitor = Controller(bundle.design), Monitor(bundle, OneStep(bundle.design))
    evaluate = monitor._cost_to_go
    monitor._cost_to_go = lambda *arguments: evaluate(*arguments) + cost_offset
    level, applied = 4.0, None
    for _ in range(60):
        move = controller.step({"level": level, "draw": 0.5})
        assessment = monitor.assess(move, applied, {"level": level, "draw": 0.5}, np.nan)
        applied = np.array([move.actions["inflow"]])
        level = 0.95 * level + applied[0] - 0.5
    return assessment


def test_a_critics_own_error_raises_no_alarm(trained_tank, distilled):
    exact = read_bundle(trained_tank.bundle)
    error = 100 * exact.manifest.drift.bellman_residual
    accuracy = exact.manifest.critic_accuracy.model_copy(update={"max_error": error})
    inexact = replace(
        exact, manifest=exact.manifest.model_copy(update={"critic_accuracy": accuracy})
    )
    assert assess_tank(exact, error).alarms == [BELLMAN]
    assert assess_tank(inexact, error).alarms == []
    assessment = assess_tank(distilled, error)
    assert (assessment.alarms, list(assessment.drift)) == ([], ["level"])
    assert np.isfinite(assessment.cost_to_go)


def test_a_critic_that_cannot_be_built_does_not_block_the_bundle(
    tmp_path, trained_tank, monkeypatch
):
    def run_out_of_memory(*_):
        raise MemoryError("the matrices are too large")

    monkeypatch.setattr(critic_export, "critic_model", run_out_of_memory)
    run, fractions = keep_samples(read_run(trained_tank.run), 8), []
    export(run, tmp_path / "bundle", progress=lambda _, fraction: fractions.append(fraction))
    manifest = read_bundle(tmp_path / "bundle").manifest
    assert (manifest.critic, manifest.critic_accuracy) == (None, None)
    assert "the matrices are too large" in manifest.critic_note
    assert len(fractions) > 8
    assert fractions == sorted(fractions)


def test_the_command_prints_progress_before_it_reads_the_run(tmp_path):
    result = CliRunner().invoke(main, ["export", str(tmp_path), "--out", str(tmp_path / "bundle")])
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.startswith("  0% Loading the run\nError:")


def test_the_exact_critic_includes_the_penalty_on_a_tiny_limit_violation(tmp_path):
    plant = tank(
        states={"level": {"min": 6, "max": 10}},
        mpc={"horizon": 12, "stage": "inflow + 0.001 * square(level - target)"},
    )
    run = train(plant, tank_log(tmp_path / "log.csv", 100), tmp_path / "run", iterations=0)
    violations = np.array([[-0.01], [0], [1e-5], [1e-4], [3e-4], [1e-3]])
    run = keep_samples(run, len(violations))
    inputs = {name: np.full(np.shape(rows), 0.5) for name, rows in run.samples.inputs.items()}
    inputs["level"] = np.full((len(violations), 1), 6.0)
    samples = run.samples.model_copy(update={"inputs": inputs, "actions": 0.8 - violations})
    accuracy = critic_export.export_critic(replace(run, samples=samples), lambda *_: None).accuracy
    assert not accuracy.distilled
    assert accuracy.max_error < 0.01 * accuracy.value_range
