"""From labelled embeddings to what a detector runs: a method, a recalibration and a threshold."""

from dataclasses import dataclass, replace
from math import nan

import numpy as np

from misd.arrays import Floats, Ints, log_odds
from misd.classifier import Images
from misd.datasets.sampling import validation_rows
from misd.detection.cross_validation import fitted, out_of_fold, with_shots
from misd.detection.thresholds import Goal, blind, certified, estimated, unguaranteed
from misd.errors import MisdError
from misd.method import Method, Scores, Task, checked_scores, predictions
from misd.metrics.ranking import ranking_metrics
from misd.metrics.recalibration import Recalibration, fit_recalibration
from misd.metrics.selective import Threshold, fewest_rows

HELD_OUT_SHARE = 1 / 3
_LEAST_SHOTS_TO_SPARE = 12
"""A class, on average. With fewer, holding rows out would cost more than a guarantee is worth."""
_LEAST_OF_EACH_OUTCOME = 5


@dataclass(frozen=True)
class Summary:
    """What cross-validation found. NaN where there were too few labels to tell."""

    labelled: int
    unlabelled: int
    cross_validated: int = 0
    accuracy: float = nan
    auroc: float = nan
    zero_shot_accuracy: float = nan
    zero_shot_auroc: float = nan
    shots_accuracy: float = nan
    keeps_predictions: bool = True


@dataclass(frozen=True, eq=False)
class Policy:
    name: str
    method: Method
    recalibration: Recalibration | None
    threshold: Threshold
    """On the confidence."""
    summary: Summary

    def apply(self, images: Images) -> tuple[Ints, Floats]:
        """The predictions, and the probability that each is right."""
        scores = checked_scores(self.method, images)
        return predictions(scores, images), _confidence(scores, self.recalibration)


def _confidence(scores: Scores, recalibration: Recalibration | None) -> Floats:
    if recalibration is not None:
        return recalibration(scores.score)
    if scores.confidence is None:
        raise MisdError("this method gives no probability; it needs two labelled images a class")
    return scores.confidence


def fit_policy(
    name: str,
    task: Task,
    goal: Goal,
    keep_predictions: bool,
    calibration: tuple[Images, Ints] | None = None,
) -> Policy:
    """A guarantee needs rows that nothing was fitted on: `calibration`, or a part of the shots."""
    if calibration is not None:
        return _held_to(_fit(name, task, goal, keep_predictions), *calibration, goal)
    held_out = validation_rows(len(task.labels), task.seed, HELD_OUT_SHARE)
    least = fewest_rows(goal.target_error, goal.delta)
    if not len(task.labels):
        why = "there are no labels to check it against"
    elif held_out.sum() < least:
        why = f"{len(task.labels)} labelled images are too few to hold out enough for one, which "
        why += f"takes at least {least} accepted images that the fit has not seen"
    else:
        why = f"holding images out would leave a class fewer than {_LEAST_SHOTS_TO_SPARE} to fit on"
    can_spare = (~held_out).sum() >= _LEAST_SHOTS_TO_SPARE * len(np.unique(task.labels))
    if goal.review_budget is None and held_out.sum() >= least and can_spare:
        policy = _fit(name, with_shots(task, ~held_out), goal, keep_predictions)
        prediction, confidence = policy.apply(task.shots[held_out])
        if (cut := certified(confidence, prediction == task.labels[held_out], goal)).guaranteed:
            summary = replace(policy.summary, labelled=len(task.labels))
            return replace(policy, threshold=cut, summary=summary)
        why = cut.explanation
    policy = _fit(name, task, goal, keep_predictions)
    return replace(policy, threshold=unguaranteed(policy.threshold, goal, why))


def _held_to(policy: Policy, images: Images, labels: Ints, goal: Goal) -> Policy:
    prediction, confidence = policy.apply(images)
    cut = certified(confidence, correct := prediction == labels, goal)
    if goal.review_budget is not None or not cut.guaranteed:
        estimate = estimated(confidence, correct, goal, "calibration")
        cut = unguaranteed(estimate, goal, cut.explanation)
    return replace(policy, threshold=cut)


def _fit(name: str, task: Task, goal: Goal, keep_predictions: bool) -> Policy:
    summary = Summary(len(task.labels), len(task.unlabelled))
    # A class's only shot cannot be left out without changing the problem.
    judged = np.bincount(task.labels)[task.labels] > 1
    if not judged.any():
        method = fitted(name, task)
        scores = checked_scores(method, task.unlabelled if len(task.unlabelled) else task.shots)
        return Policy(name, method, None, blind(_confidence(scores, None), goal), summary)

    labels, images = task.labels[judged], task.shots[judged]
    trials = out_of_fold(name, task, judged)
    accuracy = {key: float(np.mean(trial.prediction == labels)) for key, trial in trials.items()}
    name = name if keep_predictions else max(accuracy, key=accuracy.__getitem__)
    keeps = bool(np.all(trials[name].prediction == images.prediction))
    if keep_predictions and not keeps:
        raise MisdError(f"{name} changes predictions; drop it, or drop --keep-predictions")
    method = fitted(name, task)
    scores, correct = trials[name], np.asarray(trials[name].prediction == labels)
    plain = ranking_metrics(log_odds(images.logits, images.prediction), images.prediction == labels)
    summary = replace(
        summary,
        cross_validated=len(labels),
        accuracy=accuracy[name],
        auroc=ranking_metrics(scores.score, correct)["auroc"],
        zero_shot_accuracy=plain["accuracy"],
        zero_shot_auroc=plain["auroc"],
        shots_accuracy=accuracy.get(method.shared_fit.classifier, nan)
        if method.shared_fit
        else nan,
        keeps_predictions=keeps,
    )
    # With hardly a mistake to learn from, the method's own probability is the better one.
    enough = min(correct.sum(), (~correct).sum()) >= _LEAST_OF_EACH_OUTCOME
    wanted = enough or scores.confidence is None
    recalibration = fit_recalibration(scores.score, correct) if wanted else None
    cut = estimated(_confidence(scores, recalibration), correct, goal, "cross-validated")
    return Policy(name, method, recalibration, cut, summary)
