"""The steady-state Kalman filter of one block of states, with its noise levels read from the log.

The filter's state is the block's slots, then a bias for each offset-free entry. Beside sensor
noise, there may be noise on each equation, steps in each bias, and steps in each output.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft, linalg

from iac_control.model.linear import Block, powers, spectral_radius

_EQUATION, _BIAS, _OUTPUT = 0, 1, 2  # then a level for each entry that is not measured
LOWEST, HIGHEST = -12.0, 4.0  # of the noise levels
_STARTS = (2.0, -2.0, -5.0, -8.0)


@dataclass(frozen=True)
class Trial:
    """The data on which noise levels are compared."""

    misses: np.ndarray
    """The one-step errors of the model on raw measurements: (runs, steps, columns)."""
    scored: np.ndarray
    horizons: np.ndarray


class Kalman:
    def __init__(self, block: Block, hidden: np.ndarray, biased: np.ndarray, pace: float) -> None:
        """`hidden` and `biased` mark the block's columns.

        Where all are measured, an error of belief shrinks at least by the factor `pace` a sample.
        """
        self.block, self.hidden, self.biased = block, np.flatnonzero(hidden), np.flatnonzero(biased)
        self.measured, self._pace = np.flatnonzero(~hidden), 1.0 if hidden.any() else pace
        self.levels = np.zeros(3 + len(self.hidden))
        """The size of each kind of noise, as a power of ten of the sensor noise's variance."""
        kinds = [_EQUATION, _BIAS, _OUTPUT] if biased.any() else [_EQUATION]
        self.free = np.array([*kinds, *range(3, len(self.levels))])
        """The levels that apply to this block."""
        self._sizes = np.ones(len(self.measured))

    def augmented(self, transition: np.ndarray) -> np.ndarray:
        system = linalg.block_diag(transition, np.eye(len(self.biased)))
        system[self.biased, len(transition) + np.arange(len(self.biased))] = 1
        return system

    def gain(self, system: np.ndarray, levels: np.ndarray | None = None) -> np.ndarray | None:
        """From each measured entry's error to the filter's state, unless no filter is stable."""
        noise = self._noise(system, 10 ** (self.levels if levels is None else levels))
        sensing, sensors = np.eye(len(system))[self.measured], np.diag(self._sizes**2)
        try:
            # Designing for a faster-growing system moves every pole inside the circle `pace`.
            spread = linalg.solve_discrete_are(
                system.T / self._pace, sensing.T, noise, sensors, balanced=False
            )
            gain = np.linalg.solve(sensing @ spread @ sensing.T + sensors, sensing @ spread).T
            return gain if spectral_radius(self.closed(system, gain)) < 1 else None
        except np.linalg.LinAlgError, ValueError:
            return None

    def closed(self, system: np.ndarray, gain: np.ndarray) -> np.ndarray:
        """How an error of prediction carries over to the next sample."""
        closed = system.copy()
        closed[:, self.measured] -= system @ gain
        return closed

    def _noise(self, system: np.ndarray, variances: np.ndarray) -> np.ndarray:
        slots, unit = len(self.block.slots), np.eye(len(system))
        sizes = np.ones(len(self.block.columns))
        sizes[self.measured] = self._sizes
        sources = [variances[_EQUATION] ** 0.5 * unit[:, self.measured] * self._sizes]
        sources.append(unit[:, self.hidden] * variances[3:] ** 0.5)
        sources.append(variances[_BIAS] ** 0.5 * unit[:, slots:] * sizes[self.biased])
        # A step in an output moves all its lags, and the biases that keep them there.
        owners = np.array([column for column, _ in self.block.slots])
        steps = (owners[:, None] == self.block.columns[self.biased]) * sizes[self.biased]
        upkeep = (steps - system[:slots, :slots] @ steps)[self.biased]
        sources.append(variances[_OUTPUT] ** 0.5 * np.vstack([steps, upkeep]))
        together = np.hstack(sources)
        return together @ together.T

    def innovations(self, system: np.ndarray, gain: np.ndarray, misses: np.ndarray) -> np.ndarray:
        """The filter's errors, from the (runs, steps, columns) misses of the unfiltered model."""
        echoes = powers(self.closed(system, gain), self.measured, misses.shape[1])
        return _convolve(echoes[..., : misses.shape[2]], misses)

    def _misfit(self, system: np.ndarray, gain: np.ndarray, trial: Trial) -> float:
        """The mean log squared error of predictions so many steps ahead."""
        errors = self.innovations(system, gain, trial.misses)
        echoes = powers(system, self.measured, trial.horizons.max()) @ gain
        echoes[0] = np.eye(len(self.measured))
        ahead = [_convolve(echoes[:steps], errors)[trial.scored] for steps in trial.horizons]
        return float(np.log(np.mean(np.square(ahead), axis=1) + 1e-14).mean())

    def tune(self, system: np.ndarray, trial: Trial, most: int) -> None:
        """Choose the noise levels that predict best, trying at `most` so many."""
        sizes = np.maximum(trial.misses[trial.scored][:, self.measured].std(axis=0), 1e-7)
        self._sizes = np.maximum(sizes / sizes.max(), 1e-3)
        costs: dict[tuple[float, ...], float] = {}

        def cost(levels: np.ndarray) -> float:
            if (key := tuple(levels)) not in costs and len(costs) < most:
                gain = self.gain(system, levels)
                costs[key] = np.inf if gain is None else self._misfit(system, gain, trial)
            return costs.get(key, np.inf)

        # With no `pace` to hold it to, a bias needs a noise of its own to keep learning.
        lowest = np.full(len(self.levels), LOWEST)
        lowest[_OUTPUT] = LOWEST if self._pace < 1 else -3.0
        starts = np.array(_STARTS)[:, None] + np.r_[0, -3, 0, np.zeros(len(self.hidden))]
        best = min(np.maximum(starts, lowest), key=cost)
        for stride in (3.0, 1.5, 0.5):
            moves = stride * np.vstack([sign * np.eye(len(best))[self.free] for sign in (1, -1)])
            while (
                cost(new := min((best + moves).clip(lowest, HIGHEST), key=cost)) < cost(best) - 1e-3
            ):
                best = new
        self.levels = best


def _convolve(kernel: np.ndarray, series: np.ndarray) -> np.ndarray:
    """Pass (runs, steps, inputs) through the impulse response (lags, outputs, inputs)."""
    if len(kernel) == 1:
        return series @ kernel[0].T
    length = fft.next_fast_len(series.shape[1] + len(kernel), real=True)
    spectrum = fft.rfft(kernel, length, axis=0) @ fft.rfft(series, length, axis=1).transpose(
        1, 2, 0
    )
    return fft.irfft(spectrum, length, axis=0)[: series.shape[1]].transpose(2, 0, 1)
