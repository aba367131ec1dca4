"""Choose the thresholds for a goal, on predictions that were held out from the fit."""

from dataclasses import dataclass, replace
from math import ceil, inf, nan

import numpy as np

from misd.arrays import Flags, Floats, Ints
from misd.errors import MisdError
from misd.metrics import selective
from misd.metrics.ranking import tie_groups
from misd.metrics.selective import Threshold, check_share, fewest_rows

LOWEST_THRESHOLD = 0.5
"""No error target accepts a prediction that is more likely wrong than right."""
NEW_LABELS = 40
"""About so many labels make a round of review, and calibrate a batch that has drifted."""
_FEWEST_ERRORS = 1 / 3
"""With labels so few that the target allows fewer errors among them, the curve is all prior."""
_ROUNDING = 1e-4
"""An image's chance of being wrong can differ by this share when it is predicted again."""
NOT_RECORDED = "not recorded"
"""The `basis` of the held-out predictions of a detector whose file does not hold them."""


@dataclass(frozen=True)
class Goal:
    """What the user wants of the thresholds and the prediction sets."""

    target_error: float = 0.05
    review_budget: float | None = None
    """The share of images to send to review. If it is given, it replaces the target."""
    delta: float = 0.1
    unknown_share: float = 0.0
    """The share of future images to expect from classes that the detector does not know."""
    coverage: float = 0.95
    """How often a prediction set should hold the true class."""
    guarantee_cost: float = 0.1
    """After a review, the part of the accepted images that may be given up for a guarantee."""
    class_targets: tuple[tuple[int, float], ...] = ()
    """A class's number, and the errors allowed among the accepted predictions of that class."""

    def __post_init__(self) -> None:
        for target in (self.target_error, *(target for _, target in self.class_targets)):
            check_share("the target error rate", target)
        check_share("the review budget", self.review_budget or 0, closed=True)
        check_share("delta", self.delta)
        check_share("the coverage", self.coverage)
        check_share("the guarantee's cost", self.guarantee_cost, closed=True)
        if self.unknown_share:
            check_share("the unknown share", self.unknown_share)

    def with_aim(self, target_error: float | None, review_budget: float | None) -> "Goal":
        """Return this goal with another target error rate, or with a review budget."""
        if target_error is not None and review_budget is not None:
            raise MisdError("give a target error rate or a review budget, not both")
        target = self.target_error if target_error is None else target_error
        return replace(self, target_error=target, review_budget=review_budget)

    def target_of(self, prediction: Ints) -> Floats:
        """Return the target error rate that applies to each prediction."""
        targets = np.full(len(prediction), self.target_error)
        for label, target in self.class_targets:
            targets[prediction == label] = target
        return targets


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Predictions on images whose labels the method had not seen."""

    confidence: Floats
    error_bound: Floats | None
    """Each prediction's cautious chance of being wrong, or None if no label could check that."""
    prediction: Ints
    correct: Flags | None
    """Whether each prediction is right, or None if the images have no labels."""
    weights: Floats
    """A row of N weights for each mix of classes in which an estimate has to hold."""
    basis: str
    """The words for these images in a message, such as `cross-validated`."""
    labels: int
    """How many labelled images they rest on."""
    independent_share: float = 1.0
    """The number of independent groups over the number of rows."""
    is_random_sample: bool = False
    """Whether the user declared them one, so that they can certify a threshold."""
    after_review: bool = False
    """Whether the fit had labels that were chosen in a review."""

    def __len__(self) -> int:
        return len(self.confidence)

    def __getitem__(self, rows: Flags | Ints | slice) -> "HeldOut":
        return replace(
            self,
            confidence=self.confidence[rows],
            error_bound=None if self.error_bound is None else self.error_bound[rows],
            prediction=self.prediction[rows],
            correct=None if self.correct is None else self.correct[rows],
            weights=self.weights[:, rows],
        )

    @property
    def errors(self) -> Floats:
        """Return each prediction's real error in a random sample, and else its chance of one."""
        if self.is_random_sample and self.correct is not None:
            return 1.0 * ~self.correct
        return 1 - self.confidence

    @property
    def is_checked(self) -> bool:
        """Tell whether labels have checked the confidence."""
        return self.error_bound is not None

    def can_estimate(self, target: float) -> bool:
        """Tell whether there are enough labels to estimate a threshold for this target."""
        return self.is_checked and self.labels * target >= _FEWEST_ERRORS

    def threshold_at(self, value: float, explanation: str) -> Threshold:
        """Return this threshold with its share accepted and expected errors, in the first mix."""
        accepted = self.weights[0] * (self.confidence >= value)
        coverage, risk = accepted.sum() / max(self.weights[0].sum(), 1e-300), nan
        if coverage and self.is_checked:
            risk = accepted @ self.errors / accepted.sum()
        return Threshold(float(value), float(coverage), float(risk), False, explanation)


def choose_thresholds(
    rows: HeldOut, goal: Goal
) -> tuple[Threshold, tuple[tuple[int, Threshold], ...]]:
    """Return the general threshold, and one for each class that has a target of its own."""
    if rows.basis == NOT_RECORDED:
        raise MisdError(
            "this detector is from an earlier release, which stored one threshold only; "
            "fit it again"
        )
    if goal.review_budget is not None:
        return _for_budget(rows, goal.review_budget), ()
    own = tuple(
        (label, _for_target(rows[rows.prediction == label], replace(goal, target_error=target)))
        for label, target in goal.class_targets
    )
    return _for_target(rows[~np.isin(rows.prediction, [label for label, _ in own])], goal), own


