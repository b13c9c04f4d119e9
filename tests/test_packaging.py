import os
import shutil
import subprocess
import sys
import zipfile

from support import ROOT


def test_the_demo_runs_from_a_wheel_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("iac_control", "cli"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    files = {str(path.relative_to(source)) for path in source.glob("*/**/*.*")}
    build = [
        sys.executable,
        "-m",
        "build",
        "--wheel",
        "--no-isolation",
        "--outdir",
        tmp_path,
        source,
    ]
    result = subprocess.run(build, check=True, capture_output=True, text=True)
    assert "absent from the `packages`" not in result.stdout + result.stderr
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
        wheel.extractall(site)
    assert packed == {f"iac_control/{name}" if name.startswith("cli/") else name for name in files}

    script = "from iac_control import cli; print(cli.__file__); cli.main(['demo'])"
    environment = os.environ | {"PYTHONPATH": str(site)}
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )
    where, *_, before, after = done.stdout.splitlines()
    assert where.startswith(str(site))
    assert float(before.split()[-1]) < 0.37 < 0.55 < float(after.split()[-1])


WITHOUT_UNIX = """
import os, signal, socket, sys

sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios", "onnxruntime"]))
for module, names in [
    (os, "chown fork geteuid getuid pread pwrite sched_getaffinity O_DIRECTORY O_NONBLOCK"),
    (signal, "SIGALRM SIGHUP SIGKILL alarm setitimer"),
    (socket, "AF_UNIX MSG_DONTWAIT"),
]:
    for name in names.split():
        vars(module).pop(name, None)

from iac_control import Controller, load_parameters

move = Controller.load(sys.argv[1], "piqp").step({"level": 5, "draw": 0.5})
print(move.status, "target" in load_parameters(sys.argv[1]))
"""


def test_the_runtime_needs_no_unix_interface_and_no_system_time_zones(trained_tank):
    """An unspecified text encoding is an error too, since it is not UTF-8 on Windows."""
    options = ["-X", "warn_default_encoding", "-W", "error::EncodingWarning"]
    result = subprocess.run(
        [sys.executable, *options, "-c", WITHOUT_UNIX, trained_tank.bundle],
        env=os.environ | {"PYTHONTZPATH": ""},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.stdout == "optimal True\n", result.stderr
