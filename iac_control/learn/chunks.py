"""Working through many situations a few at a time, so that memory does not grow with them."""

from collections.abc import Callable

import numpy as np

_MOST_NUMBERS, _FEWEST = 4_000_000, 16


def in_chunks(
    work: Callable[[slice], tuple[np.ndarray, ...]], count: int, width: int
) -> tuple[np.ndarray, ...]:
    """The arrays that `work` gives for `count` samples, each of which takes `width` numbers."""
    size = max(_MOST_NUMBERS // width, _FEWEST)
    if count <= size:
        return work(slice(None))
    parts = [work(slice(start, start + size)) for start in range(0, count, size)]
    return tuple(map(np.concatenate, zip(*parts, strict=True)))
