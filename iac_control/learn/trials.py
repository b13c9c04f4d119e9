"""Paired replays of held-out spans of the log."""

from dataclasses import dataclass

import numpy as np

from iac_control.learn import intervals
from iac_control.learn.critic import Critic, CriticWeights
from iac_control.learn.policy import Policy
from iac_control.learn.replay import Replay
from iac_control.plant.fields import DAY
from iac_control.plant.layout import Situation
from iac_control.store.verdict import Interval, Outcome

_STEPS = 1_000  # replayed from a long log, in at least ten spans spread across it
_STRATIFIED_STEPS = 4_000
_RUNAWAY = 1e30


@dataclass(frozen=True)
class Trial:
    """One controller's steps: each array is (models, steps, ...)."""

    cost: np.ndarray
    stored: np.ndarray
    """The change in what the plant's state will cost later, by the critic, against the log's."""
    excess: np.ndarray
    """For each limit and hard rule, by how many working ranges it is broken."""
    states: np.ndarray
    moves: np.ndarray

    @property
    def charged(self) -> np.ndarray:
        """The cost, so that emptying a store is not taken for a saving."""
        return self.cost + self.stored

    def outcome(self, counted: np.ndarray) -> Outcome:
        broken = np.any(self.excess > 0, axis=-1)
        return Outcome(cost=self.cost[:, counted].mean(), violations=broken.mean())


@dataclass(frozen=True)
class Gain:
    interval: Interval
    error: float
    """The standard error of its mean."""
    blocks: int
    counted: np.ndarray
    """The steps that it is the mean of: those after the change of controller has played out."""
    unsettled: np.ndarray
    """The states in which it has not played out within half of a span."""


class Trials:
    """Replays in the log's own order, each span from its logged first state."""

    def __init__(
        self,
        replay: Replay,
        policy: Policy,
        critic: tuple[Critic, CriticWeights],
        rows: np.ndarray,
        members: int,
        stretch: int = 1,
        *,
        is_stratified: bool = False,
    ) -> None:
        """If `is_stratified`, many spans cover `rows`, even if they could be replayed as one."""
        self.replay, self._policy, (self._critic, self._weights) = replay, policy, critic
        self._members = min(members, len(replay.ensemble)) if replay.ensemble.varies else 1
        length = max(100, 3 * policy.design.plant.mpc.horizon)
        count = max(
            4, max(10, (_STRATIFIED_STEPS if is_stratified else _STEPS) // length) // stretch
        )
        is_whole = len(rows) <= count * length * stretch and not is_stratified
        spans = _runs(rows) if is_whole else _spans(rows, length * stretch, count)
        self.rows = np.concatenate(spans)
        self.cut_short = max(map(len, spans)) < max(map(len, _runs(rows)))
        """Whether the log has longer spans to offer."""
        self._ages = np.concatenate([np.arange(len(span)) for span in spans])
        self._lengths = np.array([len(span) for span in spans])
        self._offsets = np.cumsum(self._lengths) - self._lengths
        tape = replay.tape
        self.is_measured = ~tape.log.filled[self.rows] & ~tape.log.filled[self.rows + 1]
        """The steps that are evidence: neither their first state nor their last is filled in."""
        self._baseline = self._value(tape.situations(self.rows + 1))
        cost, excess = replay.logged(self.rows)
        arrays = (
            cost,
            np.zeros_like(cost),
            excess,
            tape.states[self.rows + 1],
            tape.moves(self.rows),
        )
        self.logged = Trial(*(array[None] for array in arrays))

    def run(self, vector: np.ndarray) -> Trial:
        members, spans = (grid.ravel() for grid in np.indices((self._members, len(self._lengths))))
        trial = Trial(
            *(np.repeat(array, self._members, axis=0) for array in vars(self.logged).values())
        )
        now, worth = (
            self.replay.start(self.rows[self._offsets[spans]], members),
            np.zeros(len(spans)),
        )
        for k in range(self._lengths.max()):
            going = k < self._lengths[spans]
            now, spans, worth = now[going], spans[going], worth[going]
            moves = self._policy.act(now.known, vector)
            step, places = self.replay.step(now, moves), self._offsets[spans] + k
            now, at = step.after, (now.members, places)
            later = self._value(now.known) - self._baseline[places]
            later = np.where(np.isfinite(later), later, worth)
            trial.cost[at] = np.where(np.abs(step.cost) < _RUNAWAY, step.cost, _RUNAWAY)
            trial.stored[at], trial.excess[at] = later - worth, np.nan_to_num(step.excess, nan=1.0)
            trial.states[at], trial.moves[at], worth = now.actual[:, -1], moves, later
        return trial

    def _value(self, situations: Situation) -> np.ndarray:
        value, solved = self._critic.v(self._weights, situations)
        return np.where(solved & (np.abs(value) < _RUNAWAY), value, np.nan)

    def gain(self, new: Trial, old: Trial) -> Gain:
        """The cost saved per step, once the two replays have drawn as far apart as they will.

        What is saved on the way there, as by emptying a store, can be saved only once.
        """
        design, half = self._policy.design, np.median(self._lengths) / 2
        gaps = np.nan_to_num((new.states - old.states) / design.scales(design.plant.states))
        ages = intervals.settling(gaps.clip(-1e6, 1e6), self._ages)
        counted, unsettled = self._ages >= min(ages.max(), half // 1), ages > half
        if not (counted & self.is_measured).any():
            return Gain(Interval(mean=0.0), np.inf, 0, counted, unsettled)
        counted &= self.is_measured
        saved = (old.charged - new.charged)[:, counted]
        day = DAY / design.plant.sample_time * design.uses_clock
        blocks = intervals.blocks(saved.mean(axis=0), self.rows[counted], day)
        count, mean = int(blocks.max()) + 1, float(saved.mean())
        if count < 3:
            return Gain(Interval(mean=mean), np.inf, count, counted, unsettled)
        deviations = intervals.deviations(saved, blocks)
        low, high = mean + np.quantile(deviations, [0.025, 0.975])
        # What is left in storage is only the critic's word, so it never counts towards a claim.
        credit = float(np.mean((old.stored - new.stored)[:, counted]))
        interval = Interval(mean=mean, low=low - max(credit, 0), high=high - min(credit, 0))
        return Gain(interval, float(deviations.std()), count, counted, unsettled)


def _runs(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)


def _spans(rows: np.ndarray, length: int, count: int) -> list[np.ndarray]:
    """Return about `count` spans' worth of `rows`, evenly spread."""
    pieces = [part for run in _runs(rows) for part in np.array_split(run, -(-len(run) // length))]
    count = count * length * len(pieces) // len(rows)
    return [pieces[i] for i in np.unique(np.linspace(0, len(pieces) - 1, count).astype(int))]
