"""Linear regressions on the recent past, which give the search for a model its starting points."""

from collections.abc import Sequence

import numpy as np
from scipy import special
from scipy.signal import lfilter

from iac_control.model.estimation import NOISE_FLOOR
from iac_control.model.polynomials import Path, Polynomials
from iac_control.model.stretches import Stretches

_LOCKED = 1e-3  # of the variance of an action's moves
_CONTROLLER_ORDERS = (1, 2, 3)
_TIME_CONSTANTS = np.geomspace(0.3, 500, 40)  # samples


class Regression:
    """All regressions between channels, from one matrix of their lagged products."""

    def __init__(self, data: Stretches) -> None:
        self.reach, self._count = data.depth + 1, data.count
        """How many lags of each channel there are."""
        lagged = [data.lagged(data.values, lag)[:, data.real] for lag in range(-1, self.reach)]
        table = np.stack(lagged, axis=1).reshape(-1, data.count)
        table -= table.mean(axis=1, keepdims=True)
        self._products = table @ table.T + data.count * NOISE_FLOOR**2 * np.eye(len(table))

    def _at(self, channel: int, first: int, count: int) -> list[int]:
        start = channel * (self.reach + 1) + 1 + first
        return list(range(start, start + count))

    def _lags(self, channels: Sequence[int], first: int, count: int) -> list[int]:
        return [place for channel in channels for place in self._at(channel, first, count)]

    def _given(self, known: list[int], targets: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """The weights on `known`, and the products of what they leave of `targets`."""
        cross = self._products[np.ix_(known, targets)]
        weights = np.linalg.solve(self._products[np.ix_(known, known)], cross)
        return weights, self._products[np.ix_(targets, targets)] - cross.T @ weights

    def _left(self, known: list[int], target: list[int]) -> float:
        return max(self._given(known, target)[1].item(), self._count * NOISE_FLOOR**2)

    def arx(self, output: int, delays: dict[int, int], order: int) -> Polynomials:
        """The least-squares model with `order` lags of the output and of each delayed input."""
        inputs = [p for channel, delay in delays.items() for p in self._at(channel, delay, order)]
        weights = self._given(self._at(output, 0, order) + inputs, self._at(output, -1, 1))[0]
        own, *others = weights.reshape(-1, order)
        paths = (Path(*pair, b) for pair, b in zip(delays.items(), others, strict=True))
        return Polynomials(output, tuple(paths), a=np.r_[1, -own])

    def delays(
        self, output: int, inputs: dict[int, int], prompt: Sequence[int], order: int
    ) -> dict[int, int]:
        """The dead times that suit an ARX model best, up to each input's longest.

        The `prompt` channels have none.
        """
        delays = dict.fromkeys([*inputs, *prompt], 0)
        windows = 1 + np.arange(self.reach - order + 1)[:, None] + np.arange(order)
        for channel in [*inputs, *inputs]:
            others = {output: 0} | {c: delay for c, delay in delays.items() if c != channel}
            known = [p for c, delay in others.items() for p in self._at(c, delay, order)]
            left = self._given(known, self._at(output, -1, 1) + self._at(channel, 0, self.reach))[1]
            cross = left[0, windows]
            weights = np.linalg.solve(left[windows[..., None], windows[:, None]], cross[..., None])
            misfit = left[0, 0] - np.sum(cross * weights[..., 0], axis=1)
            misfit = self._count * np.log(np.maximum(misfit, self._count * NOISE_FLOOR**2))
            misfit[0] -= np.log(self._count)  # a dead time has to earn its place
            delays[channel] = int(np.argmin(misfit[: inputs[channel] + 1]))
        return delays

    def first_order_paths(self, output: int, inputs: dict[int, int]) -> tuple[Path, ...]:
        """A gain, time constant and dead time that mimic each step response of a long ARX model.

        The long model is noisy, but close to unbiased under sensor noise and feedback.
        """
        long = self.arx(output, dict.fromkeys(inputs, 0), self.reach)
        steps = np.arange(1, 3 * self.reach + 1)
        elapsed = np.maximum(steps - np.arange(self.reach)[:, None, None], 0)
        shapes = 1 - np.exp(-elapsed / _TIME_CONSTANTS[:, None])
        sizes, paths = np.sum(shapes**2, axis=-1), []
        for path in long.paths:
            response = np.nan_to_num(lfilter(path.b, long.a, np.ones(len(steps)))).clip(-1e6, 1e6)
            gains = shapes @ response / sizes
            delay, speed = np.unravel_index(
                np.argmax((gains**2 * sizes)[: inputs[path.channel] + 1]), sizes.shape
            )
            pole = np.exp(-1 / _TIME_CONSTANTS[speed])
            b = np.array([gains[delay, speed] * (1 - pole)])
            paths.append(Path(path.channel, int(delay), b, np.array([1, -pole])))
        return tuple(paths)

    def locked(self, action: int, others: Sequence[int]) -> int:
        """The order of a linear law by which `others` fix the action, or 0 if there is none."""
        now = self._at(action, 0, 1)
        moves = self._left(self._at(action, 1, min(1, self.reach - 1)), now)
        for order in _CONTROLLER_ORDERS[: self.reach]:
            known = self._lags(others, 0, order) + self._at(action, 1, order - 1)
            if self._left(known, now) < _LOCKED * moves:
                return order
        return 0

    def reacts(self, source: int, output: int, others: Sequence[int]) -> bool:
        """Whether the output helps to predict the input `source`, as it does under feedback."""
        now, past = self._at(source, 0, 1), self._lags([source, *others], 1, self.reach - 1)
        added = self._at(output, 0, min(self.reach, 4))
        without, within = self._left(past, now), self._left(past + added, now)
        freedom = max(self._count - len(past) - len(added), 1)
        ratio = max(without / within - 1, 0) * freedom / len(added)
        return bool(special.fdtrc(len(added), freedom, ratio) < 0.01)
