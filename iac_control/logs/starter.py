"""A starting plant file, written from a survey of a log."""

import json
import keyword
import re
import textwrap
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from iac_control.errors import InputError
from iac_control.logs.choices import OpenChoice
from iac_control.logs.grid import usual_step
from iac_control.logs.intervals import convert_intervals
from iac_control.logs.meters import is_cumulative
from iac_control.logs.survey import Survey
from iac_control.plant.fields import DAY, HOUR, seconds
from iac_control.plant.log_format import LogFormat
from iac_control.plant.spec import CLOCK_NAMES

MARK = "#> "
_UNIT = re.compile(r"\s*[(\[]([^()\[\]]{1,16})[)\]]$")
_LIKE_AN_ACTION = re.compile(r"(^|_)(valve|heater|command|cmd|output|op|mv|power|u|q\d?)(_|$)")
_LIKE_A_SIGNAL = re.compile(r"outdoor|outside|ambient|inlet|feed|set_?point|price|tariff|cost")

_TEMPLATE = """\
# A starting point. Each line that begins with "#>" is a choice that only you can make:
# change it as needed, then remove the mark.
format = 1
name = {name}
sample_time = "{sample_time}"  # the log's usual step; a longer one works too
# The plant's clock, which also reads times that carry no offset.
{zone_mark}timezone = {timezone}

[log]
{log}

# What is to be controlled. The entry here is only an example.
[states]
{mark}{state.line}

# What the controller will set. Its limits are hard: give the real ones, not the log's range.
[actions]
{mark}{action.line}

# What acts on the plant from outside. Move each tag that matters to its table; drop the rest.
[signals]
{others}

[parameters]
move_price = {{ init = 0, min = -100, max = 100 }}

[constants]
{mark}target = {state.median:.4g}

# For each state, the actions, signals and other states that move it.
[dynamics]
{mark}{state.name} = {{ identify = ["{action.name}"] }}

[mpc]
horizon = 20  # in samples: long enough for the plant to answer a move
{mark}stage = "square({state.name} - target) + move_price * {action.name}"

# What a step really costs. Training lowers this.
[cost]
{mark}formula = "square({state.name} - target)"
"""


