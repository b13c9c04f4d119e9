"""Turning cells into numbers, with a cause for each that has none."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from iac_control.errors import InputError, at
from iac_control.logs.cells import SWITCH_WORDS, first, holds, meanings, tidy
from iac_control.logs.choices import OpenChoice
from iac_control.logs.decimals import DecimalMark
from iac_control.plant.log_format import Cell, LogFormat

USUAL_SENTINELS = (-999, -999.9, -999.25, -9999, -99999, -999999, -32768, 9999, 99999, 32767)
_HUGE = 1e30
_LIKE_A_NUMBER = r"^[^\pL\d\[#]*\d[^#]*$"


@dataclass
class Values:
    """Reads the cells of one tag in one file, a batch at a time."""

    tag: str
    form: LogFormat
    mark: DecimalMark
    among: Sequence[Cell] | None = None
    """If given, a cell is read as 1 where it holds one of these, and as 0 elsewhere."""
    faults: Counter[str] = field(default_factory=Counter)
    _numbers: list[np.ndarray] = field(default_factory=list)
    _switched: list[np.ndarray] = field(default_factory=list)

    @cached_property
    def _sentinels(self) -> list[float]:
        if not self.form.missing:
            return []
        listed = meanings(pl.Series(map(str, self.form.missing)))
        return listed.cast(pl.Float64, strict=False).drop_nulls().to_list()

    def add(self, cells: pl.Series, rows: pl.Series, unusable: dict[str, np.ndarray]) -> None:
        """Read `cells`, except for those that are `unusable` for some cause."""
        if cells.null_count():
            unusable = {**unusable, "empty": cells.is_null().to_numpy()}
        skip = np.zeros(len(cells), bool)
        for cause, where in unusable.items():
            self.faults[cause] += int(np.count_nonzero(where & ~skip))
            skip |= where
        if skip.any():
            cells = cells.set(pl.Series(skip), None)
        with at(f"column {self.tag!r}"):
            if self.among:
                numbers = np.where(skip, np.nan, holds(cells, self.among))
            else:
                numbers = self._read(cells.alias(self.tag), rows)
        self._numbers.append(numbers)

    def _read(self, cells: pl.Series, rows: pl.Series) -> np.ndarray:
        if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
            numbers = cells.cast(pl.Float64)
        else:
            cells = cells.cast(pl.String)
            numbers = self.mark.numbers(cells, rows)
        values = numbers.to_numpy(writable=True)
        present = numbers.is_not_null().to_numpy()
        marked = np.zeros(len(values), bool)
        for sentinel in self._sentinels:
            marked |= np.abs(values - sentinel) <= 1e-7 * abs(sentinel)  # also in single precision
        broken = present & ~marked & ~(np.abs(values) < _HUGE)
        self.faults.update({"marked as missing": marked.sum(), "not a number": broken.sum()})
        values[marked | broken] = np.nan
        if len(odd := np.flatnonzero(~present & cells.is_not_null().to_numpy())):
            values[odd] = self._words(tidy(cells[odd]), rows[odd], odd)
        return values

    def _words(self, words: pl.Series, rows: pl.Series, places: np.ndarray) -> np.ndarray:
        known: dict[str, float] = {
            **{str(word).strip().lower(): np.nan for word in self.form.missing or []},
            **{word.strip().lower(): number for word, number in self.form.words.items()},
        }
        unknown = ~words.is_in(list(known))
        if (garbled := unknown & words.str.contains(_LIKE_A_NUMBER)).any():
            raise InputError(
                f"{first(garbled, words, rows)} is not a plain number. Remove its unit, check "
                "log.decimal, or list it in log.missing or log.words."
            )
        switched = (unknown & words.is_in(list(SWITCH_WORDS))).fill_null(False).to_numpy()
        self._switched.append(places[switched] + sum(map(len, self._numbers)))
        numbers = words.replace_strict(SWITCH_WORDS | known, default=np.nan).fill_null(np.nan)
        for word, count in words.filter(numbers.is_nan()).value_counts(name="#").rows():
            rare = word and len(self.faults) > 20 and f"reads {word!r:.40}" not in self.faults
            cause = "reads another word" if rare else f"reads {word!r:.40}" if word else "empty"
            self.faults[cause] += count
        return numbers.to_numpy()

    def finish(self) -> np.ndarray:
        """All the numbers read, with NaN for each bad value."""
        values = np.concatenate(self._numbers)
        self._numbers.clear()
        low, high = (edge.reduce(values, initial=np.nan) for edge in (np.fmin, np.fmax))
        switched = np.concatenate([np.empty(0, int), *self._switched])
        if len(switched) and not np.isin(values[~np.isnan(values)], (0, 1)).all():
            values[switched] = np.nan
            self.faults["on or off among other numbers (see log.words)"] += len(switched)
        for extreme in {low, high}.intersection(USUAL_SENTINELS):
            if self.form.missing is None:
                raise OpenChoice(
                    f"column {self.tag!r} holds {extreme:g}, which often stands for no value. "
                    f"Set log.missing = [{extreme:g}] if it does, or log.missing = [] if not.",
                    missing=[float(extreme)],
                )
        return values
