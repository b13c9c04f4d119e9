"""How fast iac-control is, beside do-mpc, cvxpylayers and mpcrl. Prints Markdown tables."""

import argparse
import platform
import re
import time
from importlib.metadata import version
from pathlib import Path

import speed_commands
import speed_layer
import speed_online
import speed_sizes
import speed_tour

SECTIONS = {
    "online": speed_online.main,
    "layer": speed_layer.main,
    "horizon": speed_sizes.horizons,
    "large": speed_sizes.large,
    "refusal": speed_sizes.refusals,
    "commands": speed_commands.commands,
    "tour": speed_tour.main,
    "train": speed_commands.training,
    "mpcrl": speed_commands.beside_mpcrl,
}
SLOW = ("large",)  # half an hour
LIBRARIES = ("piqp", "daqp", "cyipopt", "cvxpylayers")


def hardware() -> str:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    libraries = ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    processor = named[1] if named else platform.machine()
    return f"One core of an {processor}; Python {platform.python_version()}, {libraries}.\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sections",
        nargs="*",
        help=f"any of {', '.join(SECTIONS)}; by default all but {', '.join(SLOW)}",
    )
    wanted = parser.parse_args().sections or [name for name in SECTIONS if name not in SLOW]
    if unknown := set(wanted) - set(SECTIONS):
        parser.error(f"there is no section {', '.join(unknown)}")
    print(hardware())
    for name in wanted:
        began = time.monotonic()
        SECTIONS[name]()
        print(f"<!-- {name} took {time.monotonic() - began:.0f} s -->\n", flush=True)


if __name__ == "__main__":
    main()
