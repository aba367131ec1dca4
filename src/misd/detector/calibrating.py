"""Fit a policy on labelled images, and set its probabilities and cuts by cross-validation."""

from dataclasses import replace
from math import nan

import numpy as np

from misd.arrays import Flags, log_odds
from misd.detector import cross_validation
from misd.detector.candidates import Candidates
from misd.detector.deciding import Policy, Summary
from misd.detector.familiarity import Familiarity, evenly
from misd.detector.labelled import Labelled, Role
from misd.detector.novelty import Novelty
from misd.detector.opinions import Opinion
from misd.detector.self_calibrating import FEWEST_FOR_NOVELTY, UNSET, self_calibrated
from misd.detector.strangers import Strangers
from misd.detector.thresholds import Goal, blind, estimated, rows_for_guarantee
from misd.detector.wrong_labels import LabelCheck
from misd.errors import MisdError
from misd.kit.registry import find_method
from misd.method import Task
from misd.metrics.ranking import ranking_metrics
from misd.metrics.recalibration import fit_recalibration

_LEAST_OF_EACH_OUTCOME = 5
FEWEST_AUDIT_ROWS, _AUDIT_ALONE_FROM = 30, 100


def calibrated(
    name: str, task: Task, rows: Labelled, check: LabelCheck, goal: Goal, keep_predictions: bool
) -> Policy:
    """`task` gives the unlabelled images and the seed."""
    fold, trains = cross_validation.folds_of(rows, task.seed), ~check.suspect
    taught, classes = rows[trains], np.unique(rows.labels[(fold >= 0) & (rows.labels >= 0)])
    if goal.unknown_share and len(classes) < 3:
        raise MisdError("an unknown share takes three classes with two labelled images each")
    if not len(classes):
        return self_calibrated(name, task, taught, goal, keep_predictions)

    opinion = cross_validation.out_of_fold(name, task, rows, fold, trains)
    believed = ~check.excused[fold >= 0]
    judged, opinion = rows[fold >= 0][believed], opinion[believed]
    name, opinion, summary = _better_role(name, judged, opinion, keep_predictions)
    method = cross_validation.fitted(name, taught.as_shots(task))
    novelty = Novelty.fit(taught.images, taught.labels)
    policy = Policy(name, method, None, UNSET, summary, novelty=novelty)

    counts, is_fair = _rows_that_count(judged, opinion)
    judged, opinion = judged[counts], opinion[counts]
    known = judged.labels >= 0
    if is_fair:
        policy = _recalibrated(policy, judged, opinion, goal)
    sets = Candidates.fit(opinion[known], judged.labels[known], goal.coverage, keep_predictions)
    policy = replace(policy, candidates=replace(sets, is_conformal=sets.is_conformal and is_fair))
    return _with_cuts(policy, task, taught, judged, opinion, goal, is_fair)


def _rows_that_count(rows: Labelled, opinion: Opinion) -> tuple[Flags, bool]:
    """Those to calibrate on, and whether they can stand for the stream."""
    audit, known = rows.roles == Role.AUDIT, rows.labels >= 0
    # A folder of images of no class does not tell how frequent they are. An audit does.
    plain = known & (rows.roles == Role.PLAIN)
    fair = audit if audit.sum() >= _AUDIT_ALONE_FROM else audit | plain
    is_fair = bool(fair.sum() >= FEWEST_AUDIT_ROWS or plain.any() or not rows.has_chosen)
    if not is_fair and opinion.confidence is None:
        raise MisdError(
            "this method gives no probability, and chosen rows cannot calibrate it; it needs "
            f"{FEWEST_AUDIT_ROWS} audit rows, or plain labelled images"
        )
    return fair if is_fair and (fair & known).any() else known, is_fair


def _recalibrated(policy: Policy, rows: Labelled, opinion: Opinion, goal: Goal) -> Policy:
    policy = replace(policy, summary=_with_estimates(policy.summary, rows, opinion))
    learnt = (rows.labels >= 0) | (not goal.unknown_share)
    correct = (opinion.prediction == rows.labels)[learnt]
    # With hardly a mistake to learn from, the method's own probability is the better one.
    enough = min(correct.sum(), (~correct).sum()) >= _LEAST_OF_EACH_OUTCOME
    if enough or opinion.confidence is None:
        return replace(policy, recalibration=fit_recalibration(opinion.score[learnt], correct))
    return policy