def _for_budget(rows: HeldOut, budget: float) -> Threshold:
    if not len(rows):
        raise MisdError(
            "a review budget needs images that the fit has not learnt from; give some class a "
            "second labelled image, or add unlabelled ones"
        )
    ordered, [accepted] = _cumulative_sums(rows.confidence, rows.weights[0])
    wanted = (1 - budget) * accepted[-1] * (1 - 1e-9)
    # The threshold lies just above the first rejected confidence, so new images lose no share.
    left = np.r_[ordered, -inf][np.searchsorted(accepted, wanted) + 1]
    value = inf if budget == 1 else np.nextafter(left, inf) if left > -inf else left
    aim = f"It aims to send {100 * budget:g}% to review, and guarantees nothing"
    return rows.threshold_at(value, aim)


def _for_target(rows: HeldOut, goal: Goal) -> Threshold:
    """Return a certified threshold if the rows allow one, and otherwise an estimate."""
    if not rows.is_checked and not rows.labels:
        # The less accurate the model is, the more of its sure predictions are wrong too.
        accuracy = rows.confidence.mean() if len(rows) else 1
        value = max(1 - goal.target_error * accuracy**3, LOWEST_THRESHOLD)
        return rows.threshold_at(value, "It rests on the method's own probability")
    if not (rows.is_random_sample and len(rows)):
        return estimated(rows, goal.target_error)
    threshold = certified(rows, goal)
    if threshold is None:
        why = _why_not_certified(rows, goal)
    elif guarantee_costs_too_much(threshold, rows, goal):
        why = (
            f"the audit could give one now, but it would accept {threshold.coverage:.0%} of the "
            "images. To take it all the same, set the guarantee's cost to 100% (--guarantee-cost)"
        )
    else:
        return threshold
    return unguaranteed(estimated(rows, goal.target_error), why)


def _why_not_certified(rows: HeldOut, goal: Goal) -> str:
    assert rows.correct is not None
    least = fewest_rows(goal.target_error, goal.delta)
    surest = np.argsort(-rows.confidence)[: min(least, (rows.confidence >= LOWEST_THRESHOLD).sum())]
    found = f"it could accept only {len(surest)} of them"
    if len(surest) == least:
        found = f"its {least} surest predictions have {(~rows.correct[surest]).sum()} error(s)"
    return (
        f"{len(rows)} held-out rows cannot certify {100 * goal.target_error:g}% errors, which "
        f"takes {least} accepted rows if none is wrong, and more if some are; {found}"
    )


def unguaranteed(threshold: Threshold, why: str) -> Threshold:
    """Return the threshold with the reason why it has no guarantee."""
    return replace(
        threshold,
        explanation=f"{threshold.explanation}. No guarantee: {why}",
        why_not_guaranteed=why,
    )


def guarantee_costs_too_much(guaranteed: Threshold, rows: HeldOut, goal: Goal) -> bool:
    """Tell whether a certified threshold would undo a review, which is done to accept more."""
    if not rows.after_review:
        return False
    estimate = estimated(rows, goal.target_error)
    return guaranteed.coverage < (1 - goal.guarantee_cost) * estimate.coverage


def certified(rows: HeldOut, goal: Goal) -> Threshold | None:
    """Return a threshold that guarantees the target, or None if the rows certify none.

    Rows that are never accepted count as wrong, so the guarantee holds without them too.
    """
    assert rows.correct is not None
    confidence, correct = rows.confidence, rows.correct
    groups = tie_groups(confidence, correct & (confidence >= LOWEST_THRESHOLD))
    passed = selective.certified_groups(groups, goal.target_error, goal.delta)
    if not len(passed):
        return None
    last = passed[-1]
    threshold = selective.certified_cut(groups, last, goal.target_error, goal.delta)
    value = max(groups.score[last], LOWEST_THRESHOLD)
    accepted = correct[confidence >= value]
    return replace(
        threshold,
        value=float(value),
        coverage=len(accepted) / len(correct),
        risk=float(1 - accepted.mean()),
    )


def estimated(rows: HeldOut, target: float) -> Threshold:
    """Accept the most confident rows for as long as their cautious errors are within the target."""
    value = inf
    if rows.can_estimate(target):
        assert rows.error_bound is not None
        value = lowest_threshold(rows.confidence, rows.error_bound, rows.weights, target)
    if value == inf:
        more = max(NEW_LABELS, rows.labels // 2, ceil(1 / target) - rows.labels)
        why = (
            f"It accepts nothing, because {rows.labels} labelled images cannot show a threshold "
            f"with {100 * target:g}% errors; label about {more} more"
        )
        return Threshold(inf, 0.0, nan, False, why, more)
    if rows.correct is None:  # The image of the batch that set the threshold has to pass it later.
        value = max(value - _ROUNDING * (1 - value), LOWEST_THRESHOLD)
    seen = f"it accepts {(rows.confidence >= value).sum()} of {len(rows)} {rows.basis} predictions"
    return rows.threshold_at(
        value, f"It aims at {100 * target:g}% errors among the accepted: {seen}"
    )


def lowest_threshold(confidence: Floats, errors: Floats, weights: Floats, target: float) -> float:
    """Return the lowest confidence down to which the mean of `errors` is within the target.

    That has to hold with each row of `weights`. The result is infinite if it never does.
    """
    ordered, [excess] = _cumulative_sums(confidence, weights * (errors - target))
    return float(ordered[(excess < 0).all(0) & (ordered >= LOWEST_THRESHOLD)].min(initial=inf))


def _cumulative_sums(confidence: Floats, *values: Floats) -> tuple[Floats, list[Floats]]:
    """Return each distinct confidence from the highest, and the rows' values summed down to it."""
    order = np.argsort(-confidence, kind="stable")
    ends = np.flatnonzero(np.diff(confidence[order], append=-inf))
    return confidence[order][ends], [each[..., order].cumsum(-1)[..., ends] for each in values]
