"""Conversion of a caller's numbers and times, from plain Python, NumPy or a data frame library."""

import math
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from iac_control.errors import InputError
from iac_control.model.clock import Clocked

Time = datetime | np.datetime64 | str | float
_LATEST_TIME = 2e11  # seconds: the year 8307, and less than today in milliseconds
_PLAIN_TYPES = {float, int, np.float64}


def parse_numbers(value: Any, argument: str) -> np.ndarray:
    """Return `value` as floats, with NaN for None, `pandas.NA` and masked entries.

    `argument` names the caller's parameter in the error message.
    """
    try:
        return _convert_to_floats(value)
    except TypeError, ValueError, OverflowError:
        raise InputError(f"{argument} is {value!r:.60}. Pass numbers.") from None


def _convert_to_floats(value: Any) -> np.ndarray:
    if type(value) in _PLAIN_TYPES:
        return np.asarray(value, dtype=float)
    if isinstance(value, list | tuple) and not _PLAIN_TYPES.issuperset(map(type, value)):
        return np.array([_convert_to_floats(entry) for entry in value])
    if isinstance(value, np.ma.MaskedArray):
        return _convert_to_floats(value.tolist())  # in which a masked entry is None
    if type(value).__name__ == "NAType":  # pandas is optional, so it is not imported
        return np.array(np.nan)
    array = np.asarray(value)
    if array.dtype.kind in "cmM":
        raise TypeError(f"{array.dtype} is not a real number")
    if array.dtype == object and array.ndim:
        return _convert_to_floats(array.tolist())
    return np.asarray(array, dtype=float)


def parse_time(time: Time, plant: Clocked) -> tuple[float, float]:
    """Return the earliest and the latest reading of `time`, in seconds since 1970.

    A time without an offset is in the plant's time zone. The two readings differ only for such a
    time in the hour that repeats at the end of daylight saving time.
    """
    try:
        moment: Any = (
            time.astype("datetime64[us]").item() if isinstance(time, np.datetime64) else time
        )
        if isinstance(moment, str):
            moment = datetime.fromisoformat(moment)
        if not isinstance(moment, datetime):
            earliest = latest = float(moment)
        else:
            zone = moment.tzinfo or ZoneInfo(plant.timezone)
            aware = datetime.combine(moment.date(), moment.time(), zone)
            earliest = latest = aware.timestamp()
            if moment.tzinfo is None:
                latest = max(earliest, aware.replace(fold=1).timestamp())
    except TypeError, ValueError, OverflowError:
        earliest = latest = math.nan
    if not -1e10 < earliest < _LATEST_TIME:
        raise InputError(
            f"time: {time!r:.60} is not a time. Pass a datetime, ISO text or seconds since 1970."
        )
    return earliest, latest


def epoch_seconds(time: Time, plant: Clocked) -> float:
    """Seconds since 1970. A time without an offset is in the plant's time zone."""
    return parse_time(time, plant)[0]
