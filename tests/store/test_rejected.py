"""A run or bundle whose verdict is "do not deploy"."""

import json
import shutil

import pytest
from click.testing import CliRunner

from iac_control import Controller, InputError, load_parameters
from iac_control.cli import main
from iac_control.runtime.loop.shelf import Active
from iac_control.store.bundle import read_bundle

REFUSAL = r'"do not deploy"\. It costs more\. .*override_verdict=True'


def copy_with_verdict(trained, directory, decision):
    for name, marker in (("run", "run.json"), ("bundle", "manifest.json")):
        path = shutil.copytree(getattr(trained, name), directory / name) / marker
        record = json.loads(path.read_text())
        record["verdict"] |= {"decision": decision, "reasons": ["It costs more."]}
        path.write_text(json.dumps(record))
    return directory


@pytest.fixture
def rejected(trained_tank, tmp_path):
    return copy_with_verdict(trained_tank, tmp_path, "do not deploy")


def test_a_controller_needs_the_override(rejected):
    with pytest.raises(InputError, match=REFUSAL):
        Controller.load(rejected / "bundle")
    with pytest.raises(InputError, match=REFUSAL):
        Controller.from_bundle(read_bundle(rejected / "bundle"))
    controller = Controller.load(rejected / "bundle", override_verdict=True)
    assert controller.step({"level": 4, "draw": 0.5}).status == "optimal"


@pytest.mark.parametrize("name", ["run", "bundle", "run/parameters.json", "bundle/parameters.json"])
def test_parameters_need_the_override(rejected, name):
    (link := rejected / "link").symlink_to(rejected / name)
    for path in (rejected / name, link):
        with pytest.raises(InputError, match=REFUSAL):
            load_parameters(path)
        assert "target" in load_parameters(path, override_verdict=True)


def test_another_programs_manifest_is_no_verdict(rejected):
    shutil.copy(rejected / "bundle" / "parameters.json", rejected)
    (rejected / "manifest.json").write_text('{"name": "dashboard"}')
    assert load_parameters(rejected / "parameters.json").verdict is None


def test_an_inconclusive_verdict_needs_no_override(trained_tank, tmp_path):
    bundle = copy_with_verdict(trained_tank, tmp_path, "not shown to be better") / "bundle"
    assert Controller.load(bundle).bundle.verdict == load_parameters(bundle).verdict


def test_the_loop_loads_it_for_advice_only(rejected):
    active = Active.of(read_bundle(rejected / "bundle"), "piqp", overridden=False)
    assert "do not deploy" in active.barred


@pytest.mark.parametrize("template", ["inspect {0}/bundle", "export {0}/run --out {0}/again"])
def test_it_can_be_inspected_and_exported(rejected, template):
    result = CliRunner().invoke(main, [word.format(rejected) for word in template.split()])
    assert result.exit_code == 0 and "do not deploy" in result.stdout
