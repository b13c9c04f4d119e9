"""What was trained is what is exported: the same moves, and the same cost-to-go."""

import ast
import runpy
import sys
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pyomo.environ as pyo
import pytest

from iac_control import Controller, ExportError, export, train
from iac_control.exports import bundle as exporter
from iac_control.exports.checks import trained_actions
from iac_control.learn.critic import Critic
from iac_control.plant.backend import NUMPY
from iac_control.plant.inputs import from_named, named
from iac_control.plant.spec import spans, width
from iac_control.runtime.move import Solver
from iac_control.runtime.planner import Planner
from iac_control.store.bundle import read_bundle
from iac_control.store.run import read_run
from support import need_ipopt, tank, tank_log

HOSTILE = 'x"""\'\n__import__("os").abort() #'
# Names that Pyomo, Python or the exported files have their own use for, and most of the language.
AWKWARD = tank(
    name=HOSTILE,
    timezone="Europe/Berlin",
    sample_time="1min",
    states={"value": {"tag": "level", "unit": HOSTILE, "min": 0, "max": 10}},
    actions={"range": {"tag": "inflow", "min": 0, "max": 2, "rate": 0.8}},
    signals={"load": {"tag": "draw", "min": 0.1}},
    auxiliary={"m": {"size": 2, "min": 0, "max": [2, 1.5]}},
    parameters={
        "clock": {"init": 5, "min": 0, "max": 10, "vary": "clock", "period": "5min"},
        "k": {"init": [0.2, 0.1], "min": 0, "vary": "stage"},
    },
    define={"early": "where(minute < 30 or weekday == 6, 1, exp(-load))"},
    dynamics={
        "value": {
            "next": "0.95 * value + m[0] + 2 * load * m[1] - load",
            "replay": "0.95 * value + range - load",
        }
    },
    constraints={
        "name": "range == m[0] + 2 * load * m[1]",
        "objective": {"rule": "abs(value - prev(value)) <= 0.3", "penalty": 2},
    },
    mpc={
        "horizon": 4,
        "stage": "early * square(next(value) - clock) + k @ m + load * square(range)"
        " + 0.1 * abs(m[0] - prev(m[0]))",
        "terminal": "pos(3 - value / sqrt(load))",
    },
    cost={"formula": "square(value - 4) + 0.1 * range**3 + cos(hour)", "discount": 0.9},
)
LIMITS = {"supply_chain": 1e-3, "unstable_lti": 1e-3, "building": 0.02, "awkward": 1e-3}


@pytest.fixture(scope="module")
def awkward(tmp_path_factory, trained_tank):
    folder = tmp_path_factory.mktemp("awkward")
    train(AWKWARD, tank_log(folder / "log.csv"), folder / "run", iterations=8, warp="network")
    export(folder / "run", folder / "bundle")
    return replace(trained_tank, run=folder / "run", bundle=folder / "bundle")


@pytest.fixture(params=LIMITS)
def exported(request):
    trained = request.getfixturevalue(request.param)
    run = read_run(trained.run)
    return (
        run,
        read_bundle(trained.bundle),
        from_named(run.design, run.samples.inputs),
        LIMITS[request.param],
    )


def test_the_layer_the_controller_and_model_py_make_the_same_moves(exported):
    need_ipopt()
    run, bundle, situations, _ = exported
    design, expected = bundle.design, trained_actions(run.design, situations)
    tolerance = 1e-5 * design.scales(design.plant.actions)
    assert len(situations) == 200
    for solver in Solver:
        planner = Planner(design, [solver])
        for row, actions in enumerate(expected):
            assert np.all(
                np.abs(planner.plan(situations[row : row + 1]).moves[0, : len(actions)] - actions)
                <= tolerance
            )
    source = runpy.run_path(str(bundle.path / "model.py"))
    model, inputs = source["build_model"](), named(design, situations)
    for row, actions in enumerate(expected):
        source["set_inputs"](model, {name: values[row] for name, values in inputs.items()})
        assert np.all(
            np.abs(np.hstack(list(source["solve"](model).values())) - actions) <= tolerance
        )


