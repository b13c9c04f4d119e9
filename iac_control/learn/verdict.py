"""Judging parameters on data that neither fitting nor choosing has touched."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress

import numpy as np

from iac_control.learn.alternatives import Alternative
from iac_control.learn.policy import Policy
from iac_control.learn.replay import Replay
from iac_control.learn.trials import Trial, Trials
from iac_control.model.fitting import prediction_errors
from iac_control.plant.design import Design
from iac_control.plant.spec import labels
from iac_control.store.verdict import Decision, Interval, Replayed, Verdict

FEWEST_BLOCKS = 8
_RUNAWAY_COSTS = 1e3  # times the logged cost
_MAX_UNCOVERED_SHARE = 0.002
_MORE_VIOLATIONS = 0.01  # of the steps; fewer only withhold "deploy"


@dataclass(frozen=True)
class AlternativeResult:
    """The controller's replay on an alternative plant model."""

    alternative: Alternative
    trials: Trials
    trial: Trial

    def compute_uncovered_excess(self) -> float:
        """Return the share of steps beyond all local models, less the logged controller's."""
        if not (models := self.alternative.local_models):
            return 0.0
        new, old = (models.find_uncovered(t.states) for t in (self.trial, self.trials.logged))
        return float(new.mean() - old.mean())


def verdict_from_trials(
    trials: Trials,
    learned: Trial,
    start: Trial,
    doubts: list[str],
    alternatives: Iterable[AlternativeResult],
) -> Verdict:
    """`alternatives` is consumed only if the controller does no harm on the fitted model."""
    over_logged, over_start = trials.gain(learned, trials.logged), trials.gain(learned, start)
    replayed = Replayed(
        logged=trials.logged.outcome(over_logged.counted),
        start=start.outcome(over_logged.counted),
        learned=learned.outcome(over_logged.counted),
        gain_over_logged=over_logged.interval,
        gain_over_start=over_start.interval,
        steps=int(trials.is_measured.sum()),
        blocks=over_logged.blocks,
    )
    often, slightly = _breaches(trials, learned)
    harms = [*_harms(replayed), *often]
    unsettled = [
        f"When the replays end it is still taking {name} away from its logged course, so the "
        "saving may come out of storage. Give longer logs with no gaps, or a longer `sample_time`."
        for name in compress(labels(trials.replay.tape.design.plant.states), over_logged.unsettled)
    ]
    gaps = _gaps(replayed)
    replayed, failed_checks = _compare_alternatives(replayed, () if harms else alternatives)
    reasons = [*harms, *failed_checks, *gaps, *slightly, *unsettled, *doubts]
    if failed_checks or ((harms or unsettled or doubts) and over_logged.interval.mean > 0):
        replayed = _invalidate_gains(replayed)
    decision = (
        Decision.DO_NOT_DEPLOY if harms else Decision.NOT_SHOWN if reasons else Decision.DEPLOY
    )
    replay = trials.replay
    return Verdict(
        decision=decision,
        reasons=reasons
        or ["It costs less than the logged controller, and breaks limits no more often."],
        replay=replayed,
        prediction_error=prediction_errors(replay.tape, trials.rows),
        action_distance=_distances(replay.tape.design, learned.moves - trials.logged.moves),
    )


def verdict_without_replay(
    replay: Replay, policy: Policy, vector: np.ndarray, rows: np.ndarray
) -> Verdict:
    tape = replay.tape
    moves = policy.act(tape.situations(rows), vector)
    return Verdict(
        decision=Decision.NOT_SHOWN,
        reasons=[
            "The cost is a logged column, so other actions cannot be replayed. "
            "Give `cost.formula` to have them judged."
        ],
        replay=None,
        prediction_error=prediction_errors(replay.tape, rows),
        action_distance=_distances(tape.design, (moves - tape.moves(rows))[None]),
    )


