"""The command on real worker processes, and on a real Ray cluster."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from subprocess import PIPE
from tempfile import TemporaryDirectory

import pytest

from iac_control import InputError, load_plant, train, train_fleet
from iac_control.store.bundle import read_bundle
from support import need

TABLE = "site,logs,goal\nnorth,a.csv,5\nsouth,b.csv,\nbroken,empty.csv,\n"
PATIENCE = 240


@contextmanager
def started(folder, out, *more, table=TABLE, env=None):
    (folder / "empty.csv").touch()
    (folder / f"{out}.csv").write_text(table)
    command = [sys.executable, "-c", "from iac_control.cli import main; main()", "fleet"]
    command += ["tank.toml", f"{out}.csv", "--out", out, "--set", "iterations=4", "--json", *more]
    options = {"stdout": PIPE, "stderr": PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(command, cwd=folder, env=env, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def results(process):
    printed, told = process.communicate(timeout=PATIENCE)
    assert printed and "Traceback" not in told, told
    return {result["site"]: result for result in json.loads(printed)["results"]}


def until(condition, process):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def workers(process):
    return Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()


def learned(bundle):
    return read_bundle(bundle).files["parameters.json"]


@pytest.fixture(scope="module")
def local(lay_out, tmp_path_factory):
    """Two workers, one of which is killed at its first site."""
    need(sys.platform == "linux", "Linux")
    folder = lay_out(tmp_path_factory.mktemp("fleet"))
    table = TABLE.replace("\n", "\ndoomed,c.csv,\n", 1)
    with started(folder, "local", "--workers", "2", table=table) as process:
        until(lambda: len(workers(process)) == 2, process)
        os.kill(int(workers(process)[0]), signal.SIGKILL)
        return folder, results(process), process.returncode


def test_a_bad_log_and_a_killed_worker_do_not_stop_the_rest(local):
    _, sites, code = local
    assert code == 1
    assert "worker process died (Killed)" in sites["doomed"]["cause"]
    assert sites["broken"]["cause"].startswith("empty.csv: the log is empty")
    assert sites["north"]["status"] == sites["south"]["status"] == "finished"


def test_a_site_gets_what_train_gives_its_own_plant_file(local, tmp_path):
    folder, sites, _ = local
    text = (folder / "tank.toml").read_text().replace("goal = 4", "goal = 5")
    (tmp_path / "north.toml").write_text(text)
    alone = train(
        load_plant(tmp_path / "north.toml"), folder / "a.csv", tmp_path / "run", iterations=4
    )
    bundle = read_bundle(folder / sites["north"]["bundle"])
    assert bundle.design.values["target"] == alone.parameters["target"] != 8
    assert bundle.verdict == alone.verdict


def test_ctrl_c_keeps_what_is_finished_and_leaves_no_worker(local):
    folder, table = local[0], "site,logs,goal\nnorth,a.csv,5\nsouth,b.csv,\n"
    with started(folder, "stopped", "--workers", "1", table=table) as process:
        assert process.stderr.readline().startswith("1 of 2: north")
        (worker,) = workers(process)
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate(timeout=PATIENCE)[1].strip() == "Aborted!"
    assert not Path(f"/proc/{worker}").exists()
    assert not (folder / "stopped/south/bundle").exists()
    assert learned(folder / "stopped/north/bundle") == learned(folder / "local/north/bundle")
    with started(folder, "stopped", table=table.removesuffix("south,b.csv,\n")) as process:
        assert (results(process)["north"]["skipped"], process.returncode) == (True, 0)


@pytest.fixture
def cluster():
    """The nodes' process, its address, their folder, and the environment in which to join them."""
    need(find_spec("ray"), "Ray")
    with TemporaryDirectory(ignore_cleanup_errors=True) as home:  # short, for Ray's sockets
        # Without this file the head asks cloud metadata services where it runs, even with usage
        # statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        env |= {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_AUTH_MODE": "token",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",  # or the head reports that they are off
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: loopback only
        }
        command = [sys.executable, Path(__file__).with_name("ray_nodes.py"), home]
        with subprocess.Popen(
            command, cwd=home, env=env, stdin=PIPE, stdout=PIPE, text=True
        ) as nodes:
            yield nodes, nodes.stdout.readline().strip(), Path(home), env


def test_ray_gives_the_local_result_although_a_node_is_killed(local, cluster):
    (folder, expected, _), (nodes, address, home, env) = local, cluster
    assert address.startswith("127.0.0.1:")
    # All paths are relative to a folder that the nodes do not work in, so they cannot read them.
    with started(folder, "ray", "--ray", address, env=env) as process:
        (task,) = until(lambda: list(home.glob("worker/iac-control-*")), process)
        print("kill", file=nodes.stdin, flush=True)
        sites = results(process)
    assert task.exists(), "a task that ends removes its folder"
    assert process.returncode == 1
    assert sites["broken"]["cause"] == expected["broken"]["cause"]
    for name in ("north", "south"):
        assert sites[name]["saving"] == expected[name]["saving"]
        assert learned(folder / sites[name]["bundle"]) == learned(folder / expected[name]["bundle"])


def test_an_address_where_nothing_listens_is_told(folder):
    (folder / "sites.csv").write_text("site,logs\nnorth,a.csv\n")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="nothing answers"):
            train_fleet("tank.toml", "sites.csv", "out", ray=f"127.0.0.1:{silent.getsockname()[1]}")


def test_the_fleet_itself_imports_neither_torch_nor_ray():
    script = "import sys, iac_control.fleet.training; print({'torch', 'ray'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
