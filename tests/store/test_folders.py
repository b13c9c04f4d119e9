import json
import os
import shutil
from pathlib import Path

import pytest

from iac_control import Controller, InputError, export
from iac_control.store.folders import checksum, read_file, write_folder
from iac_control.store.schemas import schema_files
from support import ROOT


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def bundle(trained_tank, tmp_path):
    return Path(shutil.copytree(trained_tank.bundle, tmp_path / "bundle"))


def rewrite(bundle, name, change, *, reseal=False):
    document = json.loads((bundle / name).read_text())
    change(document)
    (bundle / name).write_text(json.dumps(document))
    if reseal:
        digest = {name: checksum((bundle / name).read_bytes())}
        rewrite(bundle, "manifest.json", lambda manifest: manifest["checksums"].update(digest))


def test_the_committed_schemas_are_those_of_the_models():
    for name, text in schema_files().items():
        assert (ROOT / "schemas" / name).read_text() == text, "run scripts/write_schemas.py"


@pytest.mark.parametrize(
    "name", ["plant.json", "parameters.json", "model.py", "critic.onnx", "manifest.json"]
)
@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda path: os.truncate(path, 200)], ids=["missing", "cut"]
)
def test_a_damaged_bundle_is_refused_by_name(bundle, name, damage):
    damage(bundle / name)
    with pytest.raises(InputError, match=name):
        Controller.load(bundle)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"value": 6.0}, "test vector"),
        ({"value": 60.0}, "outside its bounds"),
        ({"value": [1, 2]}, "shape"),
    ],
)
def test_edited_parameters_are_caught_even_with_a_new_checksum(bundle, change, message):
    rewrite(
        bundle,
        "parameters.json",
        lambda file: file["parameters"]["target"].update(change),
        reseal=True,
    )
    with pytest.raises(InputError, match=message):
        Controller.load(bundle)


def test_a_later_format_asks_for_an_upgrade(bundle):
    rewrite(bundle, "manifest.json", lambda manifest: manifest.update(format=2))
    with pytest.raises(InputError, match="Upgrade"):
        Controller.load(bundle)


def test_loading_runs_no_file_of_the_bundle(bundle):
    (bundle / "model.py").write_text("raise SystemExit('model.py was run')")
    digest = {"model.py": checksum((bundle / "model.py").read_bytes())}
    rewrite(bundle, "manifest.json", lambda manifest: manifest["checksums"].update(digest))
    assert Controller.load(bundle).step({"level": 4, "draw": 0.5}).status == "optimal"


def test_a_run_and_a_bundle_are_never_mistaken_for_each_other(trained_tank, bundle):
    before = contents(trained_tank.run)
    with pytest.raises(InputError, match="export it first"):
        Controller.load(trained_tank.run)
    with pytest.raises(InputError, match="not a run"):
        export(bundle, bundle)
    with pytest.raises(InputError, match="left as it is"):
        export(trained_tank.run, trained_tank.run)
    assert contents(trained_tank.run) == before


def written(folder, **files):
    marker = json.dumps({"provenance": {}, "checksums": dict.fromkeys(files)}).encode()
    write_folder(folder, files | {"marker": marker}, "marker")


def test_writing_again_keeps_the_users_own_files_and_drops_ours(tmp_path):
    written(tmp_path / "out", old=b"1", data=b"1")
    (tmp_path / "out" / "notes").mkdir()
    with (tmp_path / "out" / "notes" / "data").open("wb") as still_open:
        written(tmp_path / "out", data=b"2")
        still_open.write(b"mine")
    found = contents(tmp_path)
    assert found.pop("out/marker")
    assert found == {"out/data": b"2", "out/notes/data": b"mine"}


def test_another_programs_manifest_does_not_make_a_bundle(tmp_path, trained_tank, monkeypatch):
    (tmp_path / "manifest.json").write_text('{"name": "my app"}')
    (tmp_path / "model.py").write_text("mine")
    with pytest.raises(InputError, match="left as it is"):
        export(trained_tank.run, tmp_path)
    assert (tmp_path / "model.py").read_text() == "mine"
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    with pytest.raises(InputError, match="working folder"):
        export(trained_tank.run, ".")


@pytest.mark.parametrize(("failing", "call_number"), [("fsync", 2), ("rename", 1)])
def test_a_write_that_fails_leaves_the_old_folder_whole(
    tmp_path, monkeypatch, failing, call_number
):
    written(tmp_path / "out", data=b"1")
    before = contents(tmp_path)
    real, calls = getattr(os, failing), []

    def fail_one_call(*arguments):
        calls.append(arguments)
        if len(calls) == call_number:
            raise OSError(28, "No space left on device")
        return real(*arguments)

    monkeypatch.setattr(os, failing, fail_one_call)
    with pytest.raises(InputError, match="No space left"):
        written(tmp_path / "out", data=b"2")
    assert contents(tmp_path) == before


def test_a_file_that_cannot_be_replaced_is_read_from_the_pending_directory(tmp_path, monkeypatch):
    written(tmp_path / "out", data=b"1")

    def deny_access(*arguments):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(os, "replace", deny_access)
    with pytest.raises(InputError, match="repeat the command"):
        written(tmp_path / "out", data=b"2")
    assert read_file(tmp_path / "out" / "data", "") == b"2"


def test_a_users_file_with_the_name_of_a_new_file_is_not_overwritten(tmp_path):
    written(tmp_path / "out", data=b"1")
    (tmp_path / "out" / "extra").write_bytes(b"mine")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="extra: marker does not list this file"):
        written(tmp_path / "out", data=b"2", extra=b"ours")
    assert contents(tmp_path) == before


def test_the_longest_valid_name_can_be_written_twice(tmp_path):
    for content in (b"1", b"2"):
        written(tmp_path / ("n" * 255), data=content)
    assert (tmp_path / ("n" * 255) / "data").read_bytes() == b"2"


@pytest.mark.parametrize("name", ["loop", "loop/out", "n" * 300, f"absent/{'n' * 300}"], ids=len)
def test_an_unusable_output_path_is_an_input_error(tmp_path, trained_tank, name):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(InputError, match="the path is not usable"):
        export(trained_tank.run, tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["loop"]
