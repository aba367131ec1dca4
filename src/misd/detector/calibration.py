"""Fit a method, and calibrate its confidence and its cuts by cross-validation.

Where no label can be held out, unlabelled images do it. An overconfident model mostly errs by
giving some classes the images of others, so once the predicted classes are evened out, the
probability left to its predictions is close to their accuracy.
"""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from math import inf, nan

import numpy as np

from misd.arrays import (
    Flags,
    Ints,
    evenly_spaced,
    log_odds,
    most_rows,
    pick,
    softmax,
    systematic_sample,
)
from misd.classifier import Classifier, Images
from misd.detector.labels import LabelCheck, LabelledSet, Role
from misd.detector.novelty import Familiarity, Novelty, UnknownClasses
from misd.detector.prediction import DecisionRule, Goal, MethodOutput, PredictionSets, Summary
from misd.detector.thresholds import estimated, rows_for_guarantee, unchecked
from misd.errors import MisdError, MisdWarning
from misd.kit.fitting import fitted
from misd.kit.registry import find_method
from misd.learning.soft_labels import evening_offsets, sample_of
from misd.method import Task
from misd.metrics.ranking import ranking_metrics
from misd.metrics.recalibration import fit_recalibration
from misd.metrics.selective import Threshold

FEWEST_AUDIT_ROWS, _AUDIT_ALONE_FROM = 30, 100
_FEWEST_OF_EACH_OUTCOME, _FEWEST_FOR_NOVELTY = 5, 6
_MANY_ROWS, _MANY_CLASSES = 1000, 40
"""From here on, 5 folds take the place of 10."""
_FEWEST_UNLABELLED, _FEWEST_A_CLASS, _ENOUGH_UNLABELLED, _MOST_UNLABELLED = 30, 3, 3000, 6000
_NOT_CHOSEN_YET = Threshold(inf, 0.0, nan, False, "")


def calibrate(
    name: str, task: Task, goal: Goal, keep_predictions: bool, rows: LabelledSet, check: LabelCheck
) -> DecisionRule:
    """The rule has an estimated threshold. `task` gives the unlabelled images and the seed."""
    fold, trains = folds_of(rows, task.seed), ~check.suspect
    taught, classes = rows[trains], np.unique(rows.labels[(fold >= 0) & (rows.labels >= 0)])
    if goal.unknown_share and len(classes) < 3:
        raise MisdError("an unknown share takes three classes with two labelled images each")
    if not len(classes):
        return _calibrate_without_labels(name, task, taught, goal, keep_predictions)

    output, believed = out_of_fold(name, task, rows, fold, trains), ~check.excused[fold >= 0]
    judged, output = rows[fold >= 0][believed], output[believed]
    name, output, summary = _auditor_or_classifier(name, judged, output, keep_predictions)
    method = fitted(find_method(name), taught.as_shots(task))
    novelty = Novelty.fit(taught.images, taught.labels)
    rule = DecisionRule(name, method, None, _NOT_CHOSEN_YET, summary, novelty=novelty)

    counts, is_fair = _rows_that_count(judged, output)
    judged, output = judged[counts], output[counts]
    known = judged.labels >= 0
    if is_fair:
        rule = _recalibrated(rule, judged, output, goal)
    sets = PredictionSets.fit(output[known], judged.labels[known], goal.coverage, keep_predictions)
    rule = replace(rule, sets=replace(sets, is_conformal=sets.is_conformal and is_fair))
    return _with_cuts(rule, task, taught, judged, output, goal, is_fair)


def folds_of(rows: LabelledSet, seed: int) -> Ints:
    return rows.folds(10 if len(rows) <= _MANY_ROWS else 5, seed)


def out_of_fold(
    name: str, task: Task, rows: LabelledSet, fold: Ints, trains: Flags
) -> MethodOutput:
    """On the rows that have a fold, in their order."""
    parts = []
    for index in np.unique(fold[fold >= 0]):
        others = rows[trains & (fold != index)]
        parts.append(_trial(name, others.as_shots(task), others, rows.images[fold == index]))
    return MethodOutput.joined(parts)[np.argsort(np.argsort(fold[fold >= 0], kind="stable"))]


def _trial(name: str, task: Task, familiar: LabelledSet, held_out: Images) -> MethodOutput:
    with warnings.catch_warnings(action="ignore", category=MisdWarning):  # the real fit warns
        method = fitted(find_method(name), task)
    return MethodOutput.of(method, Novelty.fit(familiar.images, familiar.labels), held_out)


