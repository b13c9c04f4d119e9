"""The training span of the log, as a source of logged samples and of ongoing replays."""

from dataclasses import dataclass, replace

import numpy as np

from iac_control.learn.policy import Policy
from iac_control.learn.replay import Replay, Rollouts, Step
from iac_control.learn.trials import Trial
from iac_control.plant.backend import NUMPY, Array
from iac_control.plant.fields import DAY
from iac_control.plant.layout import Situation
from iac_control.plant.spec import stacked

LOGGED, OWN = 0, 1  # logged situations: with the logged move, and with the policy's
_POOL = 2_048
_RESTART = 0.05  # the chance, at each iteration, that a replay goes back to a logged state
_LOST = 10.0  # working ranges from the mean, beyond which a replay has run away
_LIMIT_PRICE = 100.0  # times the cost's spread, for passing a limit by a whole working range
_CHAIN = 4  # steps in each replayed chain that the critic learns from
_SHAKE = 0.1  # of a state's range


@dataclass(frozen=True)
class Logged:
    """Logged transitions."""

    before: Rollouts
    moves: np.ndarray
    cost: np.ndarray
    after: Situation

    def __getitem__(self, picked: np.ndarray) -> Logged:
        return Logged(*(part[picked] for part in vars(self).values()))


@dataclass(frozen=True)
class Transitions:
    """Situations with their moves. A chain's last has no cost and is only bootstrapped from."""

    acted: Situation
    cost: np.ndarray
    following: np.ndarray
    """The sample that comes next under the policy, or -1."""
    kind: np.ndarray
    """LOGGED, OWN, or a larger number for each later place in a chain."""