@dataclass(frozen=True)
class _Tag:
    """A tag as the plant file would declare it."""

    tag: str
    name: str
    values: np.ndarray
    bad: int
    limited: bool = False

    @property
    def median(self) -> float:
        return float(np.median(self.values))

    @property
    def like_an_action(self) -> bool:
        return "%" in self.tag or _LIKE_AN_ACTION.search(self.name) is not None

    @property
    def levels(self) -> int:
        return len(np.unique(self.values[:: len(self.values) // 10_007 + 1]))

    @property
    def line(self) -> str:
        keys: dict[str, Any] = {"tag": self.tag}
        if unit := _UNIT.search(self.tag):
            keys["unit"] = unit[1]
        remark = "no usable value"
        if len(self.values):
            low, high = float(self.values.min()), float(self.values.max())
            remark = f"always {low:g}" if low == high else f"{low:g} to {high:g}"
            remark += f", {self.bad:,} bad" * bool(self.bad)
            keys |= {"min": low, "max": high} if self.limited else {}
        return f"{self.name} = {_toml(keys)}  # {remark}"


def starter(found: Survey, name: str) -> str:
    """The text of a plant file called `name`, with the choices marked that remain."""
    tags = list(_tags(found))
    filled = [tag for tag in tags if len(tag.values)]
    steps = [
        usual_step(episode.traces[tag.tag].time for episode in found.samples.episodes)
        for tag in filled
    ]
    if len(filled) < 2 or np.isnan(steps).all():
        raise InputError(
            f"{found.samples.sources}: a plant needs a state and an action, and this log does not "
            "have two tags with numbers at several times. Export more."
        )
    sample_time = _duration(float(np.nanmin(steps)))
    found = _convert_meters(found, seconds(sample_time))
    tags = list(_tags(found))
    filled = [tag for tag in tags if len(tag.values)]
    if len(filled) < 2:
        raise InputError("log.cumulative: a meter has no two usable readings. Export more.")
    action = min(filled, key=lambda tag: (tag.levels < 2, not tag.like_an_action, tag.levels))
    state = max(
        (tag for tag in filled if tag is not action),
        key=lambda tag: (
            tag.levels > 1,
            not found.form.cumulative.get(tag.tag),
            not _LIKE_A_SIGNAL.search(tag.name),
            tag.levels,
        ),
    )
    others = [f"# {tag.line}" for tag in tags if tag is not state and tag is not action]
    others += [f"# {_toml(tag)} holds text: see log.words and log.keep." for tag in found.texts]
    zones = [choice.trial["timezone"] for choice in found.choices if "timezone" in choice.trial]
    return _TEMPLATE.format(
        mark=MARK,
        zone_mark="" if "timezone" in found.keys else MARK,
        name=_toml(name[:200] or "plant"),
        sample_time=sample_time,
        timezone=_toml([*zones, found.keys.get("timezone", "UTC")][0]),
        log="\n".join(_log_table(found, uneven=bool(np.nanmax(steps) > 1.5 * np.nanmin(steps)))),
        state=state,
        action=_Tag(action.tag, action.name, action.values, action.bad, limited=True),
        others="\n".join(others),
    )


def _convert_meters(found: Survey, sample_time: float) -> Survey:
    """Propose `log.cumulative` unless it was given, and convert the meters' samples to rates."""
    episodes = found.samples.episodes
    meters = {
        tag: True
        for tag in episodes[0].traces
        if is_cumulative([episode.traces[tag] for episode in episodes])
    }
    if meters and "cumulative" not in found.keys:
        choice = OpenChoice(
            "These tags only rise, as cumulative meters do. With true, a tag's increase per sample "
            "is used; with false, its values as they are.",
            cumulative=meters,
        )
        form = found.form.model_copy(update={"cumulative": meters})
        found = replace(found, choices=[*found.choices, choice], form=form)
    meter_form = LogFormat(cumulative=found.form.cumulative, on_change=found.form.on_change)
    return replace(found, samples=convert_intervals(found.samples, meter_form, sample_time, ()))


def _log_table(found: Survey, uneven: bool) -> Iterator[str]:
    for key, value in found.keys.items():
        yield f"{key} = {_toml(value)}"
    for choice in found.choices:
        yield from (f"# {line}" for line in textwrap.wrap(_printable(str(choice)), 98))
        for key, value in choice.trial.items():
            if key != "timezone":
                yield f"{MARK}{key} = {_toml(value)}"
    if found.choices:
        yield "# The sample time and the ranges in this file assume the marked values."
    if uneven and "on_change" not in found.keys:
        yield "# The tags are not logged in step. Is each logged only when it changes?"
        yield f"{MARK}on_change = true"


def _tags(found: Survey) -> Iterator[_Tag]:
    taken = {*CLOCK_NAMES, "target", "move_price", "square", "next", "prev", "sum", "abs", "pos"}
    for tag in found.samples.episodes[0].traces:
        plain = (
            unicodedata.normalize("NFKD", _UNIT.sub("", tag).casefold())
            .encode("ascii", "ignore")
            .decode()
        )
        stem = "_".join(re.findall("[a-z0-9]+", plain))[:60]
        if not stem[:1].isalpha() or keyword.iskeyword(stem):
            stem = f"tag_{stem}".rstrip("_")
        name, copies = stem, 1
        while name in taken:
            name = f"{stem}_{(copies := copies + 1)}"
        taken.add(name)
        values = found.samples.values(tag)
        good = values[~np.isnan(values)]
        yield _Tag(tag, name, good, len(values) - len(good))


def _duration(step: float) -> str:
    """A measured step as the round duration that it stands for."""
    for unit, size in (("d", DAY), ("h", HOUR), ("min", 60.0), ("s", 1.0)):
        if (count := round(step / size)) and abs(count * size / step - 1) < 0.02 / count:
            return f"{count}{unit}"
    return f"{np.format_float_positional(step, 2 + (step > 100), fractional=False, trim='-')}s"


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _toml(value: Any) -> str:
    """A value on one line of TOML, whose strings and lists are those of JSON."""
    if not isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    keys = (key if key.isascii() and key.isalpha() else _toml(key) for key in value)
    pairs = (f"{key} = {_toml(entry)}" for key, entry in zip(keys, value.values(), strict=True))
    return f"{{ {', '.join(pairs)} }}"
