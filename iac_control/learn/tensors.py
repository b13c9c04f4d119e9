"""The torch backend, so that gradients flow through a plant's formulas."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from scipy import sparse

from iac_control.plant.backend import Backend
from iac_control.plant.layout import Situation

_SPECIAL: dict[str, Callable[..., torch.Tensor]] = {
    "group": torch.clone,
    "power": torch.pow,
    "where": lambda condition, a, b: torch.where(condition != 0, a, b),
    "less": lambda a, b: (a < b).double(),
    "less_equal": lambda a, b: (a <= b).double(),
    "equal": lambda a, b: (a == b).double(),
}
_SINGULAR = ("sqrt", "power")  # finite at zero, with an infinite slope


class _Linear(torch.autograd.Function):
    """SciPy's sparse product, which on small batches is far quicker than torch's own."""

    @staticmethod
    def forward(ctx: Any, rows: torch.Tensor, matrix: sparse.csr_array) -> torch.Tensor:
        ctx.matrix = matrix
        return torch.from_numpy((matrix @ rows.detach().numpy().T).T)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return torch.from_numpy((ctx.matrix.T @ gradient.numpy().T).T), None


class Torch(Backend):
    def constant(self, value: Any) -> torch.Tensor:
        return torch.from_numpy(np.array(value, dtype=float))

    def ones(self, like: torch.Tensor) -> torch.Tensor:
        return like.new_ones((len(like), 1))

    def concat(self, parts: Sequence[torch.Tensor]) -> torch.Tensor:
        return torch.cat(list(parts), dim=1)

    def take(self, rows: torch.Tensor, columns: np.ndarray) -> torch.Tensor:
        return rows.index_select(1, torch.from_numpy(columns))

    def take_each(self, rows: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
        return rows.gather(1, columns.long())

    def multiply(self, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        return _guard_gradient(left * right)

    def linear(self, rows: torch.Tensor, matrix: sparse.csr_array) -> torch.Tensor:
        return _Linear.apply(rows, matrix)

    def call(self, function: str, *arguments: torch.Tensor) -> torch.Tensor:
        result = (_SPECIAL.get(function) or getattr(torch, function))(*arguments)
        return _guard_gradient(result, is_singular=function in _SINGULAR)


def _guard_gradient(result: torch.Tensor, *, is_singular: bool = False) -> torch.Tensor:
    """Make the elementwise `result` pass back no gradient where it receives none.

    where() evaluates both of its branches. The unused one may have an infinite slope or no value,
    and zero times that is NaN.
    """
    if result.grad_fn and (is_singular or not np.isfinite(result.detach().numpy().sum())):
        result.grad_fn.register_hook(
            lambda inputs, outputs: tuple(
                None if part is None else part.where(outputs[0] != 0, 0.0) for part in inputs
            )
        )
    return result


TORCH = Torch()


def tensors(situation: Situation) -> Situation:
    return situation.map(TORCH.constant)


def detached(situation: Situation) -> Situation:
    """The same as NumPy arrays, cut off from the gradient."""
    return situation.map(lambda tensor: tensor.detach().numpy())
