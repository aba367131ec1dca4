"""Fit a method, and calibrate its confidence and its cuts by cross-validation.

Where no label can be held out, unlabelled images do it. An overconfident model mostly errs by
giving some classes the images of others, so once the predicted classes are evened out, the
probability left to its predictions is close to their accuracy.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf, log, nan

import numpy as np

from misd.arrays import (
    Flags,
    Floats,
    Ints,
    evenly_spaced,
    log_odds,
    most_rows,
    pick,
    softmax,
    systematic_sample,
)
from misd.detector import rehearsal
from misd.detector.labels import LabelCheck, LabelledSet, Role
from misd.detector.novelty import Familiarity, Novelty, UnknownClasses
from misd.detector.rehearsal import Outputs
from misd.detector.rule import DecisionRule, MethodOutput, PredictionSets, Summary
from misd.detector.thresholds import Goal
from misd.errors import MisdError
from misd.kit.fitting import fitted
from misd.kit.registry import find_method
from misd.learning.soft_labels import evening_offsets, sample_of
from misd.method import Task
from misd.metrics.ranking import ranking_metrics
from misd.metrics.recalibration import fit_recalibration
from misd.metrics.selective import Threshold
from misd.runtime.hardware import reuse_freed_memory

_FEWEST_AUDIT_ROWS, AUDIT_ALONE_FROM = 30, 100
_FEWEST_OF_EACH_OUTCOME, _FEWEST_FOR_NOVELTY = 5, 6
_FEWEST_UNLABELLED, _FEWEST_A_CLASS, _ENOUGH_UNLABELLED, _MOST_UNLABELLED = 30, 3, 3000, 6000
_NOT_CHOSEN_YET = Threshold(inf, 0.0, nan, False, "")


@dataclass(frozen=True, eq=False)
class _Part:
    """Held-out predictions that stand for one part of the stream."""

    output: MethodOutput
    labels: Ints
    share: float


def calibrate(
    name: str, task: Task, goal: Goal, keep_predictions: bool, rows: LabelledSet, check: LabelCheck
) -> DecisionRule:
    """The rule has estimated thresholds. `task` gives the unlabelled images and the seed."""
    reuse_freed_memory()
    fold, trains = rehearsal.folds_of(rows, task.seed), ~check.suspect
    taught, classes = rows[trains], np.unique(rows.labels[(fold >= 0) & (rows.labels >= 0)])
    if goal.unknown_share and len(classes) < 3:
        raise MisdError(
            "--unknown-share needs at least three classes with two labelled images each"
        )
    if not len(classes):
        return _calibrate_without_labels(name, task, taught, goal, keep_predictions)

    # Cross-validate, choose what predicts, and fit that on all the rows.
    believed = ~check.excused[fold >= 0]
    outputs = [each[believed] for each in rehearsal.out_of_fold(name, task, rows, fold, trains)]
    judged = rows[fold >= 0][believed]
    name, outputs, summary = _auditor_or_classifier(name, judged, outputs, keep_predictions)
    method, novelty = (
        fitted(find_method(name), taught.as_shots(task)),
        Novelty.fit(taught.images, taught.labels),
    )
    rule = DecisionRule(name, method, None, _NOT_CHOSEN_YET, summary, novelty=novelty)

    # Stand in for the images that cross-validation cannot show, by hiding whole classes.
    counts, is_fair = _rows_that_count(judged, outputs[0])
    judged, outputs = judged[counts], [output[counts] for output in outputs]
    shotless_share = _share_without_shots(rows, fold, judged)
    unlisted_share = max(goal.unknown_share - float(np.mean(judged.labels < 0)), 0)
    can_hide = len(np.unique(taught.labels[taught.labels >= 0])) > 1
    shotless: Sequence[_Part | None] = [None] * len(outputs)
    unlisted = shotless
    if shotless_share and can_hide:
        hidden, labels = rehearsal.on_hidden_classes(name, task, taught, unlisted=False)
        shotless = [_Part(each, labels, shotless_share * (1 - unlisted_share)) for each in hidden]
    if goal.unknown_share:
        hidden, labels = rehearsal.on_hidden_classes(name, task, taught, unlisted=True)
        unlisted = [_Part(each, np.full(len(labels), -1), unlisted_share) for each in hidden]

    rules = [
        _calibrated(rule, goal, judged, is_fair, taught, keep_predictions, *parts)
        for parts in zip(outputs, shotless, unlisted, strict=True)
    ]
    if shotless_share and not can_hide:  # nothing tells how it does on the other classes
        rules = [
            replace(r, held_out=replace(r.held_out, correct=None)) for r in rules if r.held_out
        ]
    rule = _as_one(rules).aiming_at(goal)
    card = rule.decide(outputs[0]).scorecard(
        judged.labels, "cross-validated", judged.independent_share
    )
    return replace(rule, scorecard=card if is_fair else None)


def _as_one(rules: list[DecisionRule]) -> DecisionRule:
    return replace(rules[0], without_inner=rules[1] if len(rules) > 1 else None)


def _auditor_or_classifier(
    name: str, rows: LabelledSet, outputs: Outputs, keep_predictions: bool
) -> tuple[str, Outputs, Summary]:
    """An auditor with a `shared_fit` gives way to its classifier, if that is right more often."""
    options, roles = {name: outputs}, find_method(name).shared_fit
    if roles and roles.auditor == name:
        options[roles.classifier] = [output.as_classifier() for output in outputs]
    accuracy = {key: float(np.mean(o[0].prediction == rows.labels)) for key, o in options.items()}
    name = name if keep_predictions else max(accuracy, key=accuracy.__getitem__)
    keeps = rows.images.has_logits and np.all(options[name][0].prediction == rows.images.prediction)
    if keep_predictions and not keeps:
        raise MisdError(f"{name} changes predictions; drop it, or drop --keep-predictions")
    return name, options[name], Summary(0, 0, keeps_predictions=bool(keeps))


def _rows_that_count(rows: LabelledSet, output: MethodOutput) -> tuple[Flags, bool]:
    """Those to calibrate on, and whether they are a fair sample of the stream."""
    audit, known = rows.roles == Role.AUDIT, rows.labels >= 0
    # A folder of images of no class does not tell how frequent they are. An audit does.
    plain = known & (rows.roles == Role.PLAIN)
    fair = audit if audit.sum() >= AUDIT_ALONE_FROM else audit | plain
    is_fair = bool(fair.sum() >= _FEWEST_AUDIT_ROWS or plain.any() or not rows.has_chosen)
    if not is_fair and output.confidence is None:
        raise MisdError(
            "this method gives no probability, and chosen rows cannot calibrate it; it needs "
            f"{_FEWEST_AUDIT_ROWS} audit rows, or plain labelled images"
        )
    return fair if is_fair and (fair & known).any() else known, is_fair


def _share_without_shots(rows: LabelledSet, fold: Ints, judged: LabelledSet) -> float:
    """Of the stream, from classes with too few labels to cross-validate. Only an audit shows it."""
    if judged.is_audit:
        return float(np.mean(fold[rows.roles == Role.AUDIT] < 0))
    checked = np.unique(rows.labels[(fold >= 0) & (rows.labels >= 0)])
    return 1 - len(checked) / rows.images.classifier.class_count


def _calibrated(
    rule: DecisionRule,
    goal: Goal,
    rows: LabelledSet,
    is_fair: bool,
    taught: LabelledSet,
    keep_predictions: bool,
    output: MethodOutput,
    shotless: _Part | None,
    unlisted: _Part | None,
) -> DecisionRule:
    """With all but its thresholds. `output` is of `rows`, out of fold."""
    known, worth = rows.labels >= 0, rows.independent_share
    others = [part for part in (shotless, unlisted) if part]
    parts = [_Part(output, rows.labels, 1 - sum(part.share for part in others)), *others]
    stream = MethodOutput.joined([part.output for part in parts])
    labels = np.concatenate([part.labels for part in parts])
    weights = np.concatenate([_weights(part, evenly=not rows.is_audit) for part in parts], axis=1)
    correct = stream.prediction == labels

    if known.sum() >= _FEWEST_FOR_NOVELTY:
        has_none = ~np.isin(np.arange(output.log_p.shape[1]), taught.labels)
        usual = Familiarity.fit(
            output.signs[known], worth, has_none, shotless.output.signs if shotless else None
        )
        usual = usual.expecting(
            _resampled(usual.novelty(stream.signs, stream.prediction), weights[0])
        )
        rule = replace(rule, familiarity=replace(usual, discounts=True))
    if is_fair:
        # With a stated share of unknown classes, `UnknownClasses` allows for images of no class.
        learnt = (labels >= 0) | (not goal.unknown_share)
        rule = _recalibrated(rule, stream[learnt], correct[learnt], weights[0, learnt])
        rule = replace(rule, summary=_with_estimates(rule.summary, rows, rule.discounted(output)))
    if unlisted:
        both = MethodOutput.joined([output[known], unlisted.output])
        is_known = np.arange(len(both)) < known.sum()
        unknown = UnknownClasses.fit(both.score, both.signs, is_known, goal.unknown_share)
        rule = replace(rule, unknown_classes=unknown)
    sets = PredictionSets.fit(output[known], rows.labels[known], goal.coverage, keep_predictions)
    basis = "cross-validated" + " and held-out-class" * bool(others)
    return replace(
        rule,
        sets=replace(sets, is_conformal=sets.is_conformal and is_fair),
        held_out=rule.decide(stream).held_out(
            correct, weights, basis, int((taught.labels >= 0).sum()), worth=worth
        ),
    )


def _weights(part: _Part, evenly: bool) -> Floats:
    """In a stream like the labelled images and, since folder sizes say nothing, an even one."""
    _, place, sizes = np.unique(part.labels, return_inverse=True, return_counts=True)
    streams = [np.full(len(place), 1 / len(place))]
    if evenly:  # images of no class keep their share
        known = part.labels >= 0
        classes = max(len(np.unique(part.labels[known])), 1)
        streams.append(np.where(known, known.mean() / classes / sizes[place], streams[0]))
    return part.share * np.array(streams)


def _resampled(values: Floats, weights: Floats) -> Floats:
    order = np.argsort(values)
    places = (evenly_spaced(len(values), len(values)) + 0.5) / len(values) * weights.sum()
    return values[order][np.searchsorted(weights[order].cumsum(), places)]


def _recalibrated(
    rule: DecisionRule, output: MethodOutput, correct: Flags, weights: Floats
) -> DecisionRule:
    # With hardly a mistake to learn from, the method's own probability is the better one.
    enough = min(correct.sum(), (~correct).sum()) >= _FEWEST_OF_EACH_OUTCOME
    if not enough and output.confidence is not None:
        return rule
    return replace(
        rule, recalibration=fit_recalibration(rule.discounted(output).score, correct, weights)
    )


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


def _calibrate_without_labels(
    name: str, task: Task, rows: LabelledSet, goal: Goal, keep_predictions: bool
) -> DecisionRule:
    """Or with one label a class, which leaves none to hold out."""
    task, classes = rows.as_shots(task), task.classifier.class_count
    roles, keeps = find_method(name).shared_fit, task.shots.has_logits
    if roles and len(task.labels) and not keep_predictions:
        name, keeps = roles.classifier, False
    summary = Summary(0, 0, keeps_predictions=keeps)
    rule = DecisionRule(name, fitted(find_method(name), task), None, _NOT_CHOSEN_YET, summary)
    images = task.unlabelled if len(task.unlabelled) else task.shots
    images = sample_of(images, min(_MOST_UNLABELLED, most_rows(classes)))
    outputs = rehearsal.outputs_of(rule.method, None, images)
    guessed = LabelledSet.plain(images, outputs[0].log_p.argmax(1)).without_copies()[0]
    if len(task.unlabelled) and len(guessed) >= _FEWEST_UNLABELLED:
        outputs = rehearsal.joined(_unlabelled_folds(name, task, guessed, rows))
        familiar = _with_negatives(guessed, rows)
        rule = replace(
            rule,
            novelty=Novelty.fit(familiar.images, familiar.labels),
            familiarity=Familiarity.fit(outputs[0].signs, 1, np.zeros(classes, bool), None),
        )
    rules = [_evened_out(rule, each, len(task.labels), goal, keep_predictions) for each in outputs]
    if not len(task.unlabelled):  # it has only seen itself answer for its own shots
        sets = PredictionSets(
            log((1 - goal.coverage) / classes), goal.coverage, False, keep_predictions
        )
        rules = [replace(r, sets=sets, held_out=r.held_out[:0]) for r in rules if r.held_out]
    return _as_one(rules).aiming_at(goal)


def _evened_out(
    rule: DecisionRule, output: MethodOutput, labels: int, goal: Goal, keep_predictions: bool
) -> DecisionRule:
    truth = np.exp(output.log_p)
    if rule.familiarity and len(output) >= _FEWEST_A_CLASS * truth.shape[1]:
        hopeful = float(pick(truth, output.prediction).mean())
        truth = softmax(output.log_p + evening_offsets(output.log_p.astype(float), 1))
        chance = pick(truth, output.prediction)
        correct, expected = systematic_sample(chance, output.score), float(chance.mean())
        rule = replace(
            rule,
            recalibration=fit_recalibration(output.score, correct),
            summary=replace(rule.summary, expected_accuracy=expected, hopeful_accuracy=hopeful),
        )
    return replace(
        rule,
        held_out=rule.decide(output).held_out(
            None, np.ones((1, len(output))), "unlabelled", labels
        ),
        sets=PredictionSets.expected(output.log_p, truth, goal.coverage, keep_predictions),
    )


def _unlabelled_folds(
    name: str, task: Task, guessed: LabelledSet, rows: LabelledSet
) -> Iterator[Outputs]:
    fold = np.arange(len(guessed)) % 5
    for index in range(5):
        if (fold < index).sum() < _ENOUGH_UNLABELLED:
            others, held_out = guessed[fold != index], guessed.images[fold == index]
            smaller = replace(task, unlabelled=others.images)
            yield rehearsal.trial(name, smaller, _with_negatives(others, rows), held_out)


def _with_negatives(guessed: LabelledSet, rows: LabelledSet) -> LabelledSet:
    negatives = rows[rows.labels < 0]
    features = np.r_[guessed.images.features, negatives.images.features]
    images = guessed.images.classifier.see(features)
    return LabelledSet.plain(images, np.r_[guessed.labels, negatives.labels])
