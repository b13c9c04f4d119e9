"""How much faster a fleet trains on two local workers than on one, start-up included.

    python benchmarks/fleet.py [--sites N]

It times the whole command, with default settings. Run it on two idle cores.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "fleet"
COMMAND = [sys.executable, "-c", "from iac_control.cli import main; main()", "fleet"]


def timed(table: Path, out: Path, workers: int) -> float:
    began = time.perf_counter()
    subprocess.run(
        [*COMMAND, EXAMPLE / "tank.toml", table, "--out", out, "--workers", str(workers)],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    return time.perf_counter() - began


def parameters(out: Path) -> list[bytes]:
    return [path.read_bytes() for path in sorted(out.glob("*/bundle/parameters.json"))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=8)
    sites = parser.parse_args().sites
    with tempfile.TemporaryDirectory() as scratch:
        table, one, two = (Path(scratch, name) for name in ("sites.csv", "one", "two"))
        rows = [f'tank {n},"{EXAMPLE / "north.csv"}",{3 + 2 * n / sites}' for n in range(sites)]
        table.write_text("\n".join(["site,logs,goal", *rows, ""]))
        # Two workers go first, so that a cold disk cache counts against them.
        together, alone = timed(table, two, 2), timed(table, one, 1)
        same = parameters(one) == parameters(two)
    print("| Sites | One worker | Two workers | Speed-up | Same parameters |")
    print("|---|---|---|---|---|")
    print(f"| {sites} | {alone:.1f} s | {together:.1f} s | {alone / together:.2f} | {same} |")


if __name__ == "__main__":
    main()
