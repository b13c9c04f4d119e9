"""Detection of isolated outliers, and of lasting jumps such as a change of unit."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from iac_control.logs.findings import Finding, Kind
from iac_control.logs.log import Log
from iac_control.logs.times import show
from iac_control.model.channels import Channels, get_column
from iac_control.model.estimator import hidden_states
from iac_control.model.stretches import thinned
from iac_control.plant.spec import Plant

_LARGE_STEP = 10.0  # times the 90th percentile of a channel's changes
_MIN_STEP_COUNT = 20
_MAX_OUTLIER_ROWS = 12  # in succession
_CAUSE_ROWS = 30  # how long before a state's step its cause is sought
_INPUT_MARGIN = 3.0  # usual ranges
_RARE_SHARE = 0.002  # of the rows; an input's more frequent pulses are real
_MAX_JUMP_CANDIDATES = 500
_JUMP_WINDOW = 200  # rows on each side
_QUANTILE_ROWS = 100_003
_LISTED_COUNT = 3


class _Series:
    """One channel, with the rows after which it changes far more than it usually does."""

    def __init__(self, values: np.ndarray, linked: np.ndarray) -> None:
        self.values = values
        self.steps = np.nan_to_num(np.abs(np.diff(values, append=np.nan))) * linked
        sample = thinned(self.steps, _QUANTILE_ROWS)
        nonzero, self.large_steps = sample[sample > 0], np.empty(0, int)
        self.moves = np.flatnonzero(self.steps > _LARGE_STEP * np.quantile(sample, 0.9))
        """As `large_steps`, but with every change of a channel that is mostly constant."""
        if len(nonzero) >= _MIN_STEP_COUNT:
            self.large_steps = np.flatnonzero(self.steps > _LARGE_STEP * np.quantile(nonzero, 0.9))
        self._low, self._high = np.nanquantile(thinned(values, _QUANTILE_ROWS), [0.03, 0.97])

    def find_spikes(self, steps: np.ndarray, last_rows: np.ndarray) -> Iterator[slice]:
        """Yield the runs of rows that start with one of `steps` and end with one back."""
        values, end = self.values, -1
        for index, start in enumerate(steps):
            limit = min(start + _MAX_OUTLIER_ROWS, last_rows[start])
            for row in steps[index + 1 : index + 1 + _MAX_OUTLIER_ROWS] if start > end else ():
                smaller = min(self.steps[start], self.steps[row])
                if row <= limit and abs(values[row + 1] - values[start]) < smaller / 4:
                    yield slice(start + 1, (end := row) + 1)
                    break

    def is_out_of_range(self, rows: slice, margin: float) -> bool:
        """Return whether `rows` lie over `margin` times the usual range outside that range."""
        distance = np.maximum(self._low - self.values[rows], self.values[rows] - self._high)
        return bool(distance.min() > margin * (self._high - self._low))


class _Detector:
    """The measured states of a log, and the actions and signals that may drive them."""

    def __init__(self, plant: Plant, log: Log) -> None:
        self.channels = channels = Channels(plant)
        self._log, self._last_rows = log, log.bounds()[1]
        self.states = channels.states[~hidden_states(plant)].tolist()
        self._move_counts = np.zeros(len(log), np.int32)
        """For each row, how many actions and signals change sharply on the way to the next."""
        self._inputs, self._pulse_rows = [*channels.actions, *channels.signals], list[int]()
        for series in map(self._load_series, self._inputs):
            self._move_counts[series.moves] += 1
            # A channel that is mostly constant, as in a bump test, has moves but no large steps.
            spikes = series.find_spikes(thinned(series.moves, _QUANTILE_ROWS), self._last_rows)
            self._pulse_rows += [rows.start for rows in spikes if series.is_out_of_range(rows, 1)]

    def find_outliers(self, channel: int) -> list[slice]:
        """Return the spikes of a state, other than those that an input may have caused.

        A spike beyond the state's usual range needs an input's pulse, and any other needs a move.
        """
        series = self._load_series(channel)
        spikes = list(series.find_spikes(series.large_steps, self._last_rows))
        # A pulse that comes with a spike, or just after it, is the controller's reaction.
        reactions = [rows.start + delay for rows in spikes for delay in range(3)]
        pulses = np.setdiff1d(self._pulse_rows, reactions)
        return [
            rows
            for rows in spikes
            if not (
                np.any((pulses < rows.start) & (pulses >= rows.start - _CAUSE_ROWS))
                if series.is_out_of_range(rows, 1)
                else self._follows_move(rows.start - 1)
            )
        ]

    def find_input_spikes(self, channel: int) -> list[slice]:
        series = self._load_series(channel)
        spikes = series.find_spikes(series.large_steps, self._last_rows)
        return [rows for rows in spikes if series.is_out_of_range(rows, _INPUT_MARGIN)]

    def find_jumps(self, channel: int) -> Iterator[int]:
        """Yield the rows after which `channel` stays in a range far from its earlier one."""
        series, is_state = self._load_series(channel), channel in self.states
        gaps, steps = np.flatnonzero(~self._log.linked[:-1]), series.large_steps
        largest = np.argsort(-series.steps[steps])[:_MAX_JUMP_CANDIDATES]
        for row in np.union1d(steps[largest], thinned(gaps, _MAX_JUMP_CANDIDATES)).tolist():
            before, after = _split_window(series.values, row)
            if min(len(before), len(after)) < _MIN_STEP_COUNT:
                continue
            gap = max(before.min() - after.max(), after.min() - before.max())
            spread = max(np.ptp(before), np.ptp(after))
            if gap <= spread:
                continue
            # A change of unit also scales the small changes, unless it is only an offset.
            small, large = sorted(np.median(np.abs(np.diff(side))) for side in (before, after))
            is_rescaled = 0 < 1.5 * small < large and gap > 3 * spread
            if not is_state:
                is_jump = is_rescaled and self._move_counts[row] <= 1
            elif self._log.linked[row]:
                is_jump = not (self._follows_move(row) and self._has_input_shift(row))
            else:
                # An integrator can be at any level after a gap, but not at a multiple of it.
                magnitude = min(np.abs(before).max(), np.abs(after).max())
                is_offset = gap > max(10 * spread, 3 * magnitude)
                is_jump = (is_rescaled or is_offset) and not self._has_input_shift(row)
            if is_jump:
                yield row

    def _has_input_shift(self, row: int) -> bool:
        """Return whether some input keeps another level after `row`, as in a step test."""
        for channel in self._inputs:
            sides = _split_window(get_column(self._log, channel), row)
            low, high = np.transpose(
                [np.quantile(side, [0.25, 0.75]) for side in sides if len(side)]
            )
            if low.max() - high.min() > np.max(high - low):
                return True
        return False

    def _follows_move(self, row: int) -> bool:
        """Return whether an input moved sharply just before the step from `row` to the next."""
        return bool(self._move_counts[max(row - _CAUSE_ROWS, 0) : row].any())

    def _load_series(self, channel: int) -> _Series:
        return _Series(get_column(self._log, channel), self._log.linked)


def _split_window(values: np.ndarray, row: int) -> list[np.ndarray]:
    """Return the finite values up to `row`, and those after it."""
    start = row + 1
    sides = values[max(start - _JUMP_WINDOW, 0) : start], values[start : start + _JUMP_WINDOW]
    return [side[np.isfinite(side)] for side in sides]


def remove_outliers(plant: Plant, log: Log) -> tuple[Log, list[Finding]]:
    """Return `log` with the states' outliers interpolated and marked as filled, and findings."""
    detector, findings = _Detector(plant, log), []
    outliers = {
        channel: runs for channel in detector.states if (runs := detector.find_outliers(channel))
    }
    if not outliers:
        return log, []
    states, filled = log.states.copy(), log.filled.copy()
    for channel, runs in outliers.items():
        rows, values = np.r_[*runs], states[:, channel]
        findings.append(
            Finding(
                kind=Kind.OUTLIER,
                subject=detector.channels.labels[channel],
                fault=f"{len(rows):,} outlier(s) were left out: "
                f"{_list_values(log, channel, rows)}.",
                remedy="Check the sensor.",
            )
        )
        for run in runs:
            ends = values[run.start - 1], values[run.stop]
            values[run] = np.linspace(*ends, run.stop - run.start + 2)[1:-1]
        filled[rows] = True
    return replace(log, states=states, filled=filled), findings


