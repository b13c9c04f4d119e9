"""Fitting the parameters of the dynamics, with an ensemble that spans what the log leaves open."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse
from scipy.sparse.csgraph import connected_components

from iac_control.errors import InputError
from iac_control.model.bootstrap import shifts
from iac_control.model.estimator import get_plant_equations, hidden_states
from iac_control.model.kalman import HIGHEST, LOWEST
from iac_control.model.linear import Linearisation, spectral_radius
from iac_control.model.observer import Filters
from iac_control.model.stretches import runs_of
from iac_control.model.tape import Tape
from iac_control.model.whitening import Whitener
from iac_control.plant.algebra import Poly, Symbol, symbols_of
from iac_control.plant.design import Design
from iac_control.plant.equations import model_name
from iac_control.plant.fit import Arx, model_numbers
from iac_control.plant.program import Program

_MOST_ROWS, _LONGEST_RUN = 5_000, 250
_NOISE_FLOOR = 1e-4  # of a state's range: below it, a misfit is the log's rounding
_LEVELS = (-3.0, -1.0, 1.0)  # of noise, from which a fit with an estimator starts
_RETREAT = [sign * 0.6**power for power in range(20) for sign in (1, -1)] + [0.0]


@dataclass(frozen=True)
class Ensemble:
    """Parameter vectors of the plant's model. The first fits best."""

    vectors: np.ndarray

    def __len__(self) -> int:
        return len(self.vectors)

    @property
    def varies(self) -> bool:
        return bool(np.any(self.vectors != self.vectors[0]))


def fit_parameters(tape: Tape, members: int, rng: np.random.Generator) -> Ensemble:
    """Fit each group of equations that share parameters, then resample it in blocks.

    Identified models are not fitted again: the members take their rivals in turn.
    """
    design = tape.design
    rows, filled = tape.rows, tape.log.filled
    if len(evidence := rows[~filled[rows] & ~filled[rows + 1]]) >= len(rows) / 2:
        rows = evidence
    if len(rows) > _MOST_ROWS:
        grid, real = runs_of(rows, _MOST_ROWS, _LONGEST_RUN)
        rows = grid[real]
    vectors, hidden = np.tile(design.model_vector, (members, 1)), hidden_states(design.plant)
    for state, rivals in design.fit.rivals.items():
        turns = np.arange(members - 1) % len(rivals)
        vectors[1:, design.layout.parameters[model_name(state)]] = np.array(rivals)[turns]
    for equations in _coupled(design):
        filtered = hidden.any() and equations[0][1] is _equations(design)[0][1]
        group = (_FilteredGroup if filtered else _WhitenedGroup)(tape, rows, equations)
        vectors[:, group.columns] = group.fit(members - 1, rng)
    return Ensemble(vectors)


def stable_rivals(
    design: Design, rivals: list[dict[str, list[Arx]]]
) -> dict[str, list[list[float]]]:
    """The numbers of each state's rival models, made stable wherever the best model is.

    An unstable rival is mirrored in the best model, and then drawn towards it.
    """
    if not design.models or not rivals:
        return {}
    linear, best = Linearisation(design), design.model_vector
    places = {state: design.layout.parameters[model_name(state)] for state in design.models}
    vectors = np.tile(best, (len(rivals), 1))
    for state, place in places.items():
        vectors[:, place] = [model_numbers(models[state]) for models in rivals]
    polys = get_plant_equations(design)
    for block in linear.blocks:
        symbols = symbols_of(polys[column] for column in block.columns)
        own = _columns(design, [s for s in symbols if s.name not in design.plant.parameters])
        if own and spectral_radius(linear.transition(block, best)) < 1:
            for vector in vectors:
                shift = vector[own] - best[own]
                for share in _RETREAT:
                    vector[own] = best[own] + share * shift
                    if spectral_radius(linear.transition(block, vector)) < 1:
                        break
    return {state: vectors[:, place].tolist() for state, place in places.items()}


def fitted_names(design: Design) -> list[str]:
    """The plant file's parameters that are fitted to the log."""
    names = design.parameters_in(poly for _, poly in _equations(design))
    return [name for name in names if design.plant.parameters[name].vary != "stage"]