def test_the_onnx_critic_is_the_trained_one(exported):
    run, bundle, situations, limit = exported
    design, plant = run.design, run.design.plant
    actions, (critic, weights) = np.array(run.samples.actions), Critic.from_file(design, run.critic)
    moves = np.hstack([actions, np.zeros((len(actions), width(plant.auxiliary)))])
    (q, has_q), (v, has_v) = (
        critic.q(weights, situations.after(NUMPY, moves)),
        critic.v(weights, situations),
    )
    onnx.checker.check_model(bundle.path / "critic.onnx", full_check=True)
    session = onnxruntime.InferenceSession(bundle.path / "critic.onnx")
    feed = named(design, situations) | {
        name: actions[:, at] for name, at in spans(plant.actions).items()
    }
    assert [port.name for port in bundle.manifest.critic.inputs] == list(feed)
    cost_to_go, value, advantage, _ = session.run(None, feed)
    assert has_q.all()
    assert has_v.all()
    assert np.abs([cost_to_go - q, value - v, advantage - (q - v)]).max() <= limit * np.ptp(q)
    alone = session.run(None, {name: values[7:8] for name, values in feed.items()})
    assert alone[0] == pytest.approx(q[7], abs=limit * np.ptp(q))


def test_the_critic_owns_up_to_a_move_that_breaks_a_hard_rule(supply_chain):
    session = onnxruntime.InferenceSession(supply_chain.bundle / "critic.onnx")
    feed = {"stock": np.ones((2, 4)), "price": np.ones((2, 2)), "demand": np.ones((2, 2))}
    feed |= {
        "buy": np.ones((2, 2)),
        "ship": np.zeros((2, 4)),
        "sell": np.array([[0.5, 0.5], [1.5, 0.5]]),
    }
    (residual,) = session.run(["residual"], feed)
    assert residual[0] < 1e-3 < residual[1]


def test_model_py_stands_alone_and_keeps_users_text_as_text(exported):
    _, bundle, *_ = exported
    tree = ast.parse(bundle.files["model.py"])
    imported = {
        (node.module if isinstance(node, ast.ImportFrom) else node.names[0].name).split(".")[0]
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom)
    }
    assert imported - sys.stdlib_module_names == {"pyomo"}
    assert "__import__" not in {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    source = runpy.run_path(str(bundle.path / "model.py"))
    assert source["PLANT"] == bundle.design.plant.name
    assert all(param.mutable for param in source["build_model"]().component_objects(pyo.Param))


@pytest.mark.parametrize("time", ["2026-03-29T01:58", "2026-10-25T02:58+02:00", "2026-06-03T12:27"])
def test_model_py_keeps_the_controllers_clock(awkward, time):
    from datetime import datetime

    need_ipopt()
    source, measured = runpy.run_path(str(awkward.bundle / "model.py")), {"value": 4.5, "load": 0.6}
    move = Controller.load(awkward.bundle).step(measured | {"range": 0.7}, time)
    model = source["build_model"]()
    source["set_inputs"](model, measured | {"range_past": 0.7}, datetime.fromisoformat(time))
    assert source["solve"](model)["range_"] == pytest.approx(move.actions["range"], abs=1e-5)


@pytest.mark.parametrize(
    ("writer", "fault", "message"),
    [
        ("model_source", lambda source: source.replace("0.95 *", "0.951 *"), "model.py is off"),
        ("model_source", lambda source: source.replace("+ 1e-4", "+ 1"), "sets its Params wrongly"),
    ],
)
def test_a_faulty_export_fails_and_leaves_the_old_bundle(
    tmp_path, awkward, monkeypatch, writer, fault, message
):
    export(awkward.run, tmp_path / "bundle")
    before, original = read_bundle(tmp_path / "bundle").files, getattr(exporter, writer)

    monkeypatch.setattr(exporter, writer, lambda *arguments: fault(original(*arguments)))
    with pytest.raises(ExportError, match=message):
        export(awkward.run, tmp_path / "bundle")
    assert read_bundle(tmp_path / "bundle").files == before