def _on_hidden_classes(name: str, task: Task, rows: LabelledSet, unnamed: bool) -> MethodOutput:
    """On each class's rows, from a fit without its shots, and if `unnamed` without its name."""
    classes = np.random.default_rng(task.seed).permutation(np.unique(rows.labels[rows.labels >= 0]))
    parts, every = [], np.arange(task.classifier.class_count)
    folds = min(len(classes), 5 if len(classes) > _MANY_CLASSES else 10)
    for hidden in np.array_split(classes, folds):
        left = np.setdiff1d(every, hidden) if unnamed else every
        visible = rows[~np.isin(rows.labels, hidden)]
        labels = np.where(visible.labels < 0, -1, np.searchsorted(left, visible.labels))
        visible = replace(visible, images=_among(visible.images, left), labels=labels)
        smaller = visible.as_shots(replace(task, unlabelled=_among(task.unlabelled, left)))
        asked = _among(rows.images[np.isin(rows.labels, hidden)], left)
        output = _trial(name, smaller, visible, asked)
        log_p = np.full((len(asked), len(every)), -1e4, np.float32)
        log_p[:, left] = output.log_p
        parts.append(replace(output, prediction=left[output.prediction], log_p=log_p))
    return MethodOutput.joined(parts)


def _among(images: Images, classes: Ints) -> Images:
    """As a classifier that knows only these classes sees them."""
    whole, classifier = images.classifier, Classifier.without_text(len(classes))
    if whole.has_text:
        classifier = replace(whole, text_features=whole.text_features[classes])
    logits = None if images.own_logits is None else images.own_logits[:, classes]
    return classifier.see(images.features, logits=logits)


def _auditor_or_classifier(
    name: str, rows: LabelledSet, output: MethodOutput, keep_predictions: bool
) -> tuple[str, MethodOutput, Summary]:
    """An auditor with a `shared_fit` gives way to its classifier, if that is right more often."""
    outputs, roles = {name: output}, find_method(name).shared_fit
    if roles and roles.auditor == name:
        outputs[roles.classifier] = output.as_classifier()
    accuracy = {key: float(np.mean(o.prediction == rows.labels)) for key, o in outputs.items()}
    name = name if keep_predictions else max(accuracy, key=accuracy.__getitem__)
    keeps = rows.images.has_logits and np.all(outputs[name].prediction == rows.images.prediction)
    if keep_predictions and not keeps:
        raise MisdError(f"{name} changes predictions; drop it, or drop --keep-predictions")
    return name, outputs[name], Summary(0, 0, keeps_predictions=bool(keeps))


def _rows_that_count(rows: LabelledSet, output: MethodOutput) -> tuple[Flags, bool]:
    """Those to calibrate on, and whether they are a fair sample of the stream."""
    audit, known = rows.roles == Role.AUDIT, rows.labels >= 0
    # A folder of images of no class does not tell how frequent they are. An audit does.
    plain = known & (rows.roles == Role.PLAIN)
    fair = audit if audit.sum() >= _AUDIT_ALONE_FROM else audit | plain
    is_fair = bool(fair.sum() >= FEWEST_AUDIT_ROWS or plain.any() or not rows.has_chosen)
    if not is_fair and output.confidence is None:
        raise MisdError(
            "this method gives no probability, and chosen rows cannot calibrate it; it needs "
            f"{FEWEST_AUDIT_ROWS} audit rows, or plain labelled images"
        )
    return fair if is_fair and (fair & known).any() else known, is_fair


def _recalibrated(
    rule: DecisionRule, rows: LabelledSet, output: MethodOutput, goal: Goal
) -> DecisionRule:
    rule = replace(rule, summary=_with_estimates(rule.summary, rows, output))
    # With a stated share of unknown classes, `UnknownClasses` allows for images of no class.
    learnt = (rows.labels >= 0) | (not goal.unknown_share)
    correct = (output.prediction == rows.labels)[learnt]
    # With hardly a mistake to learn from, the method's own probability is the better one.
    enough = min(correct.sum(), (~correct).sum()) >= _FEWEST_OF_EACH_OUTCOME
    if enough or output.confidence is None:
        return replace(rule, recalibration=fit_recalibration(output.score[learnt], correct))
    return rule


def _with_estimates(summary: Summary, rows: LabelledSet, output: MethodOutput) -> Summary:
    ours, images = ranking_metrics(output.score, output.prediction == rows.labels), rows.images
    plain = {"accuracy": nan, "auroc": nan}
    if images.has_logits:
        score = log_odds(images.logits, images.prediction)
        plain = ranking_metrics(score, images.prediction == rows.labels)
    return replace(
        summary,
        cross_validated=len(rows),
        accuracy=ours["accuracy"],
        auroc=ours["auroc"],
        zero_shot_accuracy=plain["accuracy"],
        zero_shot_auroc=plain["auroc"],
        shots_accuracy=float(np.mean(output.log_p.argmax(1) == rows.labels)),
        independent_share=rows.independent_share,
    )