def _equations(design: Design) -> list[tuple[int, Poly]]:
    """Each formula for a next value that the log can test, with its column of the state."""
    plant, equations = design.plant, design.equations
    replay = get_plant_equations(design)
    planned = [poly for state in equations.dynamics.values() for poly in state]
    settled = {*plant.auxiliary, *design.parameters_in(replay)}
    own = [
        (column, poly)
        for column, poly in enumerate(planned)
        if poly is not replay[column] and settled.isdisjoint(s.name for s in symbols_of([poly]))
    ]
    return [*enumerate(replay), *own]


def _columns(design: Design, symbols: list[Symbol]) -> list[int]:
    """Where the fitted ones among `symbols` lie in the parameter vector."""
    columns: list[int] = []
    for name, entry, step in symbols:
        if place := design.layout.parameters.get(name):
            if step is None:
                columns.append(place.start + entry)
            elif design.plant.parameters[name].period:
                columns += range(place.start + entry, place.stop, design.arrays[name][0].size)
    return list(dict.fromkeys(columns))


def _coupled(design: Design) -> list[list[tuple[int, Poly]]]:
    equations = _equations(design)
    uses = sparse.lil_array((len(equations), len(design.vector) + 1))
    for row, (_, poly) in enumerate(equations):
        uses[row, _own_columns(design, [poly])] = 1
    if (hidden := hidden_states(design.plant)).any():
        uses[: len(hidden), -1] = 1  # an estimator ties all the equations that it runs
    count, labels = connected_components(uses.tocsr() @ uses.tocsr().T)
    groups = [[equations[row] for row in np.flatnonzero(labels == n)] for n in range(count)]
    return [group for group in groups if _own_columns(design, [poly for _, poly in group])]


def _own_columns(design: Design, polys: list[Poly]) -> list[int]:
    """The plant file's parameters in `polys`. An identified model is fitted elsewhere."""
    return _columns(design, [s for s in symbols_of(polys) if s.name in design.plant.parameters])