def find_jumps(plant: Plant, log: Log, inputs: set[int]) -> list[Finding]:
    """Return a finding for each measured state, and each channel in `inputs`, that jumps."""
    detector, findings = _Detector(plant, log), []
    for channel in sorted({*detector.states, *inputs.difference(detector.channels.states)}):
        if (row := next(detector.find_jumps(channel), None)) is not None:
            values = get_column(log, channel)
            findings.append(
                Finding(
                    kind=Kind.JUMP,
                    subject=detector.channels.labels[channel],
                    fault=f"it jumps from {values[row]:.6g} to {values[row + 1]:.6g} after "
                    f"{_describe_row(log, row)} and stays there.",
                    remedy="If its unit or its sensor changed, convert one part or leave it out.",
                )
            )
    return findings


def find_input_spikes(plant: Plant, log: Log, inputs: set[int]) -> list[Finding]:
    """Return a finding for each action or signal in `inputs` that has isolated extreme values.

    They are not removed, since a real disturbance, such as rain, can look the same.
    """
    detector = _Detector(plant, log)
    return [
        Finding(
            kind=Kind.OUTLIER,
            subject=detector.channels.labels[channel],
            fault=f"it has isolated extreme values: {_list_values(log, channel, np.r_[*runs])}.",
            remedy="If they are not real, they bias the model: empty those cells.",
        )
        for channel in sorted(inputs.difference(detector.channels.states))
        if 0 < len(runs := detector.find_input_spikes(channel)) <= max(3, _RARE_SHARE * len(log))
    ]


def _list_values(log: Log, channel: int, rows: np.ndarray) -> str:
    values = get_column(log, channel)
    listed = [f"{values[row]:.6g} in {_describe_row(log, row)}" for row in rows[:_LISTED_COUNT]]
    return ", ".join(listed + ["and more"] * (len(rows) > _LISTED_COUNT))


def _describe_row(log: Log, row: int) -> str:
    return f"sample {row + 1:,} ({show(log.time[row])})"