def _with_cuts(
    rule: DecisionRule,
    task: Task,
    taught: LabelledSet,
    rows: LabelledSet,
    output: MethodOutput,
    goal: Goal,
    is_fair: bool,
) -> DecisionRule:
    """The threshold and the cuts on novelty. `output` is of `rows`, out of fold."""
    known, stream, kind = rows.labels >= 0, output, "cross-validated"
    if share := goal.unknown_share:
        hidden = _on_hidden_classes(rule.name, task, taught, unnamed=True)
        both = MethodOutput.joined([output[known], hidden])
        is_known = np.arange(len(both)) < known.sum()
        unknown_classes = UnknownClasses.fit(both.score, both.signs, is_known, share)
        rule = replace(rule, unknown_classes=unknown_classes)
        wanted = max(round(known.sum() * share / (1 - share)) - (~known).sum(), 0)
        order = np.argsort(rule.decide(hidden).confidence)
        stream = MethodOutput.joined([output, hidden[order[evenly_spaced(len(order), wanted)]]])
        kind += " and held-out-class"
    correct = np.r_[output.prediction == rows.labels, np.zeros(len(stream) - len(rows), bool)]

    def with_threshold(rule: DecisionRule) -> DecisionRule:
        confidence = rule.decide(stream).confidence
        cut = estimated(confidence, correct, goal, kind) if is_fair else unchecked(confidence, goal)
        return replace(rule, threshold=cut)

    rule, worth = with_threshold(rule), rows.independent_share
    if known.sum() >= _FEWEST_FOR_NOVELTY:
        familiarity = _familiarity(rule, task, taught, output[known], worth)
        familiarity = familiarity.expecting(familiarity.novelty(stream.signs, stream.prediction))
        rule = with_threshold(replace(rule, familiarity=familiarity))
    needed = rows_for_guarantee(rule.decide(stream).confidence, goal, taught.has_chosen)
    card = rule.score(rule.decide(output), rows.labels, "cross-validated", worth)
    summary = replace(rule.summary, audit_needed=needed)
    return replace(rule, summary=summary, scorecard=card if is_fair else None)


def _familiarity(
    rule: DecisionRule, task: Task, taught: LabelledSet, known: MethodOutput, worth: float
) -> Familiarity:
    shotless, hidden = ~np.isin(np.arange(task.classifier.class_count), taught.labels), None
    if shotless.any() and (~shotless).sum() > 1 and taught.images.has_logits:
        hidden = _on_hidden_classes(rule.name, task, taught, unnamed=False).signs
    familiarity = Familiarity.fit(known.signs, worth, shotless, hidden)
    novelty = familiarity.novelty(known.signs, known.prediction)
    return familiarity.with_bar(novelty, rule.decide(known).confidence, rule.threshold.value)


def _calibrate_without_labels(
    name: str, task: Task, rows: LabelledSet, goal: Goal, keep_predictions: bool
) -> DecisionRule:
    task, classes = rows.as_shots(task), task.classifier.class_count
    summary = Summary(0, 0, keeps_predictions=task.shots.has_logits)
    rule = DecisionRule(name, fitted(find_method(name), task), None, _NOT_CHOSEN_YET, summary)
    images = task.unlabelled if len(task.unlabelled) else task.shots
    images = sample_of(images, min(_MOST_UNLABELLED, most_rows(classes)))
    output = rule.apply(images).output
    guessed = LabelledSet.plain(images, output.log_p.argmax(1)).without_copies()[0]
    truth = np.exp(output.log_p)
    if len(task.unlabelled) and len(guessed) >= _FEWEST_UNLABELLED:
        output = MethodOutput.joined([*_unlabelled_folds(name, task, guessed, rows)])
        truth = np.exp(output.log_p)
        if len(output) >= _FEWEST_A_CLASS * classes:
            hopeful = float(pick(truth, output.prediction).mean())
            truth = softmax(output.log_p + evening_offsets(output.log_p.astype(float), 1))
            chance = pick(truth, output.prediction)
            correct, expected = systematic_sample(chance, output.score), float(chance.mean())
            rule = replace(
                rule,
                recalibration=fit_recalibration(output.score, correct),
                summary=replace(summary, expected_accuracy=expected, hopeful_accuracy=hopeful),
            )
        familiar = _with_negatives(guessed, rows)
        rule = replace(
            rule,
            novelty=Novelty.fit(familiar.images, familiar.labels),
            familiarity=Familiarity.fit(output.signs, 1, np.zeros(classes, bool), None),
        )
    return replace(
        rule,
        threshold=unchecked(rule.decide(output).confidence, goal),
        sets=PredictionSets.expected(output.log_p, truth, goal.coverage, keep_predictions),
    )


def _unlabelled_folds(
    name: str, task: Task, guessed: LabelledSet, rows: LabelledSet
) -> Iterator[MethodOutput]:
    fold = np.arange(len(guessed)) % 5
    for index in range(5):
        if (fold < index).sum() < _ENOUGH_UNLABELLED:
            others, held_out = guessed[fold != index], guessed.images[fold == index]
            smaller = replace(task, unlabelled=others.images)
            yield _trial(name, smaller, _with_negatives(others, rows), held_out)


def _with_negatives(guessed: LabelledSet, rows: LabelledSet) -> LabelledSet:
    negatives = rows[rows.labels < 0]
    features = np.r_[guessed.images.features, negatives.images.features]
    images = guessed.images.classifier.see(features)
    return LabelledSet.plain(images, np.r_[guessed.labels, negatives.labels])