class _Prior(NamedTuple):
    centre: np.ndarray
    leeway: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def _slopes(misfit: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray:
    steps = 1e-7 * np.where(values, np.abs(values), 1)
    return optimize.approx_fprime(values, lambda v: misfit(v).ravel(), steps).reshape(
        -1, len(values)
    )


class _Group(ABC):
    tolerance = 1e-8

    def __init__(self, tape: Tape, rows: np.ndarray, equations: list[tuple[int, Poly]]) -> None:
        self.design = design = tape.design
        states = [column for column, _ in equations]
        self.program = Program([poly for _, poly in equations], design.layout)
        self.columns = np.array(_own_columns(design, [poly for _, poly in equations]))
        self.acted, self.target = tape.acted(rows), tape.states[rows + 1][:, states]
        self.scale = design.scales(design.plant.states)[states]
        self.vector = design.model_vector
        self.names = design.parameters_in(poly for _, poly in equations)

    def misfit(self, values: np.ndarray) -> np.ndarray:
        """In working ranges: (rows, equations)."""
        self.vector[self.columns] = values
        parameters = np.broadcast_to(self.vector, (len(self.target), len(self.vector)))
        return (self.program(self.acted, parameters) - self.target) / self.scale

    def fit(self, rivals: int, rng: np.random.Generator) -> np.ndarray:
        """The best values, and so many rivals."""
        start = self.vector[self.columns]
        if not np.isfinite(_Group.misfit(self, start)).all():
            raise InputError(
                f"dynamics: the formulas with {', '.join(self.names)} are not finite on the log. "
                "Check their initial values, divisions, roots and logarithms."
            )
        # A weak prior: a parameter may be off by its own size, or enough to cross the range.
        effect = np.sqrt(np.mean(_slopes(lambda v: _Group.misfit(self, v), start) ** 2, axis=0))
        leeway = np.maximum(np.abs(start), 1 / np.where(effect > 1e-12, effect, 1))
        given = _Prior(start, leeway, *(bound[self.columns] for bound in self.design.bounds))
        prior, best = self.search(given)
        errors = self.misfit(best) / (noise := self._noise(best))
        slopes = _slopes(self.misfit, best).reshape(*errors.shape, -1) / noise[:, None]
        others = best + shifts(errors, slopes * prior.leeway, rivals, rng) * prior.leeway
        return np.clip(np.vstack([best, others]), prior.lower, prior.upper)[:, : len(start)]

    @abstractmethod
    def search(self, given: _Prior) -> tuple[_Prior, np.ndarray]:
        """Return the best values from several starting points, with the prior that they had."""

    def _compute_score(self, values: np.ndarray) -> float:
        return float(np.log(self._noise(values)).sum())

    def _solve(self, prior: _Prior, start: np.ndarray | None = None) -> np.ndarray:
        noise, best = np.array(0.01), prior.centre if start is None else start
        for _ in range(2):
            best = optimize.least_squares(
                lambda v, noise=noise: np.r_[
                    (self.misfit(v) / noise).ravel(), (v - prior.centre) / prior.leeway
                ],
                best,
                bounds=(prior.lower, np.maximum(prior.upper, np.nextafter(prior.lower, np.inf))),
                x_scale=prior.leeway,
                method="dogbox",
                ftol=self.tolerance,
                max_nfev=100,
            ).x
            noise = self._noise(best)
        return best

    def _noise(self, values: np.ndarray) -> np.ndarray:
        return np.maximum(np.sqrt(np.mean(self.misfit(values) ** 2, axis=0)), _NOISE_FLOOR)


class _WhitenedGroup(_Group):
    """Where plain least squares leaves correlated errors, the misfit is that of whitened ones."""

    def __init__(self, tape: Tape, rows: np.ndarray, equations: list[tuple[int, Poly]]) -> None:
        super().__init__(tape, rows, equations)
        plant = tape.design.plant
        is_biased = [
            plant.dynamics[n].biased for n, s in plant.states.items() for _ in range(s.width)
        ]
        self._is_biased = np.array(is_biased)[[column for column, _ in equations]]
        self._whitener, self._is_whitening = Whitener(rows), False

    def search(self, given: _Prior) -> tuple[_Prior, np.ndarray]:
        plain = self._solve(given)
        errors = self.misfit(plain)
        is_correlated = self._whitener.find_correlated(errors) & (errors.std(axis=0) > _NOISE_FLOOR)
        if not (is_correlated | self._is_biased).any():
            return given, plain
        self._is_whitening = True
        return given, min(
            (self._solve(given, x) for x in (plain, given.centre)), key=self._compute_score
        )

    def misfit(self, values: np.ndarray) -> np.ndarray:
        errors = super().misfit(values)
        if not self._is_whitening:
            return errors
        bounded = np.nan_to_num(errors, nan=1e6).clip(-1e6, 1e6)
        return self._whitener.whiten(bounded, keeps_mean=~self._is_biased)


class _FilteredGroup(_Group):
    """With states that are not measured, the misfit is that of the estimator's predictions.

    The estimator's noise levels follow the parameters, and are fitted with them.
    """

    tolerance = 1e-5

    def __init__(self, tape: Tape, rows: np.ndarray, equations: list[tuple[int, Poly]]) -> None:
        super().__init__(tape, rows, equations)
        self._filters = Filters(tape, get_plant_equations(tape.design))
        self._filters.tune(self.vector, horizon=1)

    def search(self, given: _Prior) -> tuple[_Prior, np.ndarray]:
        count = len(self._filters.levels)
        noises = (_Prior(*np.tile([[level], [3], [LOWEST], [HIGHEST]], count)) for level in _LEVELS)
        priors = (_Prior(*map(np.append, given, noise, strict=True)) for noise in noises)
        return min(
            ((p, self._solve(p)) for p in priors), key=lambda found: self._compute_score(found[1])
        )

    def misfit(self, values: np.ndarray) -> np.ndarray:
        self.vector[self.columns], self._filters.levels = np.split(values, [len(self.columns)])
        return self._filters.errors(self.vector)
