"""Decide when a review has finished its batch, so that a new fit must not flag it again.

A review leaves the accepted images, whose cautious errors add up to just the target. Their
confidences are close together, so any noise in a new fit can flag many of them. The earlier
detector's predictions were within the target, and labels for some of them only remove errors.
"""

from misd.classifier import Images, joined_images
from misd.detector.evaluation import target_checks
from misd.detector.labels import LabelledSet, Role
from misd.detector.prediction import FittedDetector
from misd.detector.rule import CalibratedMethod
from misd.detector.verdicts import accepted_in_batch
from misd.errors import warn
from misd.inputs.merging import directions
from misd.views import INNER


def should_keep(
    earlier: FittedDetector, refit: FittedDetector, given: LabelledSet, rest: Images
) -> bool:
    """Tell whether `earlier` should go on predicting, since all that it flagged has a label.

    `given` has the labelled and the skipped images, and `rest` has the others of the batch.
    """
    if not (len(rest) and earlier.calibrated.rule.held_out.is_checked and _extends(refit, earlier)):
        return False
    is_new = earlier.remembered.index.find(directions(given.images.features)) < 0
    if (is_new & ~given.in_batch & (given.roles != Role.SKIPPED)).any():
        return False  # The fit has more to learn from than the answers of a review.

    # Judge the batch as the review page had it.
    answers, goal = given[is_new & given.in_batch], refit.calibrated.goal
    batch = joined_images([answers.images, rest], [INNER])
    decided, _ = accepted_in_batch(earlier.calibrated, batch)
    on_answers, is_skipped = decided.at(slice(len(answers))), answers.roles == Role.SKIPPED
    if not (decided.accept[len(answers) :].all() and on_answers.accept[is_skipped].all()):
        return False
    rest = joined_images([answers.images[is_skipped], rest], [INNER])
    flagged = _flagged(refit.calibrated, rest)
    if flagged <= _flagged(earlier.calibrated, rest):
        return False

    correct, classes = on_answers.output.prediction == answers.labels, refit.model.identity.labels
    checks = target_checks(goal, on_answers, correct, classes, answers.independent_share)
    missed = [check for check in checks if check.verdict == "missed"]
    if missed and goal.review_budget is None:
        warn(
            f"{missed[0].errors.value:.0%} of the {missed[0].accepted:,} accepted predictions that "
            "you checked were wrong or skipped, which misses the target, so more are flagged"
        )
        return False
    if refit.calibrated.rule.threshold.guaranteed:
        if goal.guarantee_cost == 1:
            return False
        warn(
            f"a new fit would have a guarantee, but flag {flagged:,} more images; to take it, add "
            "--guarantee-cost 100%"
        )
    return True


def _extends(refit: FittedDetector, earlier: FittedDetector) -> bool:
    """Tell whether the fit has the model, classes and settings, and every label of `earlier`."""
    ours, theirs = (
        (each.model.identity.shared(), each.model.inputs, each.request, each.calibrated.goal)
        for each in (refit, earlier)
    )
    return ours == theirs and refit.remembered_labels() >= earlier.remembered_labels()


def _flagged(calibrated: CalibratedMethod, images: Images) -> int:
    return int((~accepted_in_batch(calibrated, images)[0].accept).sum())
