"""Fit a method without some of the labelled images, and see what it makes of those.

Each function gives one output for the images as they are, and a second for the same images without
the view `inner`, if the method uses that view.
"""

import warnings
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from misd.arrays import Flags, Ints
from misd.classifier import Classifier, Images
from misd.detector.labels import LabelledSet
from misd.detector.novelty import Novelty
from misd.detector.rule import MethodOutput
from misd.errors import MisdWarning
from misd.kit.fitting import fitted
from misd.kit.registry import find_method
from misd.method import Method, Task
from misd.views import INNER, INNER_IF_PRESENT

Outputs = list[MethodOutput]
_MANY_ROWS, _MANY_CLASSES = 1000, 40
"""From here on, 5 folds take the place of 10."""
_ENOUGH_HIDDEN = 30
"""Once so many classes have been hidden, the other folds are spared."""


def folds_of(rows: LabelledSet, seed: int) -> Ints:
    return rows.folds(10 if len(rows) <= _MANY_ROWS else 5, seed)


def out_of_fold(name: str, task: Task, rows: LabelledSet, fold: Ints, trains: Flags) -> Outputs:
    """On the rows that have a fold, in their order."""
    parts = []
    for index in np.unique(fold[fold >= 0]):
        others = rows[trains & (fold != index)]
        parts.append(trial(name, others.as_shots(task), others, rows.images[fold == index]))
    order = np.argsort(np.argsort(fold[fold >= 0], kind="stable"))
    return [output[order] for output in joined(parts)]


def on_hidden_classes(
    name: str, task: Task, rows: LabelledSet, unlisted: bool
) -> tuple[Outputs, Ints]:
    """On a class's rows, from a fit without its shots, and if `unlisted` without its name.

    It also gives those rows' labels.
    """
    classes = np.random.default_rng(task.seed).permutation(np.unique(rows.labels[rows.labels >= 0]))
    parts, labels, every = [], [], np.arange(task.classifier.class_count)
    folds = np.array_split(classes, min(len(classes), 5 if len(classes) > _MANY_CLASSES else 10))
    for hidden in folds[: -(-_ENOUGH_HIDDEN // len(folds[0]))]:
        left, is_hidden = (
            np.setdiff1d(every, hidden) if unlisted else every,
            np.isin(rows.labels, hidden),
        )
        visible = rows[~is_hidden]
        numbers = np.where(visible.labels < 0, -1, np.searchsorted(left, visible.labels))
        visible = replace(visible, images=_among(visible.images, left), labels=numbers)
        smaller = visible.as_shots(replace(task, unlabelled=_among(task.unlabelled, left)))
        outputs = trial(name, smaller, visible, _among(rows.images[is_hidden], left))
        parts.append([_over_all_classes(output, left, len(every)) for output in outputs])
        labels.append(rows.labels[is_hidden])
    return joined(parts), np.concatenate(labels)


def trial(name: str, task: Task, familiar: LabelledSet, held_out: Images) -> Outputs:
    with warnings.catch_warnings(action="ignore", category=MisdWarning):  # the real fit warns
        method = fitted(find_method(name), task)
    return outputs_of(method, Novelty.fit(familiar.images, familiar.labels), held_out)


def outputs_of(method: Method, novelty: Novelty | None, images: Images) -> Outputs:
    output = MethodOutput.of(method, novelty, images)
    if INNER_IF_PRESENT not in method.sees or not images.has_view(INNER):
        return [output]
    return [
        output,
        replace(MethodOutput.of(method, None, images.with_views(())), signs=output.signs),
    ]


def joined(parts: Iterable[Outputs]) -> Outputs:
    return [MethodOutput.joined(same) for same in zip(*parts, strict=True)]


def _among(images: Images, classes: Ints) -> Images:
    """As a classifier that knows only these classes sees them."""
    whole, classifier = images.classifier, Classifier.without_text(len(classes))
    if whole.has_text:
        classifier = replace(whole, text_features=whole.text_features[classes])
    logits = None if images.own_logits is None else images.own_logits[:, classes]
    return replace(images, classifier=classifier, own_logits=logits)


def _over_all_classes(output: MethodOutput, classes: Ints, count: int) -> MethodOutput:
    log_p = np.full((len(output), count), -1e4, np.float32)
    log_p[:, classes] = output.log_p
    return replace(output, prediction=classes[output.prediction], log_p=log_p)
