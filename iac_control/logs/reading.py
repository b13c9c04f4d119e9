"""The one way in for logs."""

from collections.abc import Sequence
from typing import Any

from iac_control.logs.alignment import align, plant_tags, tags_of
from iac_control.logs.intervals import convert_intervals
from iac_control.logs.journals import beside, files_of, is_journal, journal_samples
from iac_control.logs.log import Log
from iac_control.logs.samples import Samples, gather
from iac_control.logs.tables import Source
from iac_control.plant.spec import Plant


def read_logs(plant: Plant, sources: Source | Sequence[Source]) -> Log:
    """The plant's variables on its sample grid, from files or data frames."""
    return align(plant, read_samples(plant, sources))


def read_samples(plant: Plant, sources: Source | Sequence[Source]) -> Samples:
    """Each tag's own samples. Tags may be absent, empty or out of step with the plant."""
    files = listed(sources)
    others = [source for source in files if not is_journal(source)]
    if len(others) == len(files):
        samples = gather(others, plant_tags(plant), plant.log, plant.timezone)
        return convert_intervals(samples, plant.log, plant.sample_time, tags_of(plant.states))
    journal = journal_samples(plant, list(filter(is_journal, files)))
    return beside(read_samples(plant, others), journal) if others else journal


def listed(sources: Source | Sequence[Source]) -> list[Any]:
    """Each file or frame, with a journal's files in place of its folder."""
    several = isinstance(sources, Sequence) and not isinstance(sources, str)
    given: Any = sources if several else [sources]
    return [file for source in given for file in files_of(source)]
