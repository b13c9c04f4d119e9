"""A verdict in words and a small table."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from iac_control.store.verdict import Interval, Replayed, Verdict

_LISTED = 8


def verdict_text(verdict: Verdict) -> str:
    lines = [f"Verdict: {verdict.decision}", *(f"  {reason}" for reason in verdict.reasons)]
    if verdict.replay:
        lines += ["", *_table(verdict.replay)]
    lines.append("")
    for name, error in list(verdict.prediction_error.items())[:_LISTED]:
        ahead = min(12, len(error.model))
        lines.append(
            f"Model of {name}: off by {error.model[ahead - 1]:.3g} at {ahead} steps ahead "
            f"(assuming no change: {error.no_change[ahead - 1]:.3g})."
        )
    name, distance = max(verdict.action_distance.items(), key=lambda item: item[1])
    lines.append(f"Furthest from the logged moves: {name}, by {distance:.0%} of its range.")
    if sensitivity := verdict.sensitivity:
        if sensitivity.decay.rate is not None:
            lines.append(
                f"Each step further ahead matters {sensitivity.decay.rate:.2f} times as much."
            )
        if names := sensitivity.undetermined:
            more = f" and {len(names) - _LISTED} more" * (len(names) > _LISTED)
            lines.append(f"Not determined by the log: {', '.join(names[:_LISTED])}{more}.")
        lines += sensitivity.warnings
    return "\n".join(lines)


def _table(replay: Replayed) -> list[str]:
    rows = [
        ("logged controller", replay.logged, gain_text(replay.gain_over_logged)),
        ("starting point", replay.start, gain_text(replay.gain_over_start)),
        ("these parameters", replay.learned, ""),
    ]
    if not replay.is_credible:
        return [
            f"The logged controller costs {replay.logged.cost:.4g} a step. No saving is given, "
            "because the replay cannot be trusted."
        ]
    title = f"{replay.steps} steps replayed"
    return [
        f"{title:<22}{'cost a step':>12}{'limits broken':>15}   saved a step (95% interval)",
        *(
            f"  {name:<20}{outcome.cost:>12.4g}{outcome.violations:>15.1%}   {gain}".rstrip()
            for name, outcome, gain in rows
        ),
    ]


def gain_text(gain: Interval) -> str:
    return f"{gain.mean:.3g}" + (
        "" if gain.low is None else f" ({gain.low:.3g} to {gain.high:.3g})"
    )
