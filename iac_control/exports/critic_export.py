"""Choosing a bundle's critic: the exact one if it is fast and accurate, or else a distilled one."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnxruntime

from iac_control.errors import ExportError
from iac_control.exports.admm import get_round_limit, optimal_value
from iac_control.exports.critic_samples import append_actions, augment_samples
from iac_control.exports.distillation import distil_value
from iac_control.exports.onnx_critic import critic_model, critic_ports
from iac_control.learn.critic import Critic
from iac_control.plant.inputs import from_named, named
from iac_control.plant.spec import spans
from iac_control.store.bundle import CriticAccuracy, CriticPorts
from iac_control.store.run import Run

CRITIC_LIMIT = 0.01  # of the critic's range
_MAX_VARIABLE_COUNT = 2_000  # building the exact critic takes dense factorisations of this size
_MIN_ROUND_COUNT = 25  # ADMM seldom converges in fewer
_HOLDOUT_STRIDE = 4  # every fourth sample of the run only measures the distilled critic's error
_SOLVE_BUDGET = 600_000  # QP variables, summed over the synthetic samples
_SYNTHETIC_SAMPLE_RANGE = (100, 2_000)


@dataclass(frozen=True)
class ExportedCritic:
    """The fields other than `note` are None if no critic could be built."""

    model: bytes | None = None
    ports: CriticPorts | None = None
    accuracy: CriticAccuracy | None = None
    note: str | None = None


def export_critic(run: Run, progress: Callable[[str, float], None]) -> ExportedCritic:
    """Build and measure the ONNX critic of `run`. A failure is recorded in `note`, not raised."""
    try:
        return _CriticExporter(run, progress).export()
    except Exception as error:  # the critic only monitors, and onnxruntime's errors share no base
        logging.getLogger(__name__).debug("The critic could not be exported", exc_info=True)
        return ExportedCritic(note=f"{type(error).__name__}: {error!s:.300}")


class _CriticExporter:
    def __init__(self, run: Run, progress: Callable[[str, float], None]) -> None:
        progress("Evaluating the trained critic", 0.5)
        design, self._progress = run.design, progress
        self._critic, self._weights = critic, weights = Critic.from_file(design, run.critic)
        self._qps, self._ports = (critic.pinned.qp, critic.free.qp), critic_ports(design)
        situations, actions = from_named(design, run.samples.inputs), np.array(run.samples.actions)
        self._samples = append_actions(design, situations, actions)
        self._feed = named(design, situations)
        self._feed |= {name: actions[:, at] for name, at in spans(design.plant.actions).items()}
        (q, has_q), (v, has_v) = critic.q(weights, self._samples), critic.v(weights, situations)
        self._expected = np.column_stack([q, v])
        self._rows = np.flatnonzero(has_q & has_v & np.isfinite(q + v))
        if not len(self._rows):
            raise ExportError(f"the trained critic has a value in none of {len(q)} samples")
        self._range = float(np.ptp(self._expected[self._rows])) or 1.0

    def export(self) -> ExportedCritic:
        try:
            return self._export_exact()
        except (ExportError, np.linalg.LinAlgError) as error:
            return self._export_distilled(f"The exact critic was rejected: {error}.")

    def _export_exact(self) -> ExportedCritic:
        size = self._critic.free.qp.size
        if size > _MAX_VARIABLE_COUNT or min(map(get_round_limit, self._qps)) < _MIN_ROUND_COUNT:
            raise ExportError(f"it would be too slow on this problem of {size:,} variables")
        self._progress("Building the exact critic", 0.55)
        model = critic_model(self._critic, self._weights, self._ports, [optimal_value] * 2)

        def report(fraction: float) -> None:
            self._progress("Checking the exact critic", 0.6 + 0.1 * fraction)

        errors = self._measure_errors(model, self._rows, CRITIC_LIMIT, report)
        return ExportedCritic(model, self._ports, self._summarize_errors(errors, distilled=False))

    def _export_distilled(self, note: str) -> ExportedCritic:
        holdout = self._rows[::_HOLDOUT_STRIDE]
        training = np.setdiff1d(np.arange(len(self._samples)), holdout)
        count = np.clip(_SOLVE_BUDGET // self._critic.free.qp.size, *_SYNTHETIC_SAMPLE_RANGE)
        samples = augment_samples(self._samples[training], count, np.random.default_rng(0))
        builders = []
        for index, (qp, name) in enumerate(zip(self._qps, ("cost_to_go", "value"), strict=True)):
            self._progress(f"Distilling a network for {name}", 0.7 + 0.1 * index)
            builders.append(distil_value(qp, samples, self._weights.parameters).build_value)
        model = critic_model(self._critic, self._weights, self._ports, builders)
        errors = self._measure_errors(model, holdout, np.inf, lambda _: None)
        accuracy = self._summarize_errors(errors, distilled=True)
        return ExportedCritic(model, self._ports, accuracy, note)

    def _measure_errors(
        self, model: bytes, rows: np.ndarray, tolerance: float, report: Callable[[float], None]
    ) -> np.ndarray:
        """Return the errors of `model` in `rows`, in cost units, with shape (len(rows), 2).

        Raise `ExportError` at the first error above `tolerance`, a fraction of the range. Each
        sample runs alone, as in the monitor, since in a batch ADMM iterates until all converge.
        """
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(model, options)
        names, errors = [port.name for port in self._ports.outputs[:2]], np.empty((len(rows), 2))
        for index, row in enumerate(rows):
            report(index / len(rows))
            outputs = session.run(names, {n: batch[[row]] for n, batch in self._feed.items()})
            errors[index] = np.ravel(outputs) - self._expected[row]
            if not np.isfinite(error := np.abs(errors[index]).max() / self._range):
                raise ExportError(f"its output in sample {row} is not finite")
            if error > tolerance:
                raise ExportError(
                    f"it differs from the trained critic by {error:.1%} of its range, "
                    f"and the tolerance is {tolerance:.0%}"
                )
        return errors

    def _summarize_errors(self, errors: np.ndarray, *, distilled: bool) -> CriticAccuracy:
        return CriticAccuracy(
            distilled=distilled,
            max_error=float(np.abs(errors).max()),
            median_error=float(np.median(np.abs(errors))),
            value_range=self._range,
            sample_count=len(errors),
        )
