"""Fit a policy where no label can be held out, and let the unlabelled images calibrate it.

A model that is too sure of itself mostly errs by giving some classes the images of others. So once
the classes are evened out, the probability left to its predictions is close to their accuracy.
"""

from dataclasses import replace
from math import inf, nan

import numpy as np

from misd.arrays import most_rows, pick, softmax
from misd.detector import cross_validation
from misd.detector.candidates import Candidates
from misd.detector.deciding import Policy, Summary
from misd.detector.familiarity import Familiarity
from misd.detector.labelled import Labelled
from misd.detector.novelty import Novelty
from misd.detector.opinions import Opinion
from misd.detector.thresholds import Goal, blind
from misd.detector.wrong_labels import drawn
from misd.learning.soft_labels import evening_offsets, sample_of
from misd.method import Task
from misd.metrics.recalibration import fit_recalibration
from misd.metrics.selective import Threshold

UNSET = Threshold(inf, 0.0, nan, False, "")
FEWEST_FOR_NOVELTY = 6
_FEWEST_ROWS, _FEWEST_A_CLASS, _ENOUGH_ROWS, _MOST_ROWS, _FOLDS = 30, 3, 3000, 6000, 5


def self_calibrated(
    name: str, task: Task, rows: Labelled, goal: Goal, keep_predictions: bool
) -> Policy:
    task = rows.as_shots(task)
    method = cross_validation.fitted(name, task)
    summary = Summary(0, 0, keeps_predictions=task.shots.has_logits)
    policy, images = Policy(name, method, None, UNSET, summary), task.unlabelled
    most = min(_MOST_ROWS, most_rows(task.classifier.class_count))
    images = sample_of(images if len(images) else task.shots, most)
    opinion = Opinion.of(method, None, images)
    policy.decide(opinion)  # it refuses a method that gives no probability
    guessed = Labelled.plain(images, opinion.log_p.argmax(1)).without_copies()[0]
    truth = np.exp(opinion.log_p)
    if len(task.unlabelled) and len(guessed) >= _FEWEST_ROWS:
        opinion = _out_of_fold(name, task, guessed, rows)
        truth = np.exp(opinion.log_p)
        if len(opinion) >= _FEWEST_A_CLASS * task.classifier.class_count:
            hopeful = float(pick(truth, opinion.prediction).mean())
            truth = softmax(opinion.log_p + evening_offsets(opinion.log_p.astype(float), 1))
            chance = pick(truth, opinion.prediction)
            expected = float(chance.mean())
            policy = replace(
                policy,
                recalibration=fit_recalibration(opinion.score, drawn(chance, opinion.score)),
                summary=replace(summary, expected_accuracy=expected, hopeful_accuracy=hopeful),
            )
        like = _with_negatives(guessed, rows)
        familiarity = Familiarity.fit(opinion, 1, np.zeros(truth.shape[1], bool), None)
        policy = replace(
            policy, novelty=Novelty.fit(like.images, like.labels), familiarity=familiarity
        )
    return replace(
        policy,
        threshold=blind(policy.decide(opinion).confidence, goal),
        candidates=Candidates.expected(opinion.log_p, truth, goal.coverage, keep_predictions),
    )


def _out_of_fold(name: str, task: Task, guessed: Labelled, rows: Labelled) -> Opinion:
    fold, parts = np.arange(len(guessed)) % _FOLDS, list[Opinion]()
    for index in range(_FOLDS):
        others = guessed[fold != index]
        smaller, like = replace(task, unlabelled=others.images), _with_negatives(others, rows)
        parts.append(cross_validation.trial(name, smaller, like, guessed.images[fold == index]))
        if sum(map(len, parts)) >= _ENOUGH_ROWS:
            break
    return Opinion.joined(parts)


def _with_negatives(guessed: Labelled, rows: Labelled) -> Labelled:
    negatives = rows[rows.labels < 0]
    features = np.r_[guessed.images.features, negatives.images.features]
    images = guessed.images.classifier.see(features)
    return Labelled.plain(images, np.r_[guessed.labels, negatives.labels])
