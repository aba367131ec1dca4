"""A method fitted on some of the images, and asked about the others."""

import warnings
from dataclasses import replace

import numpy as np

from misd.arrays import Flags, Ints
from misd.classifier import Classifier, Images
from misd.detector.labelled import Labelled
from misd.detector.novelty import Novelty
from misd.detector.opinions import Opinion
from misd.errors import MisdWarning
from misd.kit import fitting
from misd.kit.registry import find_method
from misd.method import Method, Task

_MANY_ROWS, _MANY_CLASSES = 1000, 40


def fitted(name: str, task: Task) -> Method:
    return fitting.fitted(find_method(name), task)


def trial(name: str, task: Task, like: Labelled, images: Images) -> Opinion:
    """`like` are the images that count as familiar. The real fit gives any warnings."""
    with warnings.catch_warnings(action="ignore", category=MisdWarning):
        method = fitted(name, task)
    return Opinion.of(method, Novelty.fit(like.images, like.labels), images)


def folds_of(rows: Labelled, seed: int) -> Ints:
    return rows.folds(10 if len(rows) <= _MANY_ROWS else 5, seed)


def out_of_fold(name: str, task: Task, rows: Labelled, fold: Ints, trains: Flags) -> Opinion:
    """On the rows that have a fold, in their order."""
    parts = []
    for index in np.unique(fold[fold >= 0]):
        others = rows[trains & (fold != index)]
        parts.append(trial(name, others.as_shots(task), others, rows.images[fold == index]))
    return Opinion.joined(parts)[np.argsort(np.argsort(fold[fold >= 0], kind="stable"))]


def on_hidden_classes(name: str, task: Task, rows: Labelled, unnamed: bool) -> Opinion:
    """On each class's rows, from a fit without its shots, and if `unnamed` without its name."""
    classes = np.random.default_rng(task.seed).permutation(np.unique(rows.labels[rows.labels >= 0]))
    parts, every = [], np.arange(task.classifier.class_count)
    for hidden in np.array_split(
        classes, min(len(classes), 5 if len(classes) > _MANY_CLASSES else 10)
    ):
        left = np.setdiff1d(every, hidden) if unnamed else every
        visible = rows[~np.isin(rows.labels, hidden)]
        labels = np.where(visible.labels < 0, -1, np.searchsorted(left, visible.labels))
        visible = replace(visible, images=_among(visible.images, left), labels=labels)
        smaller = visible.as_shots(replace(task, unlabelled=_among(task.unlabelled, left)))
        asked = _among(rows.images[np.isin(rows.labels, hidden)], left)
        opinion = trial(name, smaller, visible, asked)
        log_p = np.full((len(asked), len(every)), -1e4, np.float32)
        log_p[:, left] = opinion.log_p
        parts.append(replace(opinion, prediction=left[opinion.prediction], log_p=log_p))
    return Opinion.joined(parts)


def _among(images: Images, classes: Ints) -> Images:
    """As a classifier that knows only these classes sees them."""
    whole, classifier = images.classifier, Classifier.without_text(len(classes))
    if whole.has_text:
        classifier = replace(whole, text_features=whole.text_features[classes])
    logits = None if images.own_logits is None else images.own_logits[:, classes]
    return classifier.see(images.features, logits=logits)
