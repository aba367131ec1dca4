"""From labelled embeddings to what a detector runs: a method, a recalibration and a threshold."""

import warnings
from dataclasses import dataclass, replace
from math import nan

import numpy as np

from misd.arrays import Flags, Floats, Ints, log_odds
from misd.classifier import Images
from misd.errors import MisdError, MisdWarning
from misd.method import Method, Scores, Task, checked_scores, predictions
from misd.methods.second_opinion import SecondOpinion
from misd.metrics import selective
from misd.metrics.ranking import ranking_metrics
from misd.metrics.recalibration import Recalibration, fit_recalibration
from misd.registry import make_method
from misd.sampling import folds, validation_rows

HELD_OUT_SHARE = 1 / 3
_LEAST_SHOTS_TO_SPARE = 12
"""A class, on average. With fewer, holding rows out would cost more than a guarantee is worth."""
_LEAST_OF_EACH_OUTCOME = 5


@dataclass(frozen=True)
class Goal:
    target_error: float = 0.05
    review_budget: float | None = None
    """Where given, it is used in place of the target."""
    delta: float = 0.1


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
    threshold: selective.Threshold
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
    could_certify = held_out.sum() >= selective.fewest_rows(goal.target_error, goal.delta)
    can_spare = (~held_out).sum() >= _LEAST_SHOTS_TO_SPARE * len(np.unique(task.labels))
    why = f"{len(task.labels)} labelled images are too few to hold out enough for one"
    if goal.review_budget is None and could_certify and can_spare:
        fitted = _fit(name, _rows(task, ~held_out), goal, keep_predictions)
        prediction, confidence = fitted.apply(task.shots[held_out])
        cut = _certified(confidence, prediction == task.labels[held_out], goal)
        if cut.guaranteed:
            summary = replace(fitted.summary, labelled=len(task.labels))
            return replace(fitted, threshold=cut, summary=summary)
        why = cut.explanation
    elif could_certify:
        why = f"holding images out would leave a class fewer than {_LEAST_SHOTS_TO_SPARE} to fit on"
    elif len(task.labels):
        least = selective.fewest_rows(goal.target_error, goal.delta)
        why += f", which takes at least {least} accepted images that the fit has not seen"
    else:
        why = "there are no labels to check it against"
    policy = _fit(name, task, goal, keep_predictions)
    return policy if goal.review_budget is not None else _unguaranteed(policy, why)


def _certified(confidence: Floats, correct: Flags, goal: Goal) -> selective.Threshold:
    return selective.threshold_for_risk(confidence, correct, goal.target_error, goal.delta)


def _held_to(policy: Policy, images: Images, labels: Ints, goal: Goal) -> Policy:
    prediction, confidence = policy.apply(images)
    correct = prediction == labels
    if goal.review_budget is None and (cut := _certified(confidence, correct, goal)).guaranteed:
        return replace(policy, threshold=cut)
    policy = replace(policy, threshold=_estimated(confidence, correct, goal, "calibration"))
    return policy if goal.review_budget is not None else _unguaranteed(policy, cut.explanation)


def _unguaranteed(policy: Policy, why: str) -> Policy:
    explanation = f"{policy.threshold.explanation}. No guarantee: {why}"
    return replace(policy, threshold=replace(policy.threshold, explanation=explanation))


def _rows(task: Task, rows: Flags) -> Task:
    return replace(task, shots=task.shots[rows], labels=task.labels[rows])


def _fitted(name: str, task: Task) -> Method:
    method = make_method(name)
    if "second encoder" in method.sees:
        raise MisdError(f"{name} needs a second encoder, which only the benchmark runs")
    if "labels" not in method.sees:
        task = _rows(task, np.zeros(len(task.labels), bool))
    elif not len(task.labels):
        raise MisdError(f"{name} needs labelled images; without them, use label-free")
    if "unlabelled" not in method.sees:
        task = replace(task, unlabelled=task.unlabelled[:0])
    method.fit(task)
    return method


