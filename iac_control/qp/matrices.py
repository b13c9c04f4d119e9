"""The parametric QP: fixed sparsity patterns, and one row of data that fills them in."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from iac_control.plant.algebra import Symbol
from iac_control.plant.program import Program

Entries = dict[tuple[int, int], float]


class Matrix:
    """A sparse matrix: constant entries, plus those that a slice of the data adds."""

    def __init__(self, fixed: sparse.csr_array, varying: np.ndarray, part: slice) -> None:
        """`fixed` holds an entry, if only a zero, at each (row, column) of `varying`."""
        self.fixed, self.part, (self.rows, self.columns) = fixed, part, varying.T
        self.sources = np.arange(part.start, part.stop)
        pattern, width = fixed.tocoo(), fixed.shape[1]
        order = pattern.row.astype(np.int64) * width + pattern.col
        self._places = np.searchsorted(order, self.rows * width + self.columns)
        self._transposed = fixed.T

    @staticmethod
    def of(
        shape: tuple[int, int], fixed: Entries, varying: list[tuple[int, int]], part: slice
    ) -> Matrix:
        places = np.array([*fixed, *varying], dtype=np.int32).reshape(-1, 2)
        values = np.array([*fixed.values(), *[0.0] * len(varying)])
        matrix = sparse.csr_array((values, tuple(places.T)), shape)
        return Matrix(matrix, places[len(fixed) :].astype(np.int64), part)

    @property
    def varies(self) -> bool:
        return len(self.rows) > 0

    def at(self, data: np.ndarray) -> sparse.csr_array:
        """The matrix for one sample. Its pattern is always that of `fixed`."""
        if not self.varies:
            return self.fixed
        pattern = self.fixed
        return sparse.csr_array((self.values(data), pattern.indices, pattern.indptr), pattern.shape)

    def values(self, data: np.ndarray) -> np.ndarray:
        """Its entries, in the order of `fixed.data`."""
        values = self.fixed.data.copy()
        values[self._places] += data[self.part]
        return values

    def times(self, data: np.ndarray, x: np.ndarray) -> np.ndarray:
        """For a batch, each sample's matrix times its vector."""
        return self._product(self.fixed, self.rows, self.columns, data, x)

    def transposed_times(self, data: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._product(self._transposed, self.columns, self.rows, data, y)

    def _product(
        self, fixed: Any, rows: np.ndarray, columns: np.ndarray, data: np.ndarray, x: np.ndarray
    ) -> np.ndarray:
        product = fixed @ x.T
        if self.varies:
            np.add.at(product, rows, (data[:, self.part] * x.take(columns, axis=1)).T)
        return product.T


@dataclass(frozen=True)
class Solution:
    """A solver's answer, in the QP's scaled units. Nothing here has been checked yet."""

    x: np.ndarray
    multipliers: np.ndarray
    converged: bool


@dataclass(frozen=True)
class Answers:
    """The same for a batch."""

    x: np.ndarray
    multipliers: np.ndarray
    solved: np.ndarray


@dataclass(frozen=True)
class Matrices:
    """Minimise x'Hx / 2 + c'x, within bounds on x and subject to `rows` against `rhs`.

    The slices here and in the matrices name parts of a row of data.
    """

    hessian: Matrix
    """Symmetric. Only diagonal entries vary."""
    rows: Matrix
    equalities: int
    """So many rows, the first, are held equal to `rhs`; the others at or below it."""
    lower: np.ndarray
    upper: np.ndarray
    linear: slice
    rhs: slice
    width: int
    """Of a row of data."""

    @property
    def size(self) -> int:
        return len(self.lower)

    @property
    def height(self) -> int:
        return self.rhs.stop - self.rhs.start

    @cached_property
    def matrix_part(self) -> slice:
        """The part of the data that changes a matrix."""
        return slice(self.hessian.part.start, self.rows.part.stop)

    def pull_back(
        self, x: np.ndarray, multipliers: np.ndarray, by_linear: np.ndarray, by_rhs: np.ndarray
    ) -> np.ndarray:
        """A gradient in all of the data, from its parts in the linear cost and the right side.

        At an optimum, a change dH acts as dc = dH x, and dA as dc = dA'y with db = -dA x.
        """
        gradient = np.zeros((len(x), self.width))
        gradient[:, self.linear], gradient[:, self.rhs] = by_linear, by_rhs
        diagonal, rows, columns = self.hessian.rows, self.rows.rows, self.rows.columns
        gradient[:, self.hessian.part] = by_linear[:, diagonal] * x[:, diagonal]
        gradient[:, self.rows.part] = (
            multipliers[:, rows] * by_linear[:, columns] - by_rhs[:, rows] * x[:, columns]
        )
        return gradient


@dataclass(frozen=True)
class QP(Matrices):
    """A plant's matrices, normalised.

    In plant units, the variables are `offset + x * scale` and the cost is `objective * cost_scale`.
    """

    offset: np.ndarray
    scale: np.ndarray
    cost_scale: float
    columns: dict[Symbol, int]
    data: Program
    """Computes the row of data."""
    constant: int
    """The place in the data of the objective's constant."""
    settled: slice
    """By how much each rule that holds no variable is broken; at most zero if it is kept."""
    steady: bool
    """Whether the matrices are the same in every situation, for given parameters."""

    def locate(self, names: dict[str, int], steps: range) -> np.ndarray:
        """The columns of variables with the given widths, a row for each step."""
        return np.array(
            [
                [self.columns[Symbol(n, i, k)] for n, width in names.items() for i in range(width)]
                for k in steps
            ],
            dtype=np.int64,
        )

    def convert_to_plant_units(self, x: np.ndarray) -> np.ndarray:
        """Convert normalised variables `x`, of shape (..., size)."""
        return self.offset + x * self.scale

    def objective(self, data: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The scaled objective for a batch."""
        slope = self.hessian.times(data, x) / 2 + data[:, self.linear]
        return (slope * x).sum(axis=1) + data[:, self.constant]

    def envelope(self, x: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        """The optimal value's gradient in the data: the Lagrangian's, by the envelope theorem."""
        gradient = self.pull_back(x / 2, multipliers, x, -multipliers)
        gradient[:, self.rows.part] = multipliers[:, self.rows.rows] * x[:, self.rows.columns]
        gradient[:, self.constant] = 1.0
        return gradient
