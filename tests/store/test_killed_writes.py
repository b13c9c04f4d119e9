"""SIGKILL before each change that a write makes to the file system."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from iac_control.store.bundle import MANIFEST, read_bundle
from iac_control.store.folders import checksum, write_folder


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def create_small_bundle(source, directory, changes):
    """Write only the required files of the bundle `source`, with `changes`, to `directory`."""
    names = ("plant.json", "parameters.json", "model.py")
    files = {name: (source / name).read_bytes() for name in names} | changes
    manifest = json.loads((source / MANIFEST).read_text())
    manifest |= {"critic": None, "checksums": {n: checksum(data) for n, data in files.items()}}
    write_folder(directory, files | {MANIFEST: json.dumps(manifest).encode()}, MANIFEST)
    return directory


@pytest.fixture
def bundle(trained_tank, tmp_path):
    return create_small_bundle(trained_tank.bundle, tmp_path / "source", {"added.txt": b"new"})


def run_killed_writes(bundle, template, output):
    script = Path(__file__).with_name("kill_writer.py")
    subprocess.run([sys.executable, script, bundle, template, output], check=True)
    return sorted(output.iterdir(), key=lambda path: int(path.name))


def test_a_killed_replacement_leaves_one_whole_bundle_and_the_users_file(bundle, tmp_path):
    changes = {"model.py": b"old", "obsolete.txt": b"old"}
    older = create_small_bundle(bundle, tmp_path / "template" / "bundle", changes)
    (older / "notes.txt").write_bytes(b"mine")
    versions = [read_bundle(older).files, read_bundle(bundle).files]
    files, version_indices = read_files(bundle), []
    for directory in run_killed_writes(bundle, older.parent, tmp_path / "output"):
        version_indices.append(versions.index(read_bundle(directory / "bundle").files))
        assert (directory / "bundle" / "notes.txt").read_bytes() == b"mine"
        write_folder(directory / "bundle", files, MANIFEST)
        assert read_files(directory / "bundle") == files | {"notes.txt": b"mine"}
        assert [path.name for path in directory.iterdir()] == ["bundle"]
    assert version_indices == sorted(version_indices)
    assert min(version_indices.count(0), version_indices.count(1)) > len(files)


def test_a_killed_first_write_leaves_nothing_that_the_next_does_not_remove(bundle, tmp_path):
    (template := tmp_path / "template").mkdir()
    files = read_files(bundle)
    *killed, finished = run_killed_writes(bundle, template, tmp_path / "output")
    assert len(killed) > len(files) and read_files(finished / "bundle") == files
    for directory in killed:
        if not (directory / "bundle").exists():
            write_folder(directory / "bundle", files, MANIFEST)
        assert read_files(directory / "bundle") == files
        assert [path.name for path in directory.iterdir()] == ["bundle"]
