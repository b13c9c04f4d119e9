"""From one cycle's samples to a plan: checks, substitute values, and a solve with a deadline."""

import asyncio
import logging
import time
from collections import Counter
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from iac_control.plant.spec import spans
from iac_control.runtime.limits import Limits
from iac_control.runtime.loop.checks import MeasurementChecks
from iac_control.runtime.loop.drift import OneStep, outlook
from iac_control.runtime.loop.shelf import Active
from iac_control.runtime.loop.tag_mapping import Samples, TagMapping
from iac_control.runtime.loop.worker import Worker
from iac_control.runtime.move import Move, Status


@dataclass(frozen=True)
class Advice:
    fault: str = ""
    """Why there is no plan."""
    status: Status = Status.BAD_INPUT
    move: Move | None = None
    plan: np.ndarray | None = None
    """The actions, of shape (horizon, entry_count)."""
    measured: dict[str, float] = field(default_factory=dict)
    rejected: dict[str, str] = field(default_factory=dict)
    substitutes: dict[str, float] = field(default_factory=dict)
    """The predictions that replaced rejected measurements."""
    solve: Future[Move] | None = None
    """A solve that timed out may still be running."""


class CyclePlanner:
    def __init__(self, mapping: TagMapping, active: Active) -> None:
        self._mapping, self.checks = mapping, MeasurementChecks(mapping, active.controller.design)
        self._measured, self._actions = spans(mapping.measured), spans(mapping.plant.actions)
        self._rejection_counts = Counter[str]()
        self._last: tuple[OneStep, Move] | None = None
        self.worker = Worker()

    async def compute_advice(
        self,
        active: Active,
        samples: Samples,
        setpoints: np.ndarray,
        limits: Limits,
        sample_timestamp: float,
        elapsed: int,
        deadline: float,
    ) -> Advice:
        """Solve until `deadline`, on the monotonic clock.

        `elapsed` sample times have passed since the last call, and `setpoints` are in force.
        """
        last, self._last = self._last if elapsed == 1 else None, None
        predicted = last[0].expected(last[1], setpoints) if last else None
        checked, names = self.checks.check_samples(samples, predicted, elapsed), self.checks.names
        forecasts, forecast_faults = self._parse_forecasts(samples, last[1] if last else None)
        rejected = {names[i]: fault for i, fault in checked.faults.items()} | forecast_faults
        self._rejection_counts = Counter({n: self._rejection_counts[n] + 1 for n in rejected})
        measured = {
            n: v for n, v in zip(names, checked.values.tolist(), strict=True) if np.isfinite(v)
        }
        advice = Advice(measured=measured, rejected=rejected)
        for name, count in self._rejection_counts.items():
            if predicted is None or count > self._mapping.io.loop.stand_in_cycles:
                return replace(advice, fault=f"{name}: {rejected[name]}")
        if self.worker.is_busy:
            return replace(advice, fault="an earlier solve has not ended", status=Status.LATE)

        values = checked.values.copy()
        if predicted is not None:
            values[list(checked.faults)] = predicted[list(checked.faults)]
        step = partial(
            active.controller.step,
            {name: values[entries] for name, entries in self._measured.items()}
            | {name: setpoints[entries] for name, entries in self._actions.items()},
            sample_timestamp,
            forecasts,
            limits={n: (limits.low[i], limits.high[i]) for n, i in self._actions.items()},
            deadline=deadline - time.monotonic(),
        )
        solve = asyncio.get_running_loop().run_in_executor(self.worker, step)
        substitutes = {names[index]: float(values[index]) for index in checked.faults}
        advice = replace(advice, substitutes=substitutes, solve=self.worker.latest)
        try:
            move = await asyncio.wait_for(solve, deadline - time.monotonic())
        except TimeoutError:
            return replace(advice, fault="no solver finished in time", status=Status.LATE)
        except Exception as error:
            logging.getLogger(__name__).exception("the controller raised an error")
            return replace(advice, fault=f"the solve raised {error!r}", status=Status.FAILED)
        self._last, advice = (active.model, move), replace(advice, status=move.status, move=move)
        if not move.plan:
            return replace(advice, fault=move.detail.partition(";")[0])
        plan = np.column_stack([move.plan[name] for name in self._actions])
        plan[0] = np.hstack([move.actions[name] for name in self._actions])
        return replace(advice, plan=plan)

    def _parse_forecasts(
        self, samples: Samples, last: Move | None
    ) -> tuple[dict[str, np.ndarray], dict[str, str]]:
        """Return the forecasts, with that of `last` in place of a bad one, and their faults."""
        plant, forecasts, faults = self._mapping.plant, {}, {}
        for name, columns in spans(plant.signals).items():
            if not (parts := [samples[p] for p in self._mapping.io.signals[name].forecast or []]):
                continue
            if not (fault := self.checks.check_forecast(name, parts)):
                values = np.concatenate([part.value for part in parts])
                forecasts[name] = values.reshape(-1, plant.signals[name].width)
                continue
            faults[f"the forecast of {name}"] = fault
            if last is not None:
                forecasts[name] = outlook(last)[:, columns]
        return forecasts, faults
