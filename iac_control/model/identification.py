"""Models for the states whose dynamics say `identify` or give a `response`."""

from dataclasses import dataclass

import numpy as np

from iac_control.errors import InputError
from iac_control.logs.log import Log
from iac_control.model.estimation import Estimation
from iac_control.model.polynomials import Polynomials
from iac_control.model.regression import Regression
from iac_control.model.stretches import Stretches, columns_of, thinned, with_history
from iac_control.model.structure import FITTING_SHARE, ROWS_PER_COEFFICIENT, Question, Search
from iac_control.plant.dynamics import by_pair
from iac_control.plant.fields import DAY
from iac_control.plant.fit import Arx
from iac_control.plant.spec import Plant
from iac_control.plant.transfer import Transfer, difference_equation, given_model

_REACH = (30, 60)  # samples: dead times are sought as far as the horizon, within these
_MOST_LAGGED = 600  # channels times lags, in the longest regression
_SEARCH_ROWS, _FINAL_ROWS = 6_000, 50_000
_WORK = 3e8  # for refining all the outputs of a plant: a few seconds


@dataclass(frozen=True)
class Identified:
    models: dict[str, list[Arx]]
    rivals: list[dict[str, list[Arx]]]
    """Models with the same lags that the log might as well have given."""


def identify(plant: Plant, log: Log, rivals: int, rng: np.random.Generator) -> Identified:
    sets: list[dict[str, list[Arx]]] = [{} for _ in range(1 + rivals)]
    outputs = sum(
        plant.states[n].width for n, d in plant.dynamics.items() if d.identify is not None
    )
    for name, dynamics in plant.dynamics.items():
        if dynamics.identify is not None:
            state = _State(plant, log, name, outputs)
            entries = [state.models(e, rivals, rng) for e in range(plant.states[name].width)]
        elif dynamics.response:
            entries = [[model] * len(sets) for model in given_model(plant, name)]
        else:
            continue
        entries = [_levelled(plant, log, name, *pair) for pair in enumerate(entries)]
        for models, chosen in zip(sets, zip(*entries, strict=True), strict=True):
            models[name] = list(chosen)
    return Identified(sets[0], sets[1:])


def _levelled(plant: Plant, log: Log, state: str, entry: int, models: list[Arx]) -> list[Arx]:
    """The models over the same regressors, each with the offset that leaves it no mean error."""
    regressors = list(dict.fromkeys(r for model in models for r in model.regressors))
    rows = with_history(log, max((r.lag for r in regressors), default=0))[-_SEARCH_ROWS:]
    if not len(rows):
        return models
    level = columns_of(plant, log, state)[rows + 1, entry].mean()
    means = [columns_of(plant, log, r.name)[rows - r.lag, r.entry].mean() for r in regressors]
    known = [dict(zip(model.regressors, model.coefficients, strict=True)) for model in models]
    weights = [[own.get(regressor, 0.0) for regressor in regressors] for own in known]
    return [
        Arx(regressors=regressors, coefficients=row, offset=level - np.dot(row, means))
        for row in weights
    ]


class _State:
    """The data for the models of one state's entries. Its own entries are the first channels."""

    def __init__(self, plant: Plant, log: Log, name: str, outputs: int) -> None:
        self._plant, self._name, self._work = plant, name, _WORK / max(outputs, 3)
        names = list(dict.fromkeys([name, *(plant.dynamics[name].identify or [])]))
        self._channels = [(n, entry) for n in names for entry in range(plant.variables[n].width)]
        depth = self._depth(log)
        series, rows = [columns_of(plant, log, n) for n in names], with_history(log, depth)
        self._data = self._final = Stretches.of(series, rows, depth, _SEARCH_ROWS)
        if min(len(rows), most := 3 * _FINAL_ROWS // max(outputs, 3)) > _SEARCH_ROWS:
            self._final = Stretches.of(series, rows, depth, most).scaled_like(self._data)
        self._regression = Regression(self._data.early(FITTING_SHARE))

    def _depth(self, log: Log) -> int:
        """How far back a model may look: as far as leaves enough transitions to fit it."""
        channels, first = len(self._channels), log.bounds()[0]
        history = thinned(log.transitions - first[log.transitions], 100_000)
        if len(log.transitions) < ROWS_PER_COEFFICIENT * (channels + 1):
            raise InputError(
                f"dynamics.{self._name}: {len(log.transitions)} transitions are too few to "
                "identify this model. Give a longer log, or write the dynamics out."
            )
        reach = min(
            np.clip(self._plant.mpc.horizon, *_REACH),
            min(len(log.transitions), _SEARCH_ROWS) // (ROWS_PER_COEFFICIENT * channels),
            _MOST_LAGGED // channels,
            np.quantile(history, 0.3) + 1,
        )
        return max(int(reach) - 1, 0)

    def models(self, entry: int, rivals: int, rng: np.random.Generator) -> list[Arx]:
        """The best model of one entry, then its rivals."""
        question, horizon = self._question(entry), self._plant.mpc.horizon
        final = Estimation(self._final, question.signs)
        forms = Search(question, self._data, self._regression, horizon, self._work).best(final)
        models = [forms[0]] * (1 + rivals)
        for place, form in enumerate(forms, start=1):
            share = slice(place, None, len(forms))
            models[share] = final.rivals(form, len(models[share]), rng)
        return [self._in_plant_units(model) for model in models]

    def _question(self, entry: int) -> Question:
        plant, size = self._plant, self._plant.states[self._name].width
        given, inputs = plant.dynamics[self._name].signs, range(size, len(self._channels))
        signs = {}
        for channel in inputs:
            name, column = self._channels[channel]
            table = by_pair((size, plant.variables[name].width), given.get(name, 0), "signs")
            if table[entry, column]:
                signs[channel] = float(table[entry, column])
        actions = [channel for channel in inputs if self._channels[channel][0] in plant.actions]
        siblings = [channel for channel in range(size) if channel != entry]
        longest = {channel: self._longest_delay(self._channels[channel][0]) for channel in inputs}
        return Question(entry, list(inputs), actions, siblings, signs, longest)

    def _longest_delay(self, name: str) -> int:
        """A late copy of a daily signal would stand in for whatever else happens daily."""
        signal = self._plant.signals.get(name)
        if signal and signal.period:
            return min(self._data.depth, int(DAY / 8 / self._plant.sample_time))
        return self._data.depth

    def _in_plant_units(self, model: Polynomials) -> Arx:
        spread, output = self._data.spread, model.output
        transfers = [
            Transfer(
                *self._channels[path.channel],
                path.delay,
                path.b * spread[output] / spread[path.channel],
                path.f,
            )
            for path in model.paths
        ]
        return difference_equation(self._name, output, transfers, model.a)
