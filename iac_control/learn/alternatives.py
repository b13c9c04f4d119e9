"""Plant models, other than the fitted one, that the log does not rule out.

A controller is tuned to the model that it plans with, so replay on that model is optimistic.
Each alternative is replayed with the log's own residuals, as the fitted model is.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from iac_control.learn.replay import Replay, Rollouts, Step
from iac_control.model.channels import Channels, find_model_lags, gather_history
from iac_control.model.local_models import LocalModels, fit_local_models
from iac_control.model.stretches import runs_of
from iac_control.model.tape import Tape
from iac_control.model.whitening import Whitener
from iac_control.plant.backend import NUMPY, Array, Backend
from iac_control.plant.layout import Situation

_LARGEST_MOVE_COUNT, _CANDIDATE_COUNT = 10, 100_000
_GLITCH_ROWS, _MAX_GLITCH_SHARE = 3, 0.03
_MAX_ACTUATOR_POLE = 0.8
_DEVIANCE_THRESHOLD = 12.0  # twice the log-likelihood ratio at which a dead time no longer fits
_FIT_ROWS, _WHITENING_ORDER = 4_000, 24


@dataclass(frozen=True)
class Alternative:
    """How a plant differs from the fitted model. Arrays have an entry for each action entry."""

    description: str
    """A clause that follows "if"."""
    remedy: str
    dead_time_change: np.ndarray | int = 0
    """-1, 0 or 1 samples."""
    max_rate: np.ndarray | float = np.inf
    """The actuator's largest change in one sample."""
    actuator_pole: np.ndarray | float = 0.0
    """The fraction of the distance to its command that the actuator has left after one sample."""
    local_models: LocalModels | None = None


@dataclass(frozen=True)
class _RolloutsWithHistory(Rollouts):
    history: np.ndarray
    """The plant's channels, (batch, depth + 1, channels), with the actuators' positions."""


class AlternativeReplay(Replay):
    """Replay on an `Alternative`, in NumPy and in the log's order."""

    def __init__(self, replay: Replay, alternative: Alternative) -> None:
        super().__init__(replay.tape, replay.ensemble)
        self._alternative, self._channels = alternative, Channels(replay.tape.design.plant)
        local_models = alternative.local_models
        self._depth = max(self.tape.design.layout.lags, local_models.depth if local_models else 0)

    def start(self, rows: np.ndarray, members: np.ndarray | int = 0) -> Rollouts:
        parts = vars(super().start(rows, members))
        return _RolloutsWithHistory(**parts, history=self._get_logged_history(rows))

    def step(
        self, now: Rollouts, moves: Array, rows: np.ndarray | None = None, xp: Backend = NUMPY
    ) -> Step:
        assert isinstance(now, _RolloutsWithHistory)
        alternative, actions = self._alternative, self._channels.actions
        is_late, count = np.equal(alternative.dead_time_change, 1), len(actions)
        command = np.where(is_late, now.known.moves[:, -1, :count], moves[:, :count])
        history, position = now.history.copy(), now.history[:, -2, actions]
        change = (1 - alternative.actuator_pole) * (command - position)
        history[:, -1, actions] = position + change.clip(
            -alternative.max_rate, alternative.max_rate
        )
        step = super().step(replace(now, history=history), moves)
        latest = self._get_logged_history(step.after.rows)[:, -1:]
        latest[:, 0, self._channels.states] = step.after.actual[:, -1]
        history = np.concatenate([history[:, 1:], latest], axis=1)
        return replace(step, after=_RolloutsWithHistory(**vars(step.after), history=history))

    def compute_next_state(self, now: Rollouts, acted: Situation, xp: Backend) -> Array:
        assert isinstance(now, _RolloutsWithHistory)
        alternative, actions, moves = self._alternative, self._channels.actions, acted.moves.copy()
        positions = now.history[:, -moves.shape[1] :, actions]
        is_early = np.equal(alternative.dead_time_change, -1)
        moves[..., : len(actions)] = np.where(is_early, _advance_moves(positions), positions)
        state = super().compute_next_state(now, replace(acted, moves=moves), xp)
        if models := alternative.local_models:
            logged = models.compute_correction(self._get_logged_history(now.rows))
            state = state + models.compute_correction(now.history) - logged
        return state

    def _get_logged_history(self, rows: np.ndarray) -> np.ndarray:
        return gather_history(self.tape.log, rows, self._depth, self.tape.first)


def find_alternatives(tape: Tape, is_aligned: np.ndarray) -> Iterator[Alternative]:
    """`is_aligned` marks the action entries whose column is shown not to be late."""
    plant, channels = tape.design.plant, Channels(tape.design.plant)
    is_identified = np.array(
        [
            plant.dynamics[name].identify is not None
            for name, state in plant.states.items()
            for _ in range(state.width)
        ]
    )
    if not (tape.is_inexact | is_identified).any():
        return  # the log confirms the written equations to its last digit
    if local_models := fit_local_models(tape):
        names = ", ".join(channels.labels[c] for c in local_models.scheduling_channels[:3])
        yield Alternative(
            f"the plant's dynamics change with {names}, as the log shows that they do",
            "The plant is too nonlinear for these moves: raise the price on moves, or train on a "
            "log of one operating range.",
            local_models=local_models,
        )
    yield from _find_dead_time_changes(tape, is_identified, is_aligned)
    yield _create_slow_actuator(tape)


