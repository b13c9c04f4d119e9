"""Reading the text of a time stamp."""

import re

import numpy as np
import polars as pl

from iac_control.errors import InputError
from iac_control.logs.cells import first
from iac_control.logs.choices import OpenChoice
from iac_control.plant.log_format import LogFormat

_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
LIKE_A_TIME = rf"(?i)^[\s\"']*{_WEEKDAY}(?:{_MONTH}[-./ ]*|[-+]?[.,]?)\d"
_STAMP = (
    rf"^{_WEEKDAY}(?<date>\d{{8}}|[0-9a-z]+[-./, ]+[0-9a-z]+[-./, ]+\d{{1,4}})\.?"
    r"(?:[t_, ]+(?<hour>\d\d?):(?<minute>[0-5]\d)(?::(?<second>[0-5]\d(?:[.,]\d+)?))?"
    r" *(?:(?<half>[ap])\.?m\.?)? *(?<zone>[a-z]{1,5})? *"
    r"(?:(?<sign>[-+])(?<hours>\d\d?):?(?<minutes>\d\d)?)?)?$"
)
_YEARLESS_DATE = rf"(?i)^[\s\"']*(\d\d?[-./](?:\d\d?|{_MONTH})|{_MONTH} +\d\d?)\.?\s+(\d\d?:)"
_YEAR_DIRECTIVE = re.compile(r"%[-_0]?[YyGgCFDxvcs+]")
_DIRECTIVE = re.compile(r"%(?:\.?[369]?f|(?:#|:{1,3})z|[-_0]?[A-Za-eg-z]|[%+])")
_FRACTION_DIRECTIVE = re.compile(r"[.,:]%f")
_END_OF_DAY = r"(^|[^:\d])24(:00(?::00(?:[.,]0+)?)?(?:[^:.,\d]|$))"
_YEAR_RANGE = 1900, 2200
_LEAP_YEAR = 2024
_UNMISTAKABLE = ["%Y %m %d", "%Y %B %d", "%d %B %Y", "%B %d %Y", "%B %d %y"]
_ORDERS = {
    "dmy": ["%d %m %Y", "%d %m %y", "%d %B %y"],
    "mdy": ["%m %d %Y", "%m %d %y", "%d %B %y"],
    "ymd": ["%y %m %d", "%y %B %d"],
}


def read_stamps(text: pl.Series, rows: pl.Series, form: LogFormat) -> pl.DataFrame:
    """For each stamp, what the `clock` read, with its `offset` in seconds or `zone` if given."""
    if form.time_format:
        has_year = _YEAR_DIRECTIVE.search(form.time_format) is not None
    else:
        has_year = not text.head(1).str.contains(_YEARLESS_DATE).all()
    if has_year:
        return _parse_stamps(text, rows, form, None)
    leap_years = np.full(len(text), _LEAP_YEAR)
    clock = _parse_stamps(text, rows, form, leap_years)["clock"]
    if form.year is None:
        raise OpenChoice(
            f"row {rows[0]}: {text[0]!r:.60} has no year, on which weekdays and summer time "
            "depend. Set log.year to the year of the first row.",
            year=_LEAP_YEAR,
        )
    return _parse_stamps(text, rows, form, form.year + _count_new_years(clock, text, rows))


def _count_new_years(clock: pl.Series, text: pl.Series, rows: pl.Series) -> np.ndarray:
    """Return each row's year relative to the first row's, from `clock` read in one leap year."""
    month_steps = np.diff((clock.dt.year() * 12 + clock.dt.month()).to_numpy())
    new_years = np.where(month_steps <= -11, 1, np.where(month_steps >= 11, -1, 0))
    month_steps += 12 * new_years
    if new_years.any() and month_steps.min() < 0 < month_steps.max():
        raise InputError(
            f"{first(np.r_[False, new_years != 0], text, rows)} may be in another year, and the "
            "rows are not in the order of time. Sort them, or export the dates with their years."
        )
    return np.r_[0, np.cumsum(new_years)]


def _parse_stamps(
    text: pl.Series, rows: pl.Series, form: LogFormat, years: np.ndarray | None
) -> pl.DataFrame:
    """Parse `text`, with `years` added if its dates have none. Refuse an unreadable stamp."""
    year_text = None if years is None else pl.Series(years).cast(pl.String)
    if form.time_format and year_text is not None:
        stamps = _apply_format(year_text + " " + text.str.strip_chars(), f"%Y {form.time_format}")
    elif form.time_format:
        stamps = _apply_format(text.str.strip_chars(), form.time_format)
    elif year_text is not None:
        date = text.str.extract(_YEARLESS_DATE, 1)
        dated = date + " " + year_text + text.str.replace(_YEARLESS_DATE, " ${2}")
        stamps = _recognise(dated.fill_null(text), text, rows, form.date_order)
    else:
        stamps = _recognise(text, text, rows, form.date_order)
    readable = stamps["clock"].dt.year().is_between(*_YEAR_RANGE).fill_null(False)
    if not readable.all():
        raise InputError(
            f"{first(~readable, text, rows)} cannot be read as a date and time. "
            "Mend it, or check log.time, log.date_order and log.time_format."
        )
    return stamps


