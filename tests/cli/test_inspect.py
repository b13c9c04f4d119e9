"""`inspect` and `diff`."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest
from click.testing import CliRunner

from iac_control.cli import main
from iac_control.store.run import read_run, write_run
from support import MARKUP


def call(*arguments, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == code, result.output
    return result.output


@pytest.mark.parametrize("kind", ["run", "bundle"])
def test_inspect_shows_what_the_folder_holds(waterworks, kind):
    folder = getattr(waterworks, kind)
    written = json.loads((folder / "parameters.json").read_text())["parameters"]
    shown, text = json.loads(call("inspect", folder, "--json")), call("inspect", folder)
    assert shown["kind"] == kind
    assert all(shown["parameters"][name]["value"] == written[name]["value"] for name in written)
    assert f"A {kind} of 'waterworks'" in text
    assert f"Verdict: {shown['verdict']['decision']}" in text
    assert "{:.4g}, {:.4g}  (in 'm')".format(*written["target"]["value"]) in text


def test_inspect_shows_the_error_of_a_bundles_critic(waterworks):
    accuracy = json.loads(call("inspect", waterworks.bundle, "--json"))["critic_accuracy"]
    text = call("inspect", waterworks.bundle)
    assert f"Critic: exact. On {accuracy['sample_count']} states" in text
    assert f"its largest is {accuracy['max_error']:.3g}" in text


def test_a_line_break_in_a_name_stays_on_its_line(awkward):
    assert repr(MARKUP) in call("inspect", awkward.run).splitlines()[0]


def test_a_run_and_its_bundle_are_the_same_controller(waterworks):
    assert call("diff", waterworks.run, waterworks.bundle) == "They are the same controller.\n"


def test_diff_finds_a_changed_number_and_a_changed_limit(waterworks, tmp_path):
    run = read_run(waterworks.run)
    plant, price = run.design.plant, run.parameters["price"].copy()
    price[7] = 0.875
    flow = plant.actions["flow"].model_copy(update={"rate": 12.0})
    design = replace(
        run.design,
        plant=plant.model_copy(update={"actions": {"flow": flow}}),
        values=run.parameters | {"price": price},
    )
    record = {key: value for key, value in run.record if key not in ("format", "checksums")}
    write_run(tmp_path / "new", design, run.critic, run.samples, **record)
    found = json.loads(call("diff", waterworks.bundle, tmp_path / "new", "--json"))
    assert not found["same_controller"]
    assert found["plant"] == [{"key": "actions.flow.rate", "old": 15, "new": 12}]
    (change,) = found["parameters"]
    assert change["changed"] == 1
    assert change["largest"] == {"key": "price[7]", "old": run.parameters["price"][7], "new": 0.875}
    assert "-> 0.875  (the largest of 1 changes in 24" in call("diff", run.path, tmp_path / "new")


def test_diff_of_two_plants_lists_what_came_and_went(waterworks, awkward):
    text = call("diff", waterworks.run, awkward.run)
    assert all(line in text for line in ("P: removed", "größe: added", "mpc.horizon: 8 -> 5"))


def test_a_wrong_path_exits_2(waterworks, tmp_path):
    assert "neither a run nor a bundle" in call("inspect", tmp_path, code=2)
    assert "neither a run nor a bundle" in call("diff", waterworks.run, tmp_path / "none", code=2)


def test_neither_imports_torch(waterworks):
    code = (
        "import sys; from iac_control.cli import main; path = sys.argv[1]\n"
        "for words in ['inspect', path], ['diff', path, path]: main(words, standalone_mode=False)\n"
        "sys.exit('torch' in sys.modules or 'cvxpy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, waterworks.bundle]).returncode == 0
