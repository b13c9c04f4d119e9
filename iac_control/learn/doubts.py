"""Reasons to distrust a replay, however good its figures: each withholds "deploy"."""

from dataclasses import replace

import numpy as np

from iac_control.learn.replay import Replay, thinned
from iac_control.learn.trials import Trial
from iac_control.model.audit import residual_dependence
from iac_control.model.checkup import find_log_defects
from iac_control.model.estimator import plant_model
from iac_control.model.timing import ActionTiming
from iac_control.plant.algebra import Poly, symbols_of
from iac_control.plant.backend import NUMPY
from iac_control.plant.spec import labels, spans, width

_UNCERTAIN_GAIN = 0.5  # the ensemble's spread, as a share of the gain
_WORSE_HELD_OUT = 3.0
_MAX_FILLED_SHARE = 0.2
_FOLLOWS = 0.6  # a correlation
_FAR, _OFTEN = 0.5, 0.1  # beyond the logged span by this share of it, in this share of steps


class Doubts:
    def __init__(self, replay: Replay, held_out: np.ndarray, usual_misfit: np.ndarray) -> None:
        self._replay, self._tape, self._design = replay, replay.tape, replay.tape.design
        self._held_out, self._usual_misfit = held_out, usual_misfit
        self._rows = thinned(replay.tape.rows)

    def about(self, trial: Trial, timing: ActionTiming) -> list[str]:
        doubts = [str(finding) for finding in find_log_defects(self._tape, timing)]
        doubts += [*self._find_filled_rows(), *self._unidentified_gains(), *self._false_signals()]
        if self._tape.is_inexact.any():
            doubts += [*self._misfit(), *self._dependence(), *self._extrapolation(trial)]
        return doubts

    def _find_filled_rows(self) -> list[str]:
        share = self._tape.log.filled[self._tape.rows].mean()
        return [
            f"The states are filled in, not measured, in {share:.0%} of the rows, so the model is "
            "not the plant's. Log them at least once in each `sample_time`, or lengthen that."
        ] * bool(share > _MAX_FILLED_SHARE)

    def _unidentified_gains(self) -> list[str]:
        """Compare the models' responses to a step in each action."""
        design, vectors = self._design, self._replay.ensemble.vectors
        if not self._replay.ensemble.varies:
            return []
        actions = design.plant.actions
        count, model = width(actions), plant_model(design)
        acted = self._tape.acted(np.full(len(vectors) * (count + 1), self._held_out[0]))
        steps = (
            np.tile(np.eye(count + 1, count, -1), (len(vectors), 1)) * design.scales(actions) / 10
        )
        move = acted.moves[:, -1].copy()
        move[:, :count] += steps * np.where(move[:, :count] > design.means(actions), -1, 1)
        parameters, states, moves = np.repeat(vectors, count + 1, axis=0), acted.states, acted.moves
        responses: list[np.ndarray] = []
        for _ in range(min(max(design.plant.mpc.horizon, design.layout.lags + 1), 100)):
            moves = NUMPY.concat([moves[:, 1:] if responses else moves[:, :-1], move[:, None]])
            state = model(replace(acted, states=states, moves=moves), parameters)
            states = NUMPY.concat([states[:, 1:], state[:, None]])
            responses.append(state / design.scales(design.plant.states))
        paths = np.hstack(responses).reshape(len(vectors), count + 1, -1)
        gains = paths[:, 1:] - paths[:, :1]
        spread, size = (np.linalg.norm(g, axis=-1) for g in (gains.std(axis=0), gains[0]))
        return [
            f"The log does not identify what {name} does to the plant. Give a log in which it "
            "moves more, and not only in step with the state."
            for name, unknown in zip(
                labels(actions), ~(spread <= _UNCERTAIN_GAIN * size + 1e-6), strict=True
            )
            if unknown
        ]

    def _misfit(self) -> list[str]:
        before, after = self._usual_misfit, self._tape.compute_misfit(self._held_out)
        floor = 1e-3 * self._design.scales(self._design.plant.states)
        return [
            f"The model of {name} misses the held-out data by {new:.3g} a step, against {old:.3g} "
            "where it was fitted. The plant has changed, or has gone where the model fails."
            for name, old, new, least in zip(
                labels(self._design.plant.states), before, after, floor, strict=True
            )
            if not new <= max(_WORSE_HELD_OUT * old, least)
        ]

    def _dependence(self) -> list[str]:
        rows = self._rows
        return [
            f"The errors of the model of {name} depend on the action, so replay misjudges other "
            "actions. Mend its dynamics, or give a `replay` form with the saturation or loss."
            for name in residual_dependence(self._tape, rows, self._replay.residuals(rows))
        ]

    def _extrapolation(self, trial: Trial) -> list[str]:
        plant, tape, rows = self._design.plant, self._tape, self._rows
        logged = np.hstack([tape.states[rows], tape.log.actions[rows]])
        typical = [self._design.fit.typical[name] for name in (*plant.states, *plant.actions)]
        # The model was fitted to the training log, which may be another one.
        for end in ("minimum", "maximum"):
            if all(values := [getattr(entry, end) for entry in typical]):
                logged = np.vstack([logged, np.concatenate(values)])
        visited = np.concatenate([trial.states, trial.moves[..., : width(plant.actions)]], axis=-1)
        scale = self._design.scales([*plant.states, *plant.actions])
        margin = np.maximum(_FAR * np.ptp(logged, axis=0), 0.01 * scale)
        inside = (visited >= logged.min(axis=0) - margin) & (visited <= logged.max(axis=0) + margin)
        return [
            f"It takes {name} far beyond its logged values, {values.min():.4g} to "
            f"{values.max():.4g}, in {share:.0%} of steps. The model is untested there: give it "
            "limits near those, and widen them once new logs cover the ground."
            for name, values, share in zip(
                labels(plant.states | plant.actions),
                logged.T,
                1 - inside.mean(axis=(0, 1)),
                strict=True,
            )
            if share > _OFTEN
        ]

    def _false_signals(self) -> list[str]:
        """A cost that replay holds fixed, on a signal that moves with an action: a meter, say."""
        design, log, rows = self._design, self._tape.log, self._rows
        plant, cost = design.plant, design.equations.cost or Poly()
        fixed = symbols_of([cost.split(design.planned).get((), Poly())])
        doubts = []
        for name, entry in dict.fromkeys(s[:2] for s in fixed if s.name in plant.signals):
            signal = log.signals[:, spans(plant.signals)[name].start + entry]
            together = np.corrcoef([signal[rows], signal[rows + 1], *log.actions[rows].T])[:2, 2:]
            closest = np.nan_to_num(np.abs(together)).max(axis=0)
            if closest.max() > _FOLLOWS:
                doubts.append(
                    f"The cost has a term in the signal {name}, which moves with "
                    f"{labels(plant.actions)[closest.argmax()]}, and replay leaves signals as "
                    "logged. If the action drives it, make it a state; if not, drop that term."
                )
        return doubts