def _apply_format(text: pl.Series, time_format: str) -> pl.DataFrame:
    """Parse `text` with a strftime pattern, in which 24:00 is the next midnight."""
    if _FRACTION_DIRECTIVE.search(time_format):  # in polars, %f counts nanoseconds
        time_format = _FRACTION_DIRECTIVE.sub("%.f", time_format)
        text = text.str.replace(r"(:\d\d:\d\d)[,:](\d)", "${1}.${2}")
    time_format = time_format.replace("%f", "%6f")
    if "%" in _DIRECTIVE.sub("", time_format):
        raise InputError(
            f"log.time_format: {time_format!r:.60} has an incomplete directive. Write a pattern "
            'such as "%d.%m.%Y %H:%M:%S".'
        )
    try:
        clock = text.str.to_datetime(time_format, time_unit="us", strict=False)
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"log.time_format is not a usable strftime pattern ({str(error).splitlines()[0]:.120})."
        ) from None
    if clock.has_nulls():
        midnight = text.str.replace(_END_OF_DAY, "${1}00${2}")
        day_start = midnight.str.to_datetime(time_format, time_unit="us", strict=False)
        clock = clock.fill_null(day_start.dt.offset_by("24h"))
    stamps = pl.DataFrame({"clock": clock})
    if "%s" in time_format:
        return stamps.with_columns(offset=0.0)
    if "%Z" in time_format:  # polars skips the abbreviation without interpreting it
        return stamps.with_columns(zone=text.str.extract(r".*\b([A-Z]{3,5}|Z)\b"))
    return stamps


def _recognise(
    dated: pl.Series, text: pl.Series, rows: pl.Series, order: str | None
) -> pl.DataFrame:
    """Parse the stamps in `dated`. Messages quote `text`, which is how the file spells them."""
    plain = (
        dated.str.to_lowercase().str.strip_chars(" \t\r\"'").str.replace_all("[\xa0\u202f]", " ")
    )
    plain = plain.str.replace_all(r"[\d&&[^0-9]]", "?")  # only ASCII digits can be cast to numbers
    parts = plain.str.extract_groups(_STAMP).struct.unnest()
    spelt = parts["date"].unique(maintain_order=True).drop_nulls()
    readings = {order: _days(spelt, order)} if order else _readings(spelt)
    fewest = min(days.null_count() for days in readings.values())
    candidates = [item for item in readings.items() if item[1].null_count() == fewest]
    # Propose the order that puts the dates closest together.
    (name, days), *rivals = sorted(candidates, key=lambda item: _count_days_spanned(item[1]))
    for rival, other in rivals:
        if (differs := days != other).any():
            where = parts["date"] == spelt.filter(differs)[0]
            raise OpenChoice(
                f"{first(where, text, rows)} may be {days.filter(differs)[0]} or "
                f'{other.filter(differs)[0]}. Set log.date_order to "{name}" or "{rival}".',
                date_order=name,
            )

    def number(part: str) -> pl.Expr:
        return pl.col(part).str.replace(",", ".", literal=True).cast(pl.Float64).fill_null(0)

    hour, half = number("hour"), pl.col("half")
    hour = (
        pl.when(half.is_null() & (hour + number("minute") / 60 <= 24))
        .then(hour)
        .when(hour <= 12)
        .then(hour % 12 + 12 * (half == "p"))
    )
    microseconds = ((hour * 60 + number("minute")) * 60 + number("second")) * 1e6
    day = pl.col("date").replace_strict(spelt, days, default=None, return_dtype=pl.Date)
    sign = pl.col("sign").replace_strict({"+": 1, "-": -1}, default=None)
    return parts.select(
        clock=day.cast(pl.Datetime("us")) + microseconds.round().cast(pl.Int64).cast(pl.Duration),
        offset=sign * (number("hours") * 60 + number("minutes")) * 60,
        zone=pl.col("zone").str.to_uppercase(),
    )


def _readings(spelt: pl.Series) -> dict[str, pl.Series]:
    """The dates in each order that has to be reckoned with."""
    readings = {order: _days(spelt, order) for order in _ORDERS}
    # 13.04.24 and 13-Apr-24 seldom start with the year: only if that brings the dates closer.
    spans = {order: _count_days_spanned(days) for order, days in readings.items()}
    if spelt.str.contains("[.a-z]").any() and spans["ymd"] >= spans["dmy"]:
        del readings["ymd"]
    return readings


def _count_days_spanned(days: pl.Series) -> int:
    return int(np.ptp(days.drop_nulls().to_physical().to_list() or [0]))


def _days(spelt: pl.Series, order: str) -> pl.Series:
    words = (
        spelt.str.replace(r"(\d)(?:st|nd|rd|th)", "${1}")
        .str.replace(r"^(\d{4})(\d\d)(\d\d)$", "${1} ${2} ${3}")
        .str.replace(r"sept\b", "sep")
        .str.replace_all("[-./, ]+", " ")
    )
    readings = [
        pl.first().str.to_date(pattern, strict=False) for pattern in _UNMISTAKABLE + _ORDERS[order]
    ]
    plausible = [pl.when(day.dt.year().is_between(*_YEAR_RANGE)).then(day) for day in readings]
    return words.to_frame().select(pl.coalesce(plausible)).to_series()