class Experience:
    def __init__(
        self,
        replay: Replay,
        rows: np.ndarray,
        lookahead: int,
        rng: np.random.Generator,
        *,
        prices_limits: bool = True,
    ) -> None:
        self.replay, self.rows, tape, design = replay, rows, replay.tape, replay.tape.design
        pool = np.sort(rng.choice(rows, min(len(rows), _POOL), replace=False))
        cost, excess = replay.logged(pool)
        self.spread = float(cost.std()) or float(np.abs(cost).max()) or 1.0
        """The standard deviation of the logged cost per step: the unit of all losses."""
        self._limit_price = _LIMIT_PRICE * self.spread * prices_limits
        self.infeasibility_cost = _LIMIT_PRICE * self.spread / (1 - design.plant.cost.discount)
        """The cost-to-go of a state with no feasible plan: a limit violation in every step."""
        cost = cost + excess.sum(-1) * self._limit_price
        self.pool = Logged(replay.start(pool), tape.moves(pool), cost, tape.situations(pool + 1))
        self._shuffled = _serially_independent(replay, pool, rows)
        self._ends = rows[np.diff(rows, append=-1) != 1]
        longest = int(np.quantile(self._room(pool), 0.75))
        self.lookahead = lookahead if self._shuffled else min(lookahead, longest)
        cycle = min(int(DAY // design.plant.sample_time), design.plant.mpc.horizon)
        self.aftermath = min(cycle, longest - self.lookahead) * design.uses_clock * bool(lookahead)
        """Steps that follow those of a change, to show what its stores are worth. The critic's
        few terms cannot price a store at each time of day."""
        self.length = self.lookahead + self.aftermath
        self._starts = np.flatnonzero(self._shuffled | (self._room(pool) >= self.length))
        states = design.plant.states
        self._mean, self._scale = design.means(states), design.scales(states)
        self._limits = stacked(states, "min"), stacked(states, "max")

    def _room(self, rows: np.ndarray) -> np.ndarray:
        """How many steps a replay can take in the log's order before the span is cut."""
        places = np.minimum(np.searchsorted(self._ends, rows), len(self._ends) - 1)
        return np.where(np.isin(rows, self.rows), self._ends[places] + 1 - rows, 0)

    def sample(self, count: int, rng: np.random.Generator) -> Logged:
        return self.pool[rng.integers(len(self.pool.cost), size=count)]

    def fresh(self, count: int, rng: np.random.Generator) -> Rollouts:
        """Replays from logged states, spread evenly over the ensemble."""
        picked = self.pool.before[rng.choice(self._starts, count)]
        return replace(picked, members=np.arange(count) % len(self.replay.ensemble))

    def renewed(self, rollouts: Rollouts, rng: np.random.Generator) -> Rollouts:
        """Replays carry on, so as to follow the policy; a few start again from the log."""
        count = len(rollouts.rows)
        keep = np.all(np.abs(rollouts.actual[:, -1] - self._mean) < _LOST * self._scale, axis=1)
        keep &= rng.random(count) > _RESTART
        keep &= self._shuffled | (self._room(rollouts.rows) >= self.length)

        def pick(old: np.ndarray, new: np.ndarray) -> np.ndarray:
            return np.where(keep.reshape(-1, *[1] * (old.ndim - 1)), old, new)

        fresh = self.fresh(count, rng)
        return Rollouts(
            rollouts.known.map(pick, fresh.known),
            pick(rollouts.actual, fresh.actual),
            pick(rollouts.rows, fresh.rows),
            rollouts.members,
        )

    def next_rows(self, rollouts: Rollouts, rng: np.random.Generator) -> np.ndarray | None:
        return rng.choice(self.rows, len(rollouts.rows)) if self._shuffled else None

    def price(self, step: Step | Trial) -> Array:
        """What learning minimises: the true cost, and a steep price on breaking a limit."""
        return step.cost + step.excess.sum(-1) * self._limit_price

    def priced(self, trial: Trial) -> Trial:
        return replace(trial, cost=self.price(trial))

    def transitions(
        self,
        policy: Policy,
        vector: np.ndarray,
        near: Rollouts | None,
        count: int,
        rng: np.random.Generator,
    ) -> Transitions:
        """Logged transitions and, if replays are `near`, short chains from around their states."""
        logged = self.sample(count, rng)
        here, ends = logged.before.known, np.full(count, -1)
        acted = [
            here.after(NUMPY, logged.moves),
            here.after(NUMPY, policy.act(here, vector)),
            logged.after.after(NUMPY, policy.act(logged.after, vector)),
        ]
        costs = [logged.cost, np.zeros(count), np.zeros(count)]
        following = [np.arange(count) + 2 * count, ends, ends]
        if near is not None:
            chain = self.shaken(near[np.arange(count) % len(near.rows)], rng)
            # A random price on the first move explores, and keeps every limit.
            nudge = (
                rng.normal(size=logged.moves.shape) * policy.qp.cost_scale * rng.random((count, 1))
            )
            for step in range(min(_CHAIN, self.lookahead)):
                moves = policy.act(chain.known, vector, None if step else nudge)
                outcome = self.replay.step(chain, moves, self.next_rows(chain, rng))
                acted.append(chain.known.after(NUMPY, moves))
                costs.append(self.price(outcome))
                following.append(np.arange(count) + len(acted) * count)
                chain = outcome.after
            acted.append(chain.known.after(NUMPY, policy.act(chain.known, vector)))
            costs.append(np.zeros(count))
            following.append(ends)
        joined = acted[0].map(lambda *parts: np.concatenate(parts), *acted[1:])
        kind = np.repeat(np.arange(len(acted)), count)
        return Transitions(joined, np.concatenate(costs), np.concatenate(following), kind)

    def shaken(self, rollouts: Rollouts, rng: np.random.Generator) -> Rollouts:
        now = rollouts.actual[:, -1]
        moved = now + rng.normal(size=now.shape) * _SHAKE * self._scale
        shift = (
            np.clip(moved, np.minimum(self._limits[0], now), np.maximum(self._limits[1], now)) - now
        )
        known = replace(rollouts.known, states=rollouts.known.states + shift[:, None])
        return replace(rollouts, known=known, actual=rollouts.actual + shift[:, None])


def _serially_independent(replay: Replay, pool: np.ndarray, rows: np.ndarray) -> bool:
    """Whether the log's disturbances may be drawn row by row, in any order."""
    design = replay.tape.design
    signals = design.plant.signals.items()
    if design.uses_clock or any(design.depth.get(name) or s.known_ahead for name, s in signals):
        return False
    pairs = pool[np.isin(pool + 1, rows)]
    if len(pairs) < 20:
        return False
    now, then = (
        np.hstack([replay.residuals(r), replay.tape.log.signals[r]]) for r in (pairs, pairs + 1)
    )
    covariance = np.mean((now - now.mean(axis=0)) * (then - then.mean(axis=0)), axis=0)
    allowed = max(3 / np.sqrt(len(pairs)), 0.1) * now.std(axis=0) * then.std(axis=0)
    return bool(np.all(np.abs(covariance) <= allowed + 1e-20))