def _find_dead_time_changes(
    tape: Tape, is_identified: np.ndarray, is_aligned: np.ndarray
) -> Iterator[Alternative]:
    channels, model_lags = Channels(tape.design.plant), find_model_lags(tape.design)
    has_dead_time, may_be_late = (np.zeros(len(channels.actions), bool) for _ in range(2))
    for lags, is_from_log in zip(model_lags, is_identified, strict=True):
        has_dead_time |= [min(lags.get(channel, {0})) > 0 for channel in channels.actions.tolist()]
        may_be_late |= np.isin(channels.actions, list(lags)) & is_from_log & ~is_aligned
    for change, is_changed, word in [
        (1, may_be_late | _fits_with_shift(tape, 1), "more"),
        (-1, has_dead_time & _fits_with_shift(tape, -1), "less"),
    ]:
        if is_changed.any():
            names = ", ".join(channels.labels[c] for c in channels.actions[is_changed][:3])
            yield Alternative(
                f"{names} has one sample {word} dead time, or its column is misaligned by one row",
                "Check that each row holds the move that was applied from then on, and raise the "
                "price on moves.",
                dead_time_change=change * is_changed,
            )


def _fits_with_shift(tape: Tape, change: int) -> np.ndarray:
    """Return, for each action entry, whether the model fits as well with `change` in dead time."""
    grid, is_real = runs_of(tape.rows, _FIT_ROWS, _FIT_ROWS)
    rows = grid[is_real]
    acted, whitener = tape.acted(rows), Whitener(rows, _WHITENING_ORDER)
    earlier = tape.acted(np.maximum(rows - 1, tape.first[rows])).moves
    shifted = earlier if change > 0 else _advance_moves(acted.moves)

    def compute_deviance(index: int | None) -> float:
        moves = acted.moves.copy()
        if index is not None:
            moves[..., index] = shifted[..., index]
        errors = tape.states[rows + 1] - tape.predict_states(replace(acted, moves=moves))
        whitened = whitener.whiten(np.nan_to_num(errors))
        return len(rows) * np.log(whitened.var(axis=0) + tape.rounding_errors**2).sum()

    limit = compute_deviance(None) + _DEVIANCE_THRESHOLD
    return np.array([compute_deviance(i) < limit for i in range(tape.log.actions.shape[1])])


def _advance_moves(moves: np.ndarray) -> np.ndarray:
    """Return (batch, steps, actions) one step earlier, with the last step repeated."""
    return np.concatenate([moves[:, 1:], moves[:, -1:]], axis=1)


def _create_slow_actuator(tape: Tape) -> Alternative:
    """Return the slowest actuator whose position the logged actions could be.

    Its rate limit is the largest logged move. Its lag is that with which the largest moves
    continue in the next sample.
    """
    log = tape.log
    max_rates, poles = np.transpose(
        [_measure_speed(column, log.linked) for column in log.actions.T]
    )
    return Alternative(
        "the actuators are no faster than the log shows",
        "Log the commands, not the positions, and give each action its `rate`; or add a log with "
        "faster moves.",
        max_rate=max_rates,
        actuator_pole=poles,
    )


def _measure_speed(values: np.ndarray, linked: np.ndarray) -> tuple[float, float]:
    """Return the rate limit and the pole of the slowest actuator with the positions `values`."""
    moves = np.r_[np.nan_to_num(np.diff(values)) * linked[:-1], np.zeros(_GLITCH_ROWS + 1)]
    count = min(_CANDIDATE_COUNT, len(moves) // 10 + 1)
    rows = np.argpartition(-np.abs(moves[:-_GLITCH_ROWS]), count - 1)[:count]
    # A rare move that is undone at once may be the position sensor's, and is no evidence of speed.
    nearby = moves[rows[:, None] + np.arange(-_GLITCH_ROWS, _GLITCH_ROWS + 1)]
    is_undone = np.any(nearby * moves[rows, None] < -(moves[rows, None] ** 2) / 2, axis=1)
    remaining = rows[~is_undone]
    rate = np.abs(moves[remaining]).max(initial=0)
    if rate and np.mean(np.abs(moves) > rate) <= _MAX_GLITCH_SHARE:
        rows = np.r_[remaining, rows[is_undone & (np.abs(moves[rows]) <= rate)]]
    rows = rows[np.argsort(-np.abs(moves[rows]))[:_LARGEST_MOVE_COUNT]]
    ratios = np.divide(
        moves[rows + 1], moves[rows], out=np.zeros(len(rows)), where=moves[rows] != 0
    )
    return abs(moves[rows[0]]), float(np.quantile(ratios, 0.25).clip(0, _MAX_ACTUATOR_POLE))
