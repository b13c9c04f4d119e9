"""Detection of stray timestamps from the order of a file's rows."""

import numpy as np

from iac_control.errors import InputError
from iac_control.logs.findings import Finding, Kind
from iac_control.logs.times import show
from iac_control.logs.traces import Piece

_JUMP_RATIO = 10
_MAX_REVERSED_FRACTION = 0.1


def check_row_order(piece: Piece, on_change: bool) -> Finding | None:
    """Report a row whose time is far from that of both adjacent rows, in an ordered `piece`.

    Raise `InputError` if the tag is logged `on_change` and the time is outside the span of its
    other samples: the change is then lost, and the previous value would be held in its place.
    """
    steps = np.diff(piece.time)
    reversed_count = min(np.count_nonzero(steps < 0), np.count_nonzero(steps > 0))
    if not 0 < reversed_count <= _MAX_REVERSED_FRACTION * len(steps):
        return None
    jumps = np.minimum(np.abs(steps[:-1]), np.abs(steps[1:]))
    neighbor_distances = np.maximum(np.abs(steps[:-1] + steps[1:]), np.median(np.abs(steps)))
    strays = np.flatnonzero(jumps > _JUMP_RATIO * neighbor_distances) + 1
    if not len(strays):
        return None

    def describe_row(index: int) -> str:
        return (
            f"row {piece.rows[index]} has the timestamp {show(piece.time[index])}, between rows "
            f"at {show(piece.time[index - 1])} and {show(piece.time[index + 1])}."
        )

    other_times, times = np.delete(piece.time, strays), piece.time[strays]
    outside = strays[(times < other_times.min()) | (times > other_times.max())]
    if on_change and len(outside):
        raise InputError(
            f"{piece.source}: {describe_row(outside[0])} Correct the timestamp or delete the row."
        )
    return Finding(
        kind=Kind.TIMESTAMP,
        subject=piece.source,
        fault=describe_row(strays[0])
        + f" There are {len(strays):,} such rows." * (len(strays) > 1),
        remedy="The row is read at its timestamp. Correct the timestamp if it is wrong.",
    )