def _fit(name: str, task: Task, goal: Goal, keep_predictions: bool) -> Policy:
    summary = Summary(len(task.labels), len(task.unlabelled))
    # A class's only shot cannot be left out without changing the problem.
    judged = np.bincount(task.labels)[task.labels] > 1
    if not judged.any():
        method = _fitted(name, task)
        return Policy(name, method, None, _blind_threshold(method, task, goal), summary)

    labels, images = task.labels[judged], task.shots[judged]
    trials = _cross_validate(name, task, judged)
    accuracy = {key: float(np.mean(trial.prediction == labels)) for key, trial in trials.items()}
    name = name if keep_predictions else max(accuracy, key=accuracy.__getitem__)
    keeps = bool(np.all(trials[name].prediction == images.prediction))
    if keep_predictions and not keeps:
        raise MisdError(f"{name} changes predictions; drop it, or drop --keep-predictions")
    scores, correct = trials[name], np.asarray(trials[name].prediction == labels)
    plain = ranking_metrics(log_odds(images.logits, images.prediction), images.prediction == labels)
    summary = replace(
        summary,
        cross_validated=len(labels),
        accuracy=accuracy[name],
        auroc=ranking_metrics(scores.score, correct)["auroc"],
        zero_shot_accuracy=plain["accuracy"],
        zero_shot_auroc=plain["auroc"],
        shots_accuracy=accuracy.get("shot-classifier", nan),
        keeps_predictions=keeps,
    )
    # With hardly a mistake to learn from, the method's own probability is the better one.
    enough = min(correct.sum(), (~correct).sum()) >= _LEAST_OF_EACH_OUTCOME
    wanted = enough or scores.confidence is None
    recalibration = fit_recalibration(scores.score, correct) if wanted else None
    cut = _estimated(_confidence(scores, recalibration), correct, goal, "cross-validated")
    return Policy(name, _fitted(name, task), recalibration, cut, summary)


def _cross_validate(name: str, task: Task, judged: Flags) -> dict[str, Scores]:
    """Out-of-fold scores. The second opinion also answers as a classifier, from the same fits."""
    fold = np.where(judged, folds(task.labels, 10 if len(judged) <= 1000 else 5, task.seed), -1)
    parts: dict[str, list[Scores]] = {}
    for index in np.unique(fold[judged]):
        with warnings.catch_warnings(action="ignore", category=MisdWarning):
            method = _fitted(name, _rows(task, fold != index))
        scores = checked_scores(method, task.shots[fold == index])
        parts.setdefault(name, []).append(scores)
        if type(method) is SecondOpinion and scores.logits is not None:
            own = Scores.of_logits(scores.logits, scores.logits.argmax(1))
            parts.setdefault("shot-classifier", []).append(own)
    back = np.argsort(np.argsort(fold[judged], kind="stable"))

    def joined(each: list[Scores], field: str) -> np.ndarray | None:
        arrays = [getattr(scores, field) for scores in each]
        return None if arrays[0] is None else np.concatenate(arrays)[back]

    fields = ("score", "prediction", "confidence")
    return {key: Scores(*(joined(each, f) for f in fields)) for key, each in parts.items()}  # type: ignore[arg-type]


def _estimated(confidence: Floats, correct: Flags, goal: Goal, kind: str) -> selective.Threshold:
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
        value = min(value, np.nextafter(max(confidence.max(), 1 - goal.target_error), 2))
        aim = f"It aims at {100 * goal.target_error:g}% errors among the accepted"
    accepted = correct[confidence >= value]
    coverage, risk = len(accepted) / len(correct), 1 - accepted.mean() if len(accepted) else nan
    seen = (
        f"it accepts {len(accepted)} of {len(correct)} {kind} images, {(~accepted).sum()} wrongly"
    )
    return selective.Threshold(float(value), coverage, float(risk), False, f"{aim}: {seen}")


def _blind_threshold(method: Method, task: Task, goal: Goal) -> selective.Threshold:
    """With nothing to cross-validate, the method's own probability must be taken at its word."""
    images = task.unlabelled if len(task.unlabelled) else task.shots
    confidence = _confidence(checked_scores(method, images), None)
    value, aim = 1 - goal.target_error, "It takes the method's own probability at its word"
    if goal.review_budget is not None:
        unknown = np.ones(len(confidence), bool)
        value = selective.threshold_for_budget(confidence, unknown, goal.review_budget).value
        aim = f"It sends {100 * goal.review_budget:g}% of these images to review, with no guarantee"
    return selective.Threshold(value, float(np.mean(confidence >= value)), nan, False, aim)
