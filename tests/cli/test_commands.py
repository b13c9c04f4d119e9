import json
import shutil
import signal
import subprocess
import sys
import time

import pytest
from click.testing import CliRunner

from iac_control.cli import main
from iac_control.simulators import simulator
from support import EXAMPLES

PLANT = simulator("supply-chain").plant_file.read_text()
LOG = (EXAMPLES / "supply_chain.csv").read_text()
TRAIN = ["train", "plant.toml", "log.csv", "--out", "run"]


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plant.toml").write_text(PLANT)
    (tmp_path / "log.csv").write_text(LOG)
    return tmp_path


def test_simulate_train_export_evaluate_and_score():
    assert (
        command(
            "simulate", "supply-chain", "--log", "new.csv", "--plant", "new.toml", "--seed", 1
        ).exit_code
        == 0
    )
    trained = command(
        "train", "new.toml", "new.csv", "--out", "run", "--method", "OBAC", "--set", "iterations=24"
    )
    assert "Verdict: deploy" in trained.stdout
    assert "s left" in trained.stderr
    assert "Checked critic.onnx" in command("export", "run", "--out", "bundle").stdout
    assert (
        json.loads(command("evaluate", "bundle", "log.csv", "--json").stdout)["decision"]
        == "deploy"
    )
    costs = json.loads(command("simulate", "supply-chain", "--bundle", "bundle", "--json").stdout)
    assert costs["bundle"] < costs["baseline"] - 0.1


def test_no_improvement_is_said_and_is_no_error():
    result = command(*TRAIN, "--set", "iterations=0")
    assert result.exit_code == 0
    assert "the starting point is kept" in result.stdout


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        (
            "plant.toml",
            PLANT.replace("horizon", "horizen"),
            "plant.toml: mpc: unknown key 'horizen'",
        ),
        (
            "plant.toml",
            PLANT.replace("[-3, -3, -3, -3]", "[-3, -3]"),
            'mpc.terminal: in "q @ stock"',
        ),
        (
            "plant.toml",
            PLANT.replace('"sum_squares(P', '"-sum_squares(P'),
            "mpc.terminal: the term",
        ),
        ("plant.toml", PLANT.replace('"trade"', "\"exec('1')\""), "mpc.stage: in \"exec('1')\""),
        ("log.csv", LOG.replace("demand_2", "other"), "demand_2"),
        ("log.csv", "", "log.csv"),
        ("log.csv", LOG.splitlines()[0], "log.csv"),
    ],
    ids=["key", "shape", "convexity", "code", "column", "empty", "header only"],
)
def test_bad_input_gets_one_line_and_the_old_run_stays(folder, trained_tank, name, text, words):
    before = (shutil.copytree(trained_tank.run, folder / "run") / "run.json").read_bytes()
    (folder / name).write_text(text)
    result = command(*TRAIN)
    (message,) = result.output.strip().splitlines()
    assert result.exit_code == 2
    assert words in message
    assert (folder / "run" / "run.json").read_bytes() == before


def test_simulate_refuses_to_overwrite_and_to_run_another_plants_bundle(folder, trained_tank):
    assert command("simulate", "supply-chain", "--log", "log.csv").exit_code == 2
    assert (folder / "log.csv").read_text() == LOG
    assert (
        "not those of reactor"
        in command("simulate", "reactor", "--bundle", trained_tank.bundle).stderr
    )


def test_a_killed_training_carries_on_from_its_checkpoint(folder):
    arguments = [*TRAIN, "--set", "iterations=16", "--json"]
    with subprocess.Popen(
        [sys.executable, "-c", "from iac_control.cli import main; main()", *arguments]
    ) as process:
        while process.poll() is None and not (folder / "run.checkpoint.npz").exists():
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    resumed, whole = (json.loads(command(*arguments).stdout) for _ in range(2))
    assert resumed["checksums"]["parameters.json"] == whole["checksums"]["parameters.json"]


def test_help_imports_no_numerical_library():
    script = "import sys, iac_control.cli; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize("path", ["loop.html", "n" * 300 + ".html"], ids=["symlink loop", "long"])
@pytest.mark.parametrize(
    "template",
    [
        "demo --out {}",
        "init {}",
        "init log.csv --out {}",
        "check plant.toml {}",
        "train plant.toml log.csv --out {}",
        "train plant.toml log.csv --out run --from {}",
        "evaluate {} log.csv",
        "export run --out {}",
        "fleet plant.toml log.csv --out {}",
        "inspect {}",
        "diff {} run",
        "simulate supply-chain --log {}",
        "simulate supply-chain --plant {}",
        "run bundle --io {}",
        "loop status --io {}",
        "loop replay {}",
        "report state --out {}",
        "citylearn prepare data --out {}",
        "citylearn score data {}",
    ],
)
def test_an_unusable_path_gives_one_message_and_exit_code_2(folder, template, path):
    (folder / "loop.html").symlink_to("loop.html")
    result = command(*template.format(path).split())
    (message,) = result.output.strip().splitlines()
    assert result.exit_code == 2
    assert message.startswith(f"Error: {path}: ")
