"""Running a peer in its own environment, which is made on first use."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from harness import Row

from iac_control.simulators import simulator
from iac_control.simulators.closed_loop import write_log

ROOT, PEERS = Path(__file__).parents[1], Path(__file__).with_name("peers")
ENVIRONMENT = ROOT / ".venv-peers"
METHODS = ("BEAR", "AWAC", "CQL", "BCQ", "TD3+BC", "IQL", "mpcrl")


def install() -> None:
    subprocess.run([PEERS / "install", ENVIRONMENT], check=True)


def peer_command(script: str, *arguments: object) -> dict[str, object]:
    """The arguments of `subprocess.run` or `Popen` for a script of peers/, on one thread."""
    return {
        "args": [ENVIRONMENT / "bin" / "python", PEERS / script, *map(str, arguments)],
        "env": os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"},
        "stdout": subprocess.PIPE,
        "text": True,
    }


def answer(script: str, *arguments: object) -> Row:
    """What a script of peers/ prints last."""
    done = subprocess.run(**peer_command(script, *arguments), check=True)
    return json.loads(done.stdout.splitlines()[-1])


def peer(plant: str, method: str, seed: int, budget: float) -> Row:
    script = "mpc_q_learning.py" if method == "mpcrl" else "offline_rl.py"
    with tempfile.TemporaryDirectory() as folder:
        log, source = Path(folder, "log.csv"), simulator(plant)
        write_log(log, source, source.baseline(), seed)
        return answer(script, method, plant, log, seed, budget)
