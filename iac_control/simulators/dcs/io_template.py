"""Writing the IO.toml that reaches a simulated control system."""

import json
from collections.abc import Callable

from iac_control.plant.spec import Plant, labels
from iac_control.simulators.dcs.system import ACTION_KEYS


def format_io_file(
    plant: Plant, protocol_table: str, format_address: Callable[[str], str], period: str
) -> str:
    """Return the file's text. `format_address` turns a tag's name into its address, in TOML."""
    lines = ["format = 1", "", protocol_table, "", "[loop]", f"period = {json.dumps(period)}"]
    loop_keys = ["clock", "enable", "mode", "heartbeat"] + ["cost"] * bool(plant.cost.column)
    lines += [f"{key} = {format_address(key)}" for key in loop_keys]
    for table in ("states", "signals", "actions"):
        for name, variable in getattr(plant, table).items():
            if not getattr(variable, "measured", True):
                continue
            lines += ["", f"[{table}.{name if name.isascii() else json.dumps(name)}]"]
            for key in ACTION_KEYS if table == "actions" else ["read"]:
                suffix = f".{key}" * (table == "actions")
                addresses = (format_address(entry + suffix) for entry in labels({name: variable}))
                lines.append(f"{key} = [{', '.join(addresses)}]")
            lines += ["forecast = []"] * (getattr(variable, "forecast", "") == "given")
    return "\n".join(lines) + "\n"
