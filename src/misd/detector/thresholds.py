"""Choose the threshold: certified on held-out rows where it can be, and estimated otherwise."""

from collections.abc import Callable
from dataclasses import replace
from math import nan

import numpy as np

from misd.arrays import Flags, Floats, evenly_spaced, systematic_sample
from misd.data.sampling import validation_rows
from misd.detector.labels import LabelCheck, LabelledSet, Role, check_labels
from misd.detector.prediction import UNFAMILIAR_CONFIDENCE, DecisionRule, Goal
from misd.errors import MisdError, warn
from misd.method import Task
from misd.metrics import selective
from misd.metrics.selective import Threshold, fewest_rows

_HELD_OUT_SHARE = 1 / 3
_LEAST_SHOTS_TO_SPARE = 12
"""Per class, on average. With fewer, holding rows out would cost more than a guarantee is worth."""
_MOST_AUDIT_ROWS = 20_000
_NO_UNKNOWN_CLASS = "none of the held-out images is of an unknown class, though some are expected"


def certify_on_held_out(
    fit: Callable[[LabelledSet, LabelCheck], DecisionRule],
    rows: LabelledSet,
    check: LabelCheck,
    task: Task,
    goal: Goal,
) -> DecisionRule:
    """Fit on some rows and certify on the others. If that fails, fit on all and say why."""
    held_out, why = _rows_to_hold_out(rows, goal, task.seed)
    needed = None
    if not why and goal.review_budget is None:
        rest = rows[~np.isin(rows.groups, rows.groups[held_out])]
        # The held-out labels stay as given, and play no part in finding the wrong ones.
        rule = fit(rest, check_labels(rest, task))
        rule = _certified_rule(rule, rows[held_out], goal, task.seed, rows.has_chosen)
        if rule.threshold.guaranteed:
            return rule
        why, needed = rule.threshold.explanation, rule.threshold.rows_needed
    rule = fit(rows, check)
    audited = len(np.unique(rows.groups[held_out & (rows.roles == Role.AUDIT)]))
    if needed := (audited and needed) or rule.summary.audit_needed:
        needed = max(needed - audited, audited // 4, 1)  # by now it is known that these fall short
    summary = replace(rule.summary, audit_needed=needed)
    return replace(rule, threshold=_unguaranteed(rule.threshold, goal, why), summary=summary)


def certify_on_calibration_set(
    rule: DecisionRule, given: LabelledSet, goal: Goal, seed: int
) -> DecisionRule:
    """On the calibration rows among `given`. If they certify nothing, they give the estimate."""
    rows = _apart_from_fit(given)
    if goal.unknown_share and (rows.labels >= 0).all():
        return replace(rule, threshold=_unguaranteed(rule.threshold, goal, _NO_UNKNOWN_CLASS))
    tried = _certified_rule(rule, rows, goal, seed)
    if tried.threshold.guaranteed and goal.review_budget is None:
        return tried
    decided = rule.apply(rows.images)
    correct = decided.output.prediction == rows.labels
    estimate = estimated(decided.confidence, correct, goal, "calibration")
    rule = replace(tried, threshold=_unguaranteed(estimate, goal, tried.threshold.explanation))
    decided = rule.decide(decided.output)
    card = rule.score(decided, rows.labels, "calibration", rows.independent_share)
    return replace(rule, scorecard=card)


def _rows_to_hold_out(rows: LabelledSet, goal: Goal, seed: int) -> tuple[Flags, str]:
    """Whole groups, and why they cannot give a guarantee, if they cannot."""
    group = np.unique(rows.groups, return_inverse=True)[1]
    count, least = len(np.unique(group)), fewest_rows(goal.target_error, goal.delta)
    wanted = _LEAST_SHOTS_TO_SPARE * len(np.unique(rows.labels[rows.labels >= 0]))
    takes = f"takes at least {least} accepted images that the fit has not seen"
    if has_audit := (fair := rows.roles == Role.AUDIT).any():
        share = max(len(rows) - wanted, len(rows) / 2) / fair.sum()
        too_few = f"{len(np.unique(group[fair]))} audit rows are too few for one, which {takes}"
    else:
        fair, share = (rows.roles == Role.PLAIN) & (rows.labels >= 0), _HELD_OUT_SHARE
        things = "labelled images" if count == len(rows) else "group(s) of images"
        too_few = f"{len(np.unique(group[fair]))} {things} are too few to hold out enough for one, "
        too_few += f"which {takes}"
    held_out = fair & validation_rows(count, seed, share)[group]
    left = rows.labels[~np.isin(group, group[held_out])]
    reasons = {
        "there are no labels to check it against": not len(rows),
        "the labelled images were chosen, and are no random sample": not fair.any(),
        too_few: len(np.unique(group[held_out])) < least,
        f"holding images out would leave a class fewer than {_LEAST_SHOTS_TO_SPARE} to fit on": (
            (left >= 0).sum() < (1 if has_audit else wanted)
        ),
        _NO_UNKNOWN_CLASS: goal.unknown_share and not has_audit,
    }
    return held_out, next((why for why, holds in reasons.items() if holds), "")


def _apart_from_fit(given: LabelledSet) -> LabelledSet:
    """The calibration rows, less those in one group with an image that was fitted on."""
    thinned, stand_in = given.without_copies()
    rows, held_out = (
        replace(given, groups=thinned.groups[stand_in]),
        given.roles == Role.CALIBRATION,
    )
    apart = held_out & ~np.isin(rows.groups, rows.groups[~held_out])
    if not apart.any():
        raise MisdError(
            "every calibration image shares a group with one to fit on, or is its near-copy; "
            "calibrate on others"
        )
    if left_out := (held_out & ~apart).sum():
        warn(
            f"{left_out} calibration image(s) share a group with one to fit on, or are its "
            "near-copy, and are left out"
        )
    return rows[apart]


def _certified_rule(
    rule: DecisionRule, rows: LabelledSet, goal: Goal, seed: int, after_review: bool = False
) -> DecisionRule:
    """Its threshold says whether that succeeded."""
    rows = rows[rows.one_a_group(seed)]
    decided = rule.apply(rows.images)
    correct = decided.output.prediction == rows.labels
    cut = _certified(decided.confidence, correct, goal, after_review)
    rule = replace(rule, threshold=cut, summary=replace(rule.summary, audit_needed=None))
    card = rule.score(rule.decide(decided.output), rows.labels, "held-out", 1)
    return replace(rule, scorecard=card)


def _certified(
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
    ordered, least = np.sort(confidence), fewest_rows(goal.target_error, goal.delta)
    for count in np.geomspace(least, max(_MOST_AUDIT_ROWS, 10 * least), 40).astype(int):
        sample = ordered[evenly_spaced(len(ordered), count)]
        if _certified(
            sample, ~systematic_sample(1 - sample, -sample), goal, after_review
        ).guaranteed:
            return int(count)
    return None


def _unguaranteed(cut: Threshold, goal: Goal, why: str) -> Threshold:
    """A review budget guarantees nothing anyway, so it needs no reason."""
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


def unchecked(confidence: Floats, goal: Goal) -> Threshold:
    """With nothing to cross-validate, it has to rely on the method's own probability."""
    value, aim = 1 - goal.target_error, "It takes the method's own probability at its word"
    if goal.review_budget is not None:
        unknown = np.ones(len(confidence), bool)
        value = selective.threshold_for_budget(confidence, unknown, goal.review_budget).value
        aim = f"It sends {100 * goal.review_budget:g}% of these images to review, with no guarantee"
    return Threshold(value, float(np.mean(confidence >= value)), nan, False, aim)
