"""Reading numbers with a decimal point or a decimal comma."""

from dataclasses import dataclass, field

import polars as pl

from iac_control.logs.cells import first, tidy
from iac_control.logs.choices import OpenChoice

_OTHER_MARK = {".": ",", ",": "."}
_COULD_GROUP = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


@dataclass
class DecimalMark:
    """Reads the numbers of one file, and makes sure that they all use one decimal mark."""

    given: str | None
    separator: str
    seen: dict[str, str] = field(default_factory=dict)
    """For each mark that was read as a decimal one, the first cell that has it."""
    proven: set[str] = field(default_factory=set)
    """The marks seen where they cannot group thousands."""

    def numbers(self, text: pl.Series, rows: pl.Series) -> pl.Series:
        """The number in each cell, or null."""
        numbers = pl.Series(dtype=pl.Float64).clear(len(text))
        for mark in self.given or sorted(".,", key=self.proven.__contains__, reverse=True):
            read = self._plain(mark, text, text, rows)
            numbers = numbers.fill_null(read) if numbers.count() else read
            if numbers.null_count() == text.null_count():
                return numbers
        odd = (numbers.is_null() & text.is_not_null()).arg_true()
        return numbers.scatter(odd, self._decorated(tidy(text[odd]), rows[odd]))

    def _decorated(self, text: pl.Series, rows: pl.Series) -> pl.Series:
        """Numbers with padding, a typeset minus or grouped thousands."""
        text = text.str.replace("\u2212", "-", literal=True)
        numbers = pl.Series(dtype=pl.Float64).clear(len(text))
        for mark in self.given or ".,":
            group = f"[{_OTHER_MARK[mark]} '\u2019\u00a0\u202f]"
            grouped = text.str.contains(rf"^[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+([{mark}]\d*)?$")
            if not self.given:
                grouped &= ~text.str.contains(_COULD_GROUP)
            plain = text.str.replace_all(group, "").zip_with(grouped.fill_null(False), text)
            numbers = numbers.fill_null(self._plain(mark, plain, text, rows))
        return numbers

    def _plain(self, mark: str, plain: pl.Series, text: pl.Series, rows: pl.Series) -> pl.Series:
        """The numbers in `plain` that have `mark` or none. `text` is how the file spells them."""
        pointed = plain if mark == "." else plain.str.replace_many({".": "!", ",": "."})
        read = pointed.cast(pl.Float64, strict=False)
        self._witness(mark, text, read, rows)
        return read

    def _witness(self, mark: str, text: pl.Series, read: pl.Series, rows: pl.Series) -> None:
        if self.given or mark in self.proven:
            return
        marked = read.is_not_null() & text.str.contains(mark, literal=True)
        if marked.any():
            self.seen.setdefault(mark, f"column {text.name!r}, {first(marked, text, rows)}")
            usual = mark == "." and self.separator == ","
            if usual or not text.filter(marked).str.contains(_COULD_GROUP).all():
                self.proven.add(mark)

    def confirm(self) -> None:
        """Refuse a file whose numbers could have been meant otherwise."""
        remedy = 'Set log.decimal to "." or ",".'
        if len(self.seen) > 1:
            raise OpenChoice(
                f"{self.seen['.']} has a point and {self.seen[',']} a comma, so one of them may "
                f"group thousands. {remedy}",
                decimal="." if "." in self.proven else ",",
            )
        for mark in self.seen.keys() - self.proven:
            raise OpenChoice(
                f"{self.seen[mark]} may have decimals or thousands. {remedy}", decimal=mark
            )
