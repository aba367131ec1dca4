"""Decide when a review has finished its batch, so that a new fit must not flag it again.

A review leaves the accepted images, whose cautious errors add up to just the target. Their
confidences are close together, so any noise in a new fit can flag many of them. The earlier
detector's predictions were within the target, and labels for some of them only remove errors.
"""

import numpy as np

from misd.classifier import Classifier, Images, joined_images
from misd.detector.evaluation import target_checks
from misd.detector.labels import LabelledSet, Role
from misd.detector.prediction import FittedDetector
from misd.detector.verdicts import accepted_in_batch
from misd.errors import warn
from misd.inputs.merging import directions
from misd.views import INNER

_ROUNDING = 1e-3


def should_keep(
    earlier: FittedDetector, refit: FittedDetector, given: LabelledSet, rest: Images
) -> bool:
    """Tell whether `earlier` should go on predicting, since all that it flagged has a label.

    `given` has the labelled and the skipped images, and `rest` has the others of the batch.
    """
    if not (len(rest) and earlier.calibrated.rule.held_out.is_checked and _extends(refit, earlier)):
        return False
    if not given.in_batch.any():
        return False  # Nobody has reviewed this batch.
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
    if_kept, drift = accepted_in_batch(earlier.calibrated, rest)
    if drift and not if_kept.accept.all():
        return False  # Under drift, the safest images change with what is left of the batch.
    flagged = (~accepted_in_batch(refit.calibrated, rest)[0].accept).sum()
    if flagged <= (~if_kept.accept).sum():
        return False

    correct, classes = on_answers.output.prediction == answers.labels, refit.model.identity.labels
    checks = target_checks(goal, on_answers, correct, classes, answers.independent_share)
    missed = [check for check in checks if check.verdict == "missed"]
    # A detector does not remember skipped images, so they look new when a fit is repeated.
    is_repeated = is_skipped.all() and len(answers) <= earlier.calibrated.summary.skipped
    if missed and not is_repeated and goal.review_budget is None:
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
    """Tell whether the fit has every label of `earlier`, and differs only by labels to train on."""
    return (
        _setup(refit) == _setup(earlier)
        and _have_same_text(refit.model.classifier, earlier.model.classifier)
        and refit.remembered_labels() >= earlier.remembered_labels()
    )


def _setup(detector: FittedDetector) -> tuple[object, ...]:
    """Return the detector's model, classes and settings, and its number of calibration images."""
    model, goal = detector.model, detector.calibrated.goal
    calibration = (detector.remembered.roles == Role.CALIBRATION).sum()
    return model.identity.shared(), model.inputs, detector.request, goal, calibration


def _have_same_text(ours: Classifier, theirs: Classifier) -> bool:
    """Compare the classes' embeddings, since a user's own file need not name its prompt."""
    if ours.has_text and theirs.has_text:
        return np.allclose(ours.unit_text, theirs.unit_text, atol=_ROUNDING)
    return ours.has_text == theirs.has_text