def _with_cuts(
    policy: Policy,
    task: Task,
    taught: Labelled,
    rows: Labelled,
    opinion: Opinion,
    goal: Goal,
    is_fair: bool,
) -> Policy:
    """The threshold and the cuts on novelty. `opinion` is of `rows`, out of fold."""
    known, stream, kind = rows.labels >= 0, opinion, "cross-validated"
    if share := goal.unknown_share:
        hidden = cross_validation.on_hidden_classes(policy.name, task, taught, unnamed=True)
        policy = replace(policy, strangers=Strangers.fit(opinion[known], hidden, share))
        wanted = max(round(known.sum() * share / (1 - share)) - (~known).sum(), 0)
        order = np.argsort(policy.decide(hidden).confidence)
        stream = Opinion.joined([opinion, hidden[order[evenly(len(order), wanted)]]])
        kind += " and held-out-class"
    outcomes = np.r_[opinion.prediction == rows.labels, np.zeros(len(stream) - len(rows), bool)]

    def with_threshold(policy: Policy) -> Policy:
        confidence = policy.decide(stream).confidence
        cut = estimated(confidence, outcomes, goal, kind) if is_fair else blind(confidence, goal)
        return replace(policy, threshold=cut)

    policy, worth = with_threshold(policy), rows.independent_share
    if known.sum() >= FEWEST_FOR_NOVELTY:
        familiarity = _familiarity(policy, task, taught, opinion[known], worth)
        familiarity = familiarity.expecting(familiarity.novelty(stream))
        policy = with_threshold(replace(policy, familiarity=familiarity))
    needed = rows_for_guarantee(policy.decide(stream).confidence, goal, taught.has_chosen)
    card = policy.score(policy.decide(opinion), rows.labels, "cross-validated", worth)
    summary = replace(policy.summary, audit_needed=needed)
    return replace(policy, summary=summary, scorecard=card if is_fair else None)


def _better_role(
    name: str, rows: Labelled, opinion: Opinion, keep_predictions: bool
) -> tuple[str, Opinion, Summary]:
    """An auditor with a `shared_fit` gives way to its classifier, if that is right more often."""
    opinions, roles = {name: opinion}, find_method(name).shared_fit
    if roles and roles.auditor == name:
        opinions[roles.classifier] = opinion.as_classifier()
    accuracy = {key: float(np.mean(o.prediction == rows.labels)) for key, o in opinions.items()}
    name = name if keep_predictions else max(accuracy, key=accuracy.__getitem__)
    keeps = rows.images.has_logits and np.all(opinions[name].prediction == rows.images.prediction)
    if keep_predictions and not keeps:
        raise MisdError(f"{name} changes predictions; drop it, or drop --keep-predictions")
    return name, opinions[name], Summary(0, 0, keeps_predictions=bool(keeps))


def _with_estimates(summary: Summary, rows: Labelled, opinion: Opinion) -> Summary:
    ours, images = ranking_metrics(opinion.score, opinion.prediction == rows.labels), rows.images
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
        shots_accuracy=float(np.mean(opinion.log_p.argmax(1) == rows.labels)),
        independent_share=rows.independent_share,
    )


def _familiarity(
    policy: Policy, task: Task, taught: Labelled, known: Opinion, independent_share: float
) -> Familiarity:
    shotless = ~np.isin(np.arange(task.classifier.class_count), taught.labels)
    hidden = None
    if shotless.any() and (~shotless).sum() > 1 and taught.images.has_logits:
        hidden = cross_validation.on_hidden_classes(policy.name, task, taught, unnamed=False)
    familiarity = Familiarity.fit(known, independent_share, shotless, hidden)
    return familiarity.with_bar(known, policy.decide(known).confidence, policy.threshold.value)
