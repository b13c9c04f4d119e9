"""A simulated control system in the loop's own process."""

from collections.abc import Mapping, Sequence

from iac_control.runtime.io.link import Link, Sample
from iac_control.runtime.io.points import Point
from iac_control.simulators.dcs.system import SimulatedDcs


class SimulatedLink(Link):
    def __init__(self, dcs: SimulatedDcs) -> None:
        self._dcs = dcs

    async def open(self, inputs: Sequence[Point], outputs: Sequence[Point]) -> None:
        """Do nothing, as there is no connection."""

    async def read(self, points: Sequence[Point]) -> list[Sample]:
        tags = self._dcs.tags
        return [
            Sample.parse(tags[p.at]) if p.at in tags else Sample.from_fault("no such tag")
            for p in points
        ]

    async def write(self, values: Mapping[Point, float]) -> dict[Point, str]:
        refusals = {p: "" if self._dcs.can_write(p.at) else "not writable" for p in values}
        for point, value in values.items():
            if not refusals[point]:
                self._dcs.write(point.at, value)
        return refusals

    async def close(self, *, graceful: bool) -> None:
        """Do nothing, as there is no connection."""
