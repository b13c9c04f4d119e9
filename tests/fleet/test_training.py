"""What a fleet trains, keeps and skips. Tasks run in this process, to save starting workers."""

import json
import shutil
from concurrent.futures import Future
from pathlib import Path

import pytest
from click.testing import CliRunner
from filelock import FileLock

import iac_control
from iac_control import InputError, train_fleet
from iac_control.cli import main
from iac_control.fleet.local import Processes
from iac_control.fleet.task import Reply, perform
from iac_control.store.bundle import read_bundle
from iac_control.store.run import read_run

TABLE = "site,logs,goal\nnorth,a.csv,5\n"


def run_here(patch):
    """Has tasks performed at once. Returns the list to which their steps are added."""
    steps = []

    def submit(_, task):
        steps.append(task.step)
        (future := Future()).set_result(perform(task))
        return future

    patch.setattr(Processes, "submit", submit)
    return steps


@pytest.fixture(scope="module")
def first(lay_out, tmp_path_factory):
    folder = lay_out(tmp_path_factory.mktemp("first"))
    (folder / "sites.csv").write_text(TABLE)
    with pytest.MonkeyPatch.context() as patch:
        run_here(patch)
        train_fleet(folder / "tank.toml", folder / "sites.csv", folder / "out", iterations=0)
    return folder


@pytest.fixture
def steps(first, tmp_path, monkeypatch):
    """Works in a copy of a finished fleet, which so is also one that has been moved."""
    shutil.copytree(first, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return run_here(monkeypatch)


def again(**settings):
    return train_fleet("tank.toml", "sites.csv", "out", **{"iterations": 0} | settings).results[0]


def command(*more):
    words = ["fleet", "tank.toml", "sites.csv", "--out", "out", "--set", "iterations=0", *more]
    return CliRunner().invoke(main, words)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def test_a_finished_site_is_skipped_and_still_reported(steps):
    before = contents("out/north")
    edit("tank.toml", "format = 1", "format = 1  # a remark changes nothing")
    Path("a.csv").touch()
    result, verdict = again(), read_bundle("out/north/bundle").verdict
    assert (steps, result.skipped, contents("out/north")) == ([], True, before)
    assert (result.verdict, result.saving) == (verdict.decision, verdict.replay.gain_over_logged)
    row = command().stdout.splitlines()[1]
    assert row.startswith(f"north   {verdict.decision}") and row.endswith("unchanged")
    assert f"{result.saving.mean:.3g} ({result.saving.low:.3g} to" in row


@pytest.mark.parametrize(
    ("change", "settings", "step"),
    [
        (lambda: edit("sites.csv", ",5", ",6"), {}, "training"),
        (lambda: edit("tank.toml", "horizon = 5", "horizon = 6"), {}, "training"),
        (lambda: shutil.copy("b.csv", "a.csv"), {}, "training"),
        (lambda: None, {"seed": 1}, "training"),
        (lambda: edit("out/north/run/parameters.json", "8", "7"), {}, "training"),
        (lambda: edit("out/north/run/run.json", '"seed": 0', '"seed": 1'), {}, "training"),
        (lambda: edit("out/north/site.json", "{", ""), {}, "training"),
        (lambda: shutil.rmtree("out/north/bundle"), {}, "export"),
        (lambda: edit("out/north/bundle/model.py", "north", "south"), {}, "export"),
    ],
)
def test_a_change_is_noticed_and_a_failure_harms_nothing(
    steps, monkeypatch, change, settings, step
):
    def fail(*_, **__):
        raise ZeroDivisionError("by design")

    monkeypatch.setattr(iac_control, "train", fail)
    monkeypatch.setattr(iac_control, "export", fail)
    change()
    before, result = contents("out/north"), again(**settings)
    assert (steps, result.status, result.bundle) == ([step], f"{step} failed", None)
    assert result.cause.startswith("ZeroDivisionError: by design.")
    assert (result.verdict is None) == (step == "training")
    assert contents("out/north") == before


def test_a_failed_export_keeps_the_new_run_and_is_all_that_is_repeated(steps, monkeypatch):
    def refuse(*_):
        raise iac_control.ExportError("model.py differs.")

    edit("sites.csv", ",5", ",6")
    with monkeypatch.context() as patch:
        patch.setattr(iac_control, "export", refuse)
        done = command()
    assert done.exit_code == 1
    assert (
        "north: export failed: model.py differs. Its run is kept in out/north/run. "
        "out/north/bundle still holds an earlier bundle."
    ) in done.stdout
    assert read_run("out/north/run").design.plant.constants["goal"] == 6
    assert read_bundle("out/north/bundle").design.plant.constants["goal"] == 5
    assert again().status == "finished"
    assert steps == ["training", "export", "export"]
    assert read_bundle("out/north/bundle").design.plant.constants["goal"] == 6


def test_each_combination_of_settings_has_a_folder(steps, monkeypatch):
    tasks = []

    def submit(_, task):
        tasks.append((str(task.run), task.settings.method, task.settings.seed))
        (future := Future()).set_result(Reply(cause="left out"))
        return future

    monkeypatch.setattr(Processes, "submit", submit)
    done = command("--seed", "0,1", "--seed", "01", "--method", "RP,obac", "--json")
    pairs = [(method, seed) for method in ("rp", "obac") for seed in (0, 1)]
    assert sorted(tasks) == sorted((f"out/north/method-{m}_seed-{s}/run", m, s) for m, s in pairs)
    results = json.loads(done.stdout)["results"]
    assert [result["settings"] for result in results] == [
        {"method": m, "seed": s} for m, s in pairs
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--set", "iteratons=3"], "Did you mean 'iterations'"),
        (["--set", "workers=3"], "unknown key 'workers'"),
        (["--set", "cloning=0,5"], "could be one number or two"),
        (["--workers", "0"], "workers: expected a whole number from 1"),
        (["--out", "a.csv"], "is not a writable folder"),
        (["--ray", "auto"], "expected the head's HOST:PORT"),
        (["--ray", "local"], "expected the head's HOST:PORT"),
    ],
)
def test_a_bad_argument_is_told_before_any_training(steps, words, message):
    done = command(*words)
    assert (done.exit_code, steps) == (2, [])
    assert message in done.stderr


def test_a_folder_of_other_files_is_left_alone(steps):
    Path("sites.csv").write_text("site,logs\nnorth,b.csv\nsouth,a.csv\n")
    Path("out/south/bundle").mkdir(parents=True)
    Path("out/south/bundle/notes.txt").touch()
    with pytest.raises(InputError, match="holds other files"):
        again()
    assert steps == []


def test_two_fleets_do_not_share_a_folder(steps):
    with FileLock("out/.lock"), pytest.raises(InputError, match="another fleet"):
        again()
