"""Learn an MPC's parameters from plant logs, and deploy it with Pyomo and Ipopt."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from iac_control.errors import ExportError, InputError
    from iac_control.exports.bundle import export
    from iac_control.fleet.training import train_fleet
    from iac_control.learn.evaluation import evaluate
    from iac_control.learn.online import train_online
    from iac_control.learn.settings import Settings
    from iac_control.learn.training import train
    from iac_control.plant.file import load_plant
    from iac_control.runtime.controller import Controller
    from iac_control.runtime.move import Move, Status
    from iac_control.stacks.parameters import load_parameters

__all__ = [
    "Controller",
    "ExportError",
    "InputError",
    "Move",
    "Settings",
    "Status",
    "evaluate",
    "export",
    "load_parameters",
    "load_plant",
    "train",
    "train_fleet",
    "train_online",
]

# ONNX Runtime reports its use to its maker, unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Names load on first use, so that a deployed controller never imports the training stack.
_MODULES = {
    "Controller": "runtime.controller",
    "ExportError": "errors",
    "InputError": "errors",
    "Move": "runtime.move",
    "Settings": "learn.settings",
    "Status": "runtime.move",
    "evaluate": "learn.evaluation",
    "export": "exports.bundle",
    "load_parameters": "stacks.parameters",
    "load_plant": "plant.file",
    "train": "learn.training",
    "train_fleet": "fleet.training",
    "train_online": "learn.online",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