def _compare_alternatives(
    replayed: Replayed, results: Iterable[AlternativeResult]
) -> tuple[Replayed, list[str]]:
    """Return `replayed` with a gain that covers `results`, and the reasons against it."""
    fitted, negligible = replayed.gain_over_logged, _negligible(replayed)
    is_shown = fitted.low is not None and fitted.low > negligible
    gains, reasons = [fitted], []
    for result in results:
        gain = result.trials.gain(result.trial, result.trials.logged).interval
        breaches, _ = _breaches(result.trials, result.trial)
        gains.append(gain)
        if gain.mean < -negligible < fitted.mean:
            runs_away = -gain.mean > _RUNAWAY_COSTS * abs(replayed.logged.cost)
            amount = "far more" if runs_away else f"{-gain.mean:.3g} a step more"
            outcome = f"it costs {amount} than the logged controller."
        elif breaches:
            outcome = breaches[0][0].lower() + breaches[0][1:]
        elif (share := result.compute_uncovered_excess()) > _MAX_UNCOVERED_SHARE:
            outcome = f"it spends {share:.1%} of its steps where the log does not show them."
        elif is_shown and (gain.mean if gain.low is None else gain.low) <= negligible:
            outcome = "its gain over the logged controller cannot be told from zero."
        else:
            continue
        reasons.append(
            f"If {result.alternative.description}, {outcome} {result.alternative.remedy}"
        )
    covering = Interval(mean=min(gain.mean for gain in gains))
    if fitted.low is not None:
        lows = [gain.mean if gain.low is None else gain.low for gain in gains]
        highs = [gain.high for gain in gains if gain.high is not None]
        covering = Interval(mean=covering.mean, low=min(lows), high=max(highs))
    return replayed.model_copy(update={"gain_over_logged": covering}), reasons


def _invalidate_gains(replayed: Replayed) -> Replayed:
    gains = {
        name: Interval(mean=getattr(replayed, name).mean)
        for name in ("gain_over_logged", "gain_over_start")
    }
    return replayed.model_copy(update=gains | {"is_credible": False})


def _negligible(replayed: Replayed) -> float:
    """A difference of cost that the ridge alone can make."""
    return 2e-3 * abs(replayed.logged.cost)


def _harms(replayed: Replayed) -> list[str]:
    return [
        f"It costs more than {other}, by {-gain.mean:.3g} a step."
        for other, gain in (
            ("the logged controller", replayed.gain_over_logged),
            ("the starting point", replayed.gain_over_start),
        )
        if gain.high is not None and gain.high < -_negligible(replayed)
    ]


def _breaches(trials: Trials, learned: Trial) -> tuple[list[str], list[str]]:
    """The limits broken clearly more often than in the log, and those broken more at all."""
    often, slightly = [], []
    for place, limit in enumerate(trials.replay.limits):
        new, old = learned.excess[..., place], trials.logged.excess[..., place]
        now, before = np.mean(new > 0), np.mean(old > 0)
        text = f"It breaks {limit} in {now:.2%} of steps; the logged controller did in {before:.2%}"
        if now > before + _MORE_VIOLATIONS:
            often.append(f"{text}.")
        elif now > before or new.mean() > old.mean():
            slightly.append(f"{text}{'' if now > before else ', but by less'}.")
    return often, slightly


def _gaps(replayed: Replayed) -> list[str]:
    gaps, logged, start = [], replayed.gain_over_logged, replayed.gain_over_start
    negligible = _negligible(replayed)
    if replayed.blocks < FEWEST_BLOCKS:
        gaps.append(
            f"The held-out data holds {replayed.blocks} independent block(s), and "
            f"{FEWEST_BLOCKS} are needed. Give a longer log."
        )
    if (
        logged.low is not None
        and logged.high is not None
        and logged.low <= negligible
        and logged.high >= -negligible
    ):
        gaps.append("Its gain over the logged controller cannot be told from zero.")
    if start.mean < 0 and (start.high is None or start.high >= -negligible):
        gaps.append("It may be worse than the starting point.")
    return gaps


def _distances(design: Design, differences: np.ndarray) -> dict[str, float]:
    scale = design.scales(design.plant.actions)
    distances = np.sqrt(np.mean(differences**2, axis=(0, 1)))[: len(scale)] / scale
    return dict(zip(labels(design.plant.actions), distances.tolist(), strict=True))
