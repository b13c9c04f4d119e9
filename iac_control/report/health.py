"""How a deployed controller is doing, counted from its journal."""

from collections import Counter
from collections.abc import Iterable

import polars as pl

from iac_control.logs.journal_format import Mode
from iac_control.plant.fields import Table

_KINDS = 100  # of message; some hold a number, and so are all different


class Health(Table):
    """Each table counts cycles, the commonest entry first."""

    plant: str
    first: float
    last: float
    """Seconds since 1970."""
    mode: Mode
    reason: str
    standing: list[str]
    """With `mode` and `reason`, the alarms of the last cycle."""
    cycles: int
    missed: int
    late: int
    troubled: int
    modes: dict[str, int]
    statuses: dict[str, int]
    troubles: dict[str, int]
    rejected: dict[str, int]
    alarms: dict[str, int]
    bundles: dict[str, int]
    extra_cost: float | None
    """In advisory cycles, the critic's mean price of the applied moves over the advice."""


def health_of(plant: str, cycles: pl.DataFrame) -> Health:
    """From the frame of `read_journal`."""
    last, times = cycles.row(-1, named=True), cycles["time"].dt.epoch("us").to_numpy() / 1e6
    # A cycle prices the moves that were applied since the cycle before.
    advised = cycles.filter(pl.col("mode").shift() == str(Mode.ADVISORY))
    extra = advised["extra_cost"].drop_nulls().to_numpy()
    return Health(
        plant=plant,
        first=times.min(),
        last=times.max(),
        mode=last["mode"],
        reason=last["reason"],
        standing=last["alarms"],
        cycles=len(cycles),
        missed=int(cycles["missed"].sum()),
        late=int(cycles["late"].sum()),
        troubled=int((cycles["trouble"] != "").sum()),
        modes=_counts(cycles["mode"]),
        statuses=_counts(cycles["status"]),
        troubles=_counts(cycles["trouble"]),
        rejected=_counts(
            f"{name}: {cause}"
            for name in names_under(cycles, "rejected")
            for cause in cycles[f"rejected.{name}"].drop_nulls()
        ),
        alarms=_counts(name for names in cycles["alarms"].to_list() for name in names),
        bundles=_counts(cycles["bundle"]),
        extra_cost=extra.mean() if len(extra) else None,
    )


def names_under(cycles: pl.DataFrame, key: str) -> list[str]:
    return [name.partition(".")[2] for name in cycles.columns if name.startswith(f"{key}.")]


def _counts(texts: Iterable[str]) -> dict[str, int]:
    return dict(Counter(filter(None, texts)).most_common(_KINDS))
