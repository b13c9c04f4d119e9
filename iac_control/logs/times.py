"""Turning a log's time column into seconds in UTC."""

import re
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import polars as pl

from iac_control.errors import InputError
from iac_control.logs.cells import first
from iac_control.logs.choices import OpenChoice
from iac_control.logs.dates import read_stamps
from iac_control.logs.decimals import DecimalMark
from iac_control.logs.zones import convert_to_utc, get_abbreviations
from iac_control.plant.fields import DAY, HOUR
from iac_control.plant.log_format import LogFormat

_UNITS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": HOUR, "d": DAY}
_SPELT = {"ms": r"ms|msec|milli\w*", "min": "min(ute)?s?", "h": "h|hrs?|hours?", "d": "days?"}
_USUAL_ZONES = ("America/New_York", "America/Chicago", "America/Los_Angeles", "Europe/Berlin")
_LATEST = 1e10
_EXCEL_1970 = 25_569
_EXCEL_YEARS = 36_526, 54_789  # 2000 to 2050


@dataclass(frozen=True)
class Times:
    """The time of each row."""

    early: np.ndarray
    late: np.ndarray
    """The same as `early`, except in the hour that repeats when summer time ends."""

    def of(self, rows: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """The times of one tag's rows, and the places of those that remain ambiguous."""
        early, late = self.early[rows], self.late[rows]
        if self.early is self.late:
            return early, np.empty(0, int)
        settled = _settle(early, late, np.less_equal)
        return settled.early, np.flatnonzero(settled.early != settled.late)


def read_times(
    stamps: pl.Series, rows: pl.Series, form: LogFormat, zone: str, mark: DecimalMark
) -> Times:
    """The times in `stamps`. Those without an offset are read in `zone`."""
    if not isinstance(stamps.dtype, pl.Categorical):
        return _settle(*_candidates(stamps, rows, form, zone, mark), np.less)
    used = stamps.arg_unique()
    early, late = _candidates(stamps[used].cast(pl.String), rows[used], form, zone, mark)
    codes = stamps.to_physical()
    entry = np.zeros(codes[used].to_numpy().max() + 1, np.uint32)
    entry[codes[used].to_numpy()] = np.arange(len(used))

    def spread(times: np.ndarray) -> np.ndarray:
        return pl.Series(times[entry]).gather(codes).to_numpy()

    if np.array_equal(early, late):
        return Times(certain := spread(early), certain)
    return _settle(spread(early), spread(late), np.less)


def show(time: float) -> str:
    """A time as a message gives it: a date in UTC, or the log's own small number of seconds."""
    return f"{time:g} s" if time < 1e8 else f"{np.datetime64(round(time), 's')}Z"


def _candidates(
    stamps: pl.Series, rows: pl.Series, form: LogFormat, zone: str, mark: DecimalMark
) -> tuple[np.ndarray, np.ndarray]:
    if stamps.dtype in (pl.Date, pl.Datetime, pl.Duration):
        units = _UNITS[getattr(stamps.dtype, "time_unit", "d")]
        out_of_range = (stamps.to_physical().cast(pl.Float64) * units).abs() > _LATEST
        if out_of_range.any():
            raise InputError(
                f"row {rows.filter(out_of_range)[0]}: the time is more than 300 years from 1970. "
                "Correct it or delete the row."
            )
        if stamps.dtype == pl.Duration:
            return (stamps.dt.total_microseconds().to_numpy() / 1e6,) * 2
        clock = stamps.cast(pl.Datetime("us")) if stamps.dtype == pl.Date else stamps
        if getattr(clock.dtype, "time_zone", None):
            return (clock.dt.epoch("us").to_numpy() / 1e6,) * 2
        return _in_utc(pl.DataFrame({"clock": clock}), stamps.cast(pl.String), rows, zone)
    if not form.time_format and not form.date_order and not form.year:
        if stamps.dtype.is_numeric():
            return _counted(stamps.cast(pl.Float64), rows, form, zone)
        text = stamps.cast(pl.String)
        if text.head(1).str.contains(r"^[\s\"]*[-+]?\d*[.,]?\d*([eE][-+]?\d+)?[\s\"]*$").all():
            return _counted(mark.numbers(text, rows).alias(stamps.name), rows, form, zone)
    text = stamps.cast(pl.String)
    return _in_utc(read_stamps(text, rows, form), text, rows, zone)


def _counted(
    numbers: pl.Series, rows: pl.Series, form: LogFormat, zone: str
) -> tuple[np.ndarray, np.ndarray]:
    """Times given as numbers: a spreadsheet's days on the local clock, or any unit since zero."""
    if form.time_unit == "excel":
        in_range = (numbers.abs() < _EXCEL_1970 + _LATEST / DAY).fill_null(False)
        if not in_range.all():
            raise InputError(
                f"{first(~in_range, numbers, rows)} is not a spreadsheet's date. Correct it, or "
                "check log.time_unit."
            )
        milliseconds = ((numbers - _EXCEL_1970) * DAY * 1e3).round().cast(pl.Int64, strict=False)
        clock = milliseconds.cast(pl.Datetime("ms"))
        return _in_utc(pl.DataFrame({"clock": clock}), numbers, rows, zone)
    if not form.time_unit and numbers.is_between(*_EXCEL_YEARS).all() and (numbers % 1 > 0).any():
        raise OpenChoice(
            f"row {rows[0]}: {numbers[0]} may be a spreadsheet's date. "
            'Set log.time_unit to "excel" if it is, or else to "s".',
            time_unit="excel",
        )
    return (_seconds(numbers, rows, form),) * 2


def _seconds(numbers: pl.Series, rows: pl.Series, form: LogFormat) -> np.ndarray:
    remedy = f"Set log.time_unit to one of {', '.join(_UNITS)}"
    named = [
        unit
        for unit, spelt in _SPELT.items()
        if re.search(rf"(?i)(?<![a-z])({spelt})\b", numbers.name)
    ]
    if named and not form.time_unit:
        raise OpenChoice(
            f"its name suggests another unit than seconds. {remedy}.", time_unit=named[0]
        )
    seconds = (numbers * _UNITS[form.time_unit or "s"]).to_numpy()
    if (broken := ~np.isfinite(seconds)).any():
        raise InputError(f"row {rows.filter(broken)[0]}: the time is not a number. Mend it.")
    if (far := np.abs(seconds) > _LATEST).any():
        largest = float(np.abs(numbers.to_numpy()).max())
        fitting = [unit for unit, size in _UNITS.items() if largest * size < _LATEST]
        raise OpenChoice(
            f"{first(far, numbers, rows)} is too large for a time in {form.time_unit or 's'}. "
            f"{remedy}, or log.time_format for a date written in digits.",
            time_unit=fitting[-1] if fitting else "ns",
        )
    return seconds.round(6)


def _in_utc(
    stamps: pl.DataFrame, text: pl.Series, rows: pl.Series, zone: str
) -> tuple[np.ndarray, np.ndarray]:
    """The earlier and the later time that each stamp can mean."""
    clock = stamps["clock"]
    if getattr(clock.dtype, "time_zone", None):
        return (clock.dt.epoch("us").to_numpy() / 1e6,) * 2
    blank = pl.repeat(None, len(clock), dtype=pl.String, eager=True)
    named = stamps.get_column("zone", default=blank)
    offset = stamps.get_column("offset", default=blank.cast(pl.Float64))
    universal = named.is_in(["Z", "UTC", "GMT"]).fill_null(False)
    offset = offset.set(universal & offset.is_null(), 0.0)
    local_time = clock.dt.epoch("us").to_numpy() / 1e6
    fixed = local_time - offset.to_numpy()
    if not offset.has_nulls():
        return fixed, fixed
    readings = []
    for time in convert_to_utc(local_time, zone):
        if (named.is_not_null() & offset.is_null()).any():
            differs = pl.Series(get_abbreviations(time, zone)) != named
            time[differs.fill_null(False).to_numpy()] = np.nan
        readings.append(np.where(np.isnan(fixed), time, fixed))
    early, late = np.fmin(*readings), np.fmax(*readings)
    if (invalid := np.isnan(early)).any():
        raise OpenChoice(
            f"{first(invalid, text, rows)} is not a time that clocks show in {zone}. Set "
            "`timezone`, or log.timezone, to the zone that the log was written in, such as "
            '"America/Chicago", or "Etc/GMT+6" for a clock that stays six hours behind UTC.',
            timezone=_zone_called(named.filter(invalid)[0]),
        )
    return early, late


def _zone_called(abbreviation: str | None) -> str:
    """One of the zones whose clocks go by `abbreviation`, or else UTC."""
    seasons = datetime(2025, 1, 1), datetime(2025, 7, 1)
    for zone in (*_USUAL_ZONES, *sorted(available_timezones())):
        if abbreviation in map(ZoneInfo(zone).tzname, seasons):
            return zone
    return "UTC"


def _settle(early: np.ndarray, late: np.ndarray, steps_back: np.ufunc) -> Times:
    """Tell the two passes through a repeated hour apart, where the clock steps back just once."""
    unsure = np.flatnonzero(early != late)
    if not len(unsure):
        return Times(early, early)
    early, late = early.copy(), late.copy()
    nights = (early[unsure] - early[unsure].min() + DAY) // (100 * DAY)
    for night in np.unique(nights):
        rows = unsure[nights == night]
        if rows[-1] - rows[0] >= len(rows):
            continue
        if early[0] > early[-1]:
            rows = rows[::-1]
        back = np.flatnonzero(steps_back(np.diff(early[rows]), 0))
        if len(back) == 1:
            before, after = np.split(rows, back + 1)
            late[before], early[after] = early[before], late[after]
    return Times(early, early if np.array_equal(early, late) else late)
