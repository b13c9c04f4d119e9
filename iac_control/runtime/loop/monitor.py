"""The critic and the model, watching. They raise alarms, and never act."""

from dataclasses import dataclass, field

import numpy as np
import onnxruntime

from iac_control.errors import InputError
from iac_control.plant.spec import spans
from iac_control.runtime.loop.drift import OneStep, RunningRms
from iac_control.runtime.move import Move
from iac_control.store.bundle import CRITIC, REMEDY, Bundle

BELLMAN = "Bellman residual"
_TRUSTED = 1e-3  # the critic's own residual, above which its figures mean nothing
_SAME = 1e-5  # of a working range: a move that differs by less was only rounded


@dataclass(frozen=True)
class Assessment:
    """A figure is NaN where it could not be had."""

    cost_to_go: float = np.nan
    extra_cost: float = np.nan
    """What the move applied since the last cycle costs over the one that was advised."""
    bellman_residual: float = np.nan
    drift: dict[str, float] = field(default_factory=dict)
    """Each watched error as a share of its limit."""
    alarms: list[str] = field(default_factory=list)


class Monitor:
    def __init__(self, bundle: Bundle, model: OneStep) -> None:
        design, drift = bundle.design, bundle.manifest.drift
        self._model, self._actions = model, spans(design.plant.actions)
        self._scale = design.scales(design.plant.actions)
        self._ports = bundle.manifest.critic
        self._critic = _session(bundle) if self._ports else None
        limits = dict(drift.model_error) if drift else {}
        self._states = list(limits)
        if self._critic and (limit := _compute_bellman_limit(bundle)):
            limits[BELLMAN] = limit
        self._names = list(limits)
        self._running = RunningRms(np.array([*limits.values()]), drift.memory if drift else 1)
        self._last: tuple[Move, float] | None = None

    def assess(
        self,
        move: Move | None,
        applied: np.ndarray | None,
        sound: dict[str, float] | None,
        cost: float,
    ) -> Assessment:
        """`applied` has been in force since the last cycle, and is None if that was not one
        sample ago. `sound` holds the measurements, unless one of them was rejected."""
        last, self._last = self._last, None
        cost_to_go = extra = residual = np.nan
        if move is not None and move.plan:
            cost_to_go = self._cost_to_go(move, self._advised(move))
        if move is not None and sound is not None:
            self._last = move, cost_to_go
            if last and applied is not None:
                before, advised = last
                followed = np.all(np.abs(applied - self._advised(before)) <= _SAME * self._scale)
                actual = advised if followed else self._cost_to_go(before, applied)
                acted, extra = self._model.acted(before, applied), actual - advised
                paid = self._model.cost(acted, move.situation)
                residual = self._model.bellman_residual(
                    np.array([cost]) if paid is None else paid,
                    np.array(actual),
                    np.array(cost_to_go),
                ).item()
                if self._names:
                    measured = np.array([[sound[name] for name in self._states]])
                    (missed,) = self._model.model_error(acted, move.situation, measured)
                    errors = np.r_[missed, residual]
                    self._running.add(errors[: len(self._names)])
        drift = dict(zip(self._names, self._running.level.tolist(), strict=True))
        alarms = [self._names[entry] for entry in np.flatnonzero(self._running.alarms)]
        return Assessment(cost_to_go, extra, residual, drift, alarms)

    def _advised(self, move: Move) -> np.ndarray:
        return np.hstack([move.actions[name] for name in self._actions])

    def _cost_to_go(self, move: Move, actions: np.ndarray) -> float:
        if self._critic is None or self._ports is None:
            return np.nan
        feed = move.inputs | {name: actions[at] for name, at in self._actions.items()}
        first, *_, last = self._ports.outputs
        value, residual = self._critic.run(
            [first.name, last.name], {name: values[None] for name, values in feed.items()}
        )
        return value.item() if residual.item() <= _TRUSTED else np.nan


def _compute_bellman_limit(bundle: Bundle) -> float | None:
    """Return the alarm limit on the Bellman residual, or None if it is not monitored.

    The stored limit is for the trained critic. A residual has two critic evaluations, so the
    limit grows by the error of both. A distilled critic's error has no bound beyond its samples.
    """
    drift, accuracy = bundle.manifest.drift, bundle.manifest.critic_accuracy
    if drift is None or not drift.bellman_residual or (accuracy and accuracy.distilled):
        return None
    max_error = accuracy.max_error if accuracy else 0.0
    return drift.bellman_residual + (1 + bundle.design.plant.cost.discount) * max_error


def _session(bundle: Bundle) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        return onnxruntime.InferenceSession(bundle.files[CRITIC], options, ["CPUExecutionProvider"])
    except Exception as error:  # its errors share no other base
        raise InputError(f"{bundle.path / CRITIC}: {error!s:.200}. {REMEDY}") from None
