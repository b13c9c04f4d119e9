"""The polynomial model of one output, and its prediction errors.

    A y(t + 1) = offset + sum over inputs of (B / F) u(t - delay) + (C / D) e(t + 1)

Each polynomial is in rising powers of a one-sample delay, and all but B start with a one. ARX
has only A and B. A model of the noise, C / D, is what keeps the fit unbiased under sensor noise
and under feedback (Ljung, System Identification, chapters 7 and 13).
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.signal import lfilter, oaconvolve

from iac_control.model.stretches import Stretches

_SLOWEST_POLE = 0.9995


def one() -> np.ndarray:
    return np.ones(1)


def radius(polynomial: np.ndarray) -> float:
    """The size of the largest root."""
    if len(polynomial) <= 2:
        return float(np.abs(polynomial[1:]).sum())
    return float(np.abs(np.roots(polynomial)).max())


@dataclass(frozen=True)
class Path:
    """How one input reaches the output."""

    channel: int
    delay: int
    b: np.ndarray
    f: np.ndarray = field(default_factory=one)


@dataclass(frozen=True)
class Polynomials:
    output: int
    paths: tuple[Path, ...]
    a: np.ndarray = field(default_factory=one)
    c: np.ndarray = field(default_factory=one)
    d: np.ndarray = field(default_factory=one)
    offset: float = 0.0

    @cached_property
    def vector(self) -> np.ndarray:
        """The free coefficients: each path's B and F, then A, C, D and the offset."""
        paths = (part for path in self.paths for part in (path.b, path.f[1:]))
        return np.concatenate([*paths, self.a[1:], self.c[1:], self.d[1:], [self.offset]])

    def with_vector(self, vector: np.ndarray) -> Polynomials:
        values = iter(vector.tolist())

        def like(old: np.ndarray, fixed: int = 1) -> np.ndarray:
            return np.array([1.0] * fixed + [next(values) for _ in old[fixed:]])

        paths = tuple(Path(p.channel, p.delay, like(p.b, 0), like(p.f)) for p in self.paths)
        return Polynomials(self.output, paths, like(self.a), like(self.c), like(self.d), *values)

    def with_path(self, place: int, path: Path) -> Polynomials:
        return replace(self, paths=(*self.paths[:place], path, *self.paths[place + 1 :]))

    @property
    def predicts(self) -> bool:
        """Whether its predictor is stable."""
        divisors = [self.c, *(path.f for path in self.paths)]
        return max(map(radius, divisors)) < _SLOWEST_POLE and radius(self.d) < 1.01


def _filter(numerator: np.ndarray, denominator: np.ndarray, series: np.ndarray) -> np.ndarray:
    if len(numerator) == len(denominator) == 1:
        return series * numerator[0]
    # With a denominator of length one, SciPy would loop over the stretches in Python.
    return lfilter(numerator, denominator if len(denominator) > 1 else [1.0, 0.0], series)


def _delayed(series: np.ndarray, steps: int) -> np.ndarray:
    moved = np.zeros_like(series)
    moved[..., steps:] = series[..., : max(series.shape[-1] - steps, 0)]
    return moved


class Errors:
    """A model's one-step errors. How each stretch started is unknown, so that is fitted too."""

    def __init__(self, model: Polynomials, data: Stretches) -> None:
        self.model, self._data = model, data
        self._effects = [
            data.lagged(_filter(path.b, path.f, data.values[path.channel]), path.delay)
            for path in model.paths
        ]
        own = data.lagged(_filter(model.a, one(), data.values[model.output]), -1)
        self._noise = own - sum(self._effects) - model.offset
        raw = _filter(model.d, model.c, self._noise) * data.real

        impulse = np.eye(1, raw.shape[1])[0] + 1e-100  # keeps the tails clear of subnormals
        modes = [(path.f, len(path.f) - 1) for path in model.paths]
        modes.append((model.c, max(len(model.c), len(model.d)) - 1))
        shapes = [_delayed(_filter(one(), f, impulse), k) for f, n in modes for k in range(n)]
        self._transients = np.reshape(shapes, (-1, len(impulse))) * data.real[:, None]
        overlaps = self._transients @ self._transients.mT
        self._inverse = np.linalg.inv(overlaps + 1e-7 * np.eye(len(shapes)))
        self._starts = self._sizes(raw[:, None])
        self.values = raw - (self._starts @ self._transients)[:, 0]
        """(stretches, transitions), and zero in the padding."""
        self.freedom = max(data.count - len(shapes) * len(raw), 1)
        self.squares = float(np.vdot(self.values, self.values))

    def _sizes(self, series: np.ndarray) -> np.ndarray:
        """How much of each transient there is in (stretches, series, transitions)."""
        return series @ self._transients.mT @ self._inverse

    def slopes(self) -> np.ndarray:
        """The errors' derivatives: (coefficients, stretches * transitions)."""
        model, data, columns, mode = self.model, self._data, [], 0
        for path, effect in zip(model.paths, self._effects, strict=True):
            source = _filter(-model.d, np.convolve(model.c, path.f), data.values[path.channel])
            columns += [data.lagged(source, path.delay + k) for k in range(len(path.b))]
            if order := len(path.f) - 1:
                own = slice(mode, mode := mode + order)
                start = (self._starts[..., own] @ self._transients[:, own])[:, 0]
                echo = _filter(one(), path.f, _filter(model.d, model.c, effect) + start)
                columns += [_delayed(echo, k + 1) for k in range(order)]
        past = _filter(model.d, model.c, data.values[model.output])
        columns += [data.lagged(past, k) for k in range(len(model.a) - 1)]
        for polynomial, series in ((model.c, -self.values), (model.d, self._noise)):
            echo = _filter(one(), model.c, series)
            columns += [_delayed(echo, k) for k in range(1, len(polynomial))]
        columns.append(np.full(data.real.shape, -model.d.sum() / model.c.sum()))
        slopes = np.stack(columns, axis=1) * data.real[:, None]
        if self._transients.size:
            slopes -= self._sizes(slopes) @ self._transients
        return np.swapaxes(slopes, 0, 1).reshape(len(columns), -1)

    def ahead(self, horizons: np.ndarray) -> np.ndarray:
        """The errors of predictions made so many steps before: (horizons, stretches, steps)."""
        model, steps = self.model, np.arange(horizons.max())
        echo = _filter(model.c, np.convolve(model.a, model.d), 1.0 * (steps == 0))
        kernels = np.where(steps < horizons[:, None], echo, 0)[:, None]
        errors = oaconvolve(self.values[None], kernels, axes=-1)[..., : self.values.shape[1]]
        return errors * self._data.real * np.sqrt(self._data.count / self.freedom)
