"""Where a detector cuts: certified on held-out rows where it can be, and estimated otherwise."""

from dataclasses import dataclass, replace
from math import nan

import numpy as np

from misd.arrays import Flags, Floats
from misd.detector.candidates import COVERAGE
from misd.detector.familiarity import evenly
from misd.detector.wrong_labels import drawn
from misd.metrics import selective
from misd.metrics.selective import Threshold

UNFAMILIAR_CONFIDENCE = 0.1
"""An unfamiliar image keeps this share of its confidence. No certified threshold lies lower."""
_MOST_AUDIT_ROWS = 20_000


@dataclass(frozen=True)
class Goal:
    target_error: float = 0.05
    review_budget: float | None = None
    """Where given, it is used in place of the target."""
    delta: float = 0.1
    unknown_share: float = 0.0
    """Of the stream, from classes that the detector does not know."""
    coverage: float = COVERAGE
    """Of the candidates."""
    guarantee_cost: float = 0.1
    """After a review, the part of the accepted images that may be given up for a guarantee."""


def certified(
    confidence: Floats, correct: Flags, goal: Goal, after_review: bool = False
) -> Threshold:
    """Rows that are never accepted count as wrong, so the promise holds without them too."""
    open_to = confidence > UNFAMILIAR_CONFIDENCE
    cut = selective.threshold_for_risk(confidence, correct & open_to, goal.target_error, goal.delta)
    if not cut.guaranteed:
        return cut
    value = max(cut.value, float(np.nextafter(UNFAMILIAR_CONFIDENCE, 1)))
    accepted = correct[confidence >= value]
    coverage, risk = len(accepted) / len(correct), float(1 - accepted.mean())
    # A review is done to accept more, and a certificate from its few audit rows would undo that.
    usual = estimated(confidence, correct, goal, "").coverage if after_review else 0
    if coverage < (1 - goal.guarantee_cost) * usual:
        why = (
            f"the audit could give one now, but it would accept {coverage:.0%} of the images. "
            "To take it all the same, set the guarantee's cost to 100% (--guarantee-cost)"
        )
        return replace(cut, guaranteed=False, explanation=why)
    return replace(cut, value=value, coverage=coverage, risk=risk)


def rows_for_guarantee(confidence: Floats, goal: Goal, after_review: bool) -> int | None:
    """How many random rows with such confidences, and errors to match, would certify the target."""
    ordered, least = np.sort(confidence), selective.fewest_rows(goal.target_error, goal.delta)
    for count in np.geomspace(least, max(_MOST_AUDIT_ROWS, 10 * least), 40).astype(int):
        sample = ordered[evenly(len(ordered), count)]
        if certified(sample, ~drawn(1 - sample, -sample), goal, after_review).guaranteed:
            return int(count)
    return None


def unguaranteed(cut: Threshold, goal: Goal, why: str) -> Threshold:
    """A review budget promised nothing, so it needs no excuse."""
    explanation = f"{cut.explanation}. No guarantee: {why}"
    return cut if goal.review_budget is not None else replace(cut, explanation=explanation)


def estimated(confidence: Floats, correct: Flags, goal: Goal, kind: str) -> Threshold:
    if goal.review_budget is not None:
        value = selective.threshold_for_budget(confidence, correct, goal.review_budget).value
        aim = f"It aims to send {100 * goal.review_budget:g}% to review, and guarantees nothing"
    else:
        curve = selective.risk_coverage(confidence, correct)
        # What is more likely wrong than right is never accepted to fill the allowance.
        within = curve.threshold[(curve.risk <= goal.target_error) & (curve.threshold >= 0.5)]
        value, sure = within.min(initial=np.inf), correct[confidence >= 1 - goal.target_error]
        if (~sure).sum() <= goal.target_error * len(sure):
            value = min(value, 1 - goal.target_error)
        # Below the lowest of n rows lies about one row's worth of the stream. It may be all wrong.
        likely = correct[confidence >= 0.5]
        if (~likely).sum() + 1 <= goal.target_error * (len(likely) + 1):
            value = 0.5
        value = min(value, np.nextafter(max(confidence.max(), 1 - goal.target_error), 2))
        aim = f"It aims at {100 * goal.target_error:g}% errors among the accepted"
    accepted = correct[confidence >= value]
    coverage, risk = len(accepted) / len(correct), 1 - accepted.mean() if len(accepted) else nan
    seen = (
        f"it accepts {len(accepted)} of {len(correct)} {kind} images, {(~accepted).sum()} wrongly"
    )
    return Threshold(float(value), coverage, float(risk), False, f"{aim}: {seen}")


def blind(confidence: Floats, goal: Goal) -> Threshold:
    """With nothing to cross-validate, the method's own probability must be taken at its word."""
    value, aim = 1 - goal.target_error, "It takes the method's own probability at its word"
    if goal.review_budget is not None:
        unknown = np.ones(len(confidence), bool)
        value = selective.threshold_for_budget(confidence, unknown, goal.review_budget).value
        aim = f"It sends {100 * goal.review_budget:g}% of these images to review, with no guarantee"
    return Threshold(value, float(np.mean(confidence >= value)), nan, False, aim)
