"""The few array operations that NumPy, torch and ONNX each supply to run a `Program`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from iac_control.plant.functions import FUNCTIONS

Array = Any
"""A batch, first axis first, in a backend's own type. It has +, - and *."""


class Backend:
    """The NumPy backend, and the interface of the others."""

    def constant(self, value: Any) -> Array:
        return np.asarray(value, dtype=float)

    def ones(self, like: Array) -> Array:
        """A column of ones, as long as the batch `like`."""
        return np.ones((len(like), 1))

    def flat(self, batch: Array) -> Array:
        return batch.reshape(len(batch), -1)

    def concat(self, parts: Sequence[Array]) -> Array:
        """Join along the second axis."""
        return np.concatenate(parts, axis=1)

    def take(self, rows: Array, columns: np.ndarray) -> Array:
        return rows.take(columns, axis=1)

    def take_each(self, rows: Array, columns: Array) -> Array:
        """For each row its own columns, given as floats."""
        return np.take_along_axis(rows, columns.astype(int), axis=1)

    def multiply(self, left: Array, right: Array) -> Array:
        return left * right

    def linear(self, rows: Array, matrix: sparse.csr_array) -> Array:
        """`rows @ matrix.T`, in which a NaN reaches only the outputs that use it."""
        return (matrix @ rows.T).T

    def call(self, function: str, *arguments: Array) -> Array:
        with np.errstate(all="ignore"):
            return FUNCTIONS[function].value(*arguments)


NUMPY = Backend()
