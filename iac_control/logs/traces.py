"""One tag's samples in the order of time, and how those of several files join."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from iac_control.errors import InputError
from iac_control.logs.choices import OpenChoice
from iac_control.logs.times import show

_COARSE_FRACTION = 0.1
_TWO_TIMELINES = (
    "If time starts again, set log.episode or log.episode_per_file; if summer time ends here, "
    'set `timezone`; otherwise set log.duplicates to "first", "last" or "drop".'
)


@dataclass(frozen=True)
class Trace:
    """A tag's samples as they were logged, before any alignment."""

    time: np.ndarray
    """Seconds, strictly ascending."""
    value: np.ndarray
    """NaN where the log has a sample that cannot be used."""
    ends: np.ndarray
    """The times at which the files that hold this tag break off. No value is held past one."""


@dataclass(frozen=True)
class Piece:
    """The samples of one tag and one episode in one file, in the file's order."""

    source: str
    time: np.ndarray
    value: np.ndarray
    rows: np.ndarray
    span: tuple[float, float]
    """The first and last time of the episode in this file, for any tag."""
    silence: float
    """The longest time within that span without a row."""


def join(pieces: Sequence[Piece], duplicates: str, faults: Counter[str]) -> Trace:
    """The trace that `pieces` make. Repeated samples are dropped and counted in `faults`."""
    pieces = [piece for piece in pieces if len(piece.time)]
    if not pieces:
        return Trace(np.empty(0), np.empty(0), np.empty(0))
    time, value = pieces[0].time, pieces[0].value
    if len(pieces) > 1:
        time = np.concatenate([piece.time for piece in pieces])
        value = np.concatenate([piece.value for piece in pieces])
    if np.all(time[1:] > time[:-1]):
        return Trace(time, value, _ends(pieces))

    order = np.argsort(time, kind="stable")
    starts = np.flatnonzero(np.diff(time[order], prepend=-np.inf))
    low, high = np.fmin.reduceat(value[order], starts), np.fmax.reduceat(value[order], starts)
    clash = high - low > 1e-6 * np.maximum(np.abs(low), np.abs(high))
    if duplicates == "refuse":
        _refuse_clash(pieces, time[order[starts[clash]]])
        for piece in pieces:
            _refuse_second_pass(piece)
    good = ~np.isnan(value[order])
    if duplicates == "last":
        chosen = np.maximum.reduceat(np.where(good, order, 0), starts)
    else:
        chosen = np.minimum.reduceat(np.where(good, order, len(order) - 1), starts)
    dropped = clash & (duplicates == "drop")
    faults["repeated time"] += len(time) - len(starts)
    faults["different values at one time"] += int(np.count_nonzero(dropped))
    value = np.where(dropped | np.isnan(low), np.nan, value[chosen])
    return Trace(time[order[starts]], value, _ends(pieces))


def _refuse_clash(pieces: Sequence[Piece], clashes: np.ndarray) -> None:
    if not len(clashes):
        return
    found = {
        piece.value[place]: f"{piece.value[place]:.9g} in {piece.source}, row {piece.rows[place]}"
        for piece in pieces
        for place in np.flatnonzero((piece.time == clashes[0]) & ~np.isnan(piece.value))[:99]
    }
    listed = " and ".join(list(found.values())[:2])
    for piece in pieces:
        steps = np.diff(piece.time)
        is_ordered = np.all(steps >= 0) or np.all(steps <= 0)
        if is_ordered and np.count_nonzero(steps == 0) > _COARSE_FRACTION * len(steps) > 1:
            raise OpenChoice(
                f"different values at {show(clashes[0])}: {listed}. Many rows share a timestamp, "
                "so the timestamps seem coarser than the logging interval. Export finer ones, or "
                'set log.duplicates to "first" or "last" to use one of the rows at each. If the '
                "rows are of different tags, set log.tag and log.value.",
                duplicates="last" if steps.sum() >= 0 else "first",
            )
    raise OpenChoice(
        f"different values at {show(clashes[0])}: {listed}. {_TWO_TIMELINES}", duplicates="drop"
    )


def _refuse_second_pass(piece: Piece) -> None:
    """Refuse time that steps back and runs through the same span again, at other instants.

    Sorting would shuffle the two passes together. Rows in no order at all, and blocks of rows
    that are only out of place, are safe to sort.
    """
    firsts = np.sort(np.unique(piece.time, return_index=True)[1])
    steps = np.diff(piece.time[firsts])
    back = min(np.flatnonzero(steps < 0), np.flatnonzero(steps > 0), key=len)
    seams = np.count_nonzero(np.abs(np.diff(np.argsort(piece.time[firsts]))) != 1)
    if 0 < len(back) < 0.1 * len(steps) and seams > 3 * len(back):
        raise InputError(
            f"time runs twice through one span, from row {piece.rows[firsts[back[0] + 1]]} of "
            f"{piece.source}. {_TWO_TIMELINES}"
        )


def _ends(pieces: Sequence[Piece]) -> np.ndarray:
    """Where a file ends and the next does not follow as closely as its own rows do."""
    first, *others = sorted(pieces, key=lambda piece: piece.span)
    ends, silence = [first.span[1]], first.silence
    for piece in others:
        if piece.span[0] - ends[-1] > 1.1 * max(silence, piece.silence):
            ends.append(piece.span[1])
        ends[-1], silence = max(ends[-1], piece.span[1]), piece.silence
    return np.array(ends)
