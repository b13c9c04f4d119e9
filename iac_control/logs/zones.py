"""Time-zone conversions for arrays, with the rules of `zoneinfo`, which the plant loop also uses.

polars has its own copy of the rules, which may be older, so it must convert no local time.
"""

from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from iac_control.plant.fields import DAY

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAY_RANGE = -719_000, 2_932_000  # days since 1970 within the years 1 to 9999 of `datetime`
type _ZoneRule = tuple[float, str]  # the UTC offset in seconds, and the abbreviation


def get_utc_offsets(time: np.ndarray, zone: str) -> np.ndarray:
    """Return how many seconds the clock in `zone` is ahead of UTC at each UTC `time`."""
    if zone == "UTC":
        return np.zeros(time.shape)
    rules, indices = _find_rules(time, zone)
    return np.array([offset for offset, _ in rules])[indices]


def get_abbreviations(time: np.ndarray, zone: str) -> np.ndarray:
    """Return the abbreviation of `zone`, such as "CST", at each UTC `time`."""
    rules, indices = _find_rules(time, zone)
    return np.array([abbreviation for _, abbreviation in rules])[indices]


def convert_to_utc(local_time: np.ndarray, zone: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the earlier and the later UTC time at which clocks in `zone` show `local_time`.

    All times are in seconds since 1970. The two differ only where the clock is set back, and both
    are NaN for a local time that is skipped.
    """
    candidates = []
    for shift in (-DAY, DAY):
        offsets = get_utc_offsets(local_time + shift, zone)
        time = local_time - offsets
        candidates.append(np.where(get_utc_offsets(time, zone) == offsets, time, np.nan))
    return np.fmin(*candidates), np.fmax(*candidates)


def _find_rules(time: np.ndarray, zone: str) -> tuple[list[_ZoneRule], np.ndarray]:
    """Return a list of rules, and the index of the one in force at each `time`."""
    days = np.unique(np.floor(np.nan_to_num(time) / DAY).clip(*_DAY_RANGE).astype(np.int64))
    periods = [period for day in days.tolist() for period in _split_day(zone, day)]
    indices = np.searchsorted([start for start, _ in periods[1:]], time, side="right")
    return [rule for _, rule in periods], indices


@lru_cache(maxsize=1 << 14)
def _split_day(zone: str, day: int) -> list[tuple[float, _ZoneRule]]:
    """Return the start time and the rule of each period in a UTC `day`: one, or two at a change."""

    def get_rule(second: int) -> _ZoneRule:
        local = (_EPOCH + timedelta(days=day, seconds=second)).astimezone(ZoneInfo(zone))
        return (local.utcoffset() or timedelta()).total_seconds(), local.tzname() or ""

    seconds = range(int(DAY))
    first_rule, last_rule = get_rule(0), get_rule(seconds[-1])
    if first_rule == last_rule:
        return [(day * DAY, first_rule)]
    change = bisect_left(seconds, True, key=lambda second: get_rule(second) != first_rule)
    return [(day * DAY, first_rule), (day * DAY + change, last_rule)]
