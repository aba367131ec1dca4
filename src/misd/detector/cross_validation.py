"""Fit a method without some of the labelled images, and predict those.

Outputs come as a list. The first is for the images as they are. If the method uses the view
`inner`, a second is for the same images without it.
"""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from math import ceil

import numpy as np

from misd.arrays import Flags, Ints
from misd.classifier import Classifier, Images, joined_images
from misd.detector.labels import LabelledSet, Role
from misd.detector.novelty import Novelty
from misd.detector.rule import MethodOutput
from misd.errors import MisdWarning
from misd.kit.fit_and_tune import fitted
from misd.kit.registry import find_method
from misd.method import Method, Task
from misd.views import INNER, INNER_IF_PRESENT

_MANY_ROWS, _MANY_CLASSES = 1000, 40
"""Above these numbers, there are 5 folds and not 10."""
_ENOUGH_HIDDEN = 30
"""Once so many classes have been hidden, the remaining folds are skipped."""
_ENOUGH_ROWS = 2000
"""More held-out rows than these would hardly sharpen the calibration."""


def folds_of(rows: LabelledSet, seed: int) -> Ints:
    """Return the fold in which each row is predicted, or -1 if that would tell nothing."""
    count, may_train = 10 if len(rows) <= _MANY_ROWS else 5, rows.roles < Role.CALIBRATION
    fold = rows.groups % count
    if may_train.any():
        fold[may_train] = rows[may_train].folds(count, seed)
    # A folder of images of no class does not tell how frequent they are.
    return np.where((rows.labels < 0) & (rows.roles == Role.PLAIN) & ~rows.in_batch, -1, fold)


def enough_of(fold: Ints, rows: LabelledSet) -> Ints:
    """Leave out the later folds of a large fit, unless it has labels from the batch."""
    if rows.in_batch.any() or (rows.roles != Role.PLAIN).any():
        return fold
    last = np.searchsorted(np.bincount(fold[fold >= 0]).cumsum(), _ENOUGH_ROWS)
    return np.where(fold <= last, fold, -1)


def out_of_fold(
    name: str, task: Task, rows: LabelledSet, fold: Ints, may_train: Flags
) -> list[MethodOutput]:
    """Predict each row that has a fold from a fit on the other folds. The rows keep their order."""
    parts = []
    for index in np.unique(fold[fold >= 0]):
        others, held_out = rows[may_train & (fold != index)], rows.images[fold == index]
        smaller = others.as_shots(_also_unlabelled(name, task, held_out))
        parts.append(fit_and_predict(name, smaller, others, held_out))
    order = np.argsort(np.argsort(fold[fold >= 0], kind="stable"))
    return [output[order] for output in joined(parts)]


def learns_from_batch(name: str, task: Task) -> bool:
    return len(task.unlabelled) > 0 and {"labels", "unlabelled"} <= {*find_method(name).sees}


def _also_unlabelled(name: str, task: Task, held_out: Images) -> Task:
    """Let a method that learns from the batch see the held-out images as it sees the batch's."""
    if learns_from_batch(name, task):
        return replace(task, unlabelled=joined_images([task.unlabelled, held_out], [INNER]))
    return task


def standing_in_for(
    lacking: Ints, name: str, task: Task, rows: LabelledSet
) -> tuple[list[MethodOutput], Ints]:
    """Return outputs and labels for the `lacking` classes, which have no image to hold out.

    Each is a prediction of another class by a fit without its shots, with the two classes swapped.
    """
    outputs, hidden = on_hidden_classes(name, task, rows, unlisted=False)
    every = np.arange(len(hidden))
    labels, swapped = lacking[every % len(lacking)], []
    for output in outputs:
        log_p, prediction = output.log_p.copy(), output.prediction.copy()
        for one, other in ((hidden, labels), (labels, hidden)):
            log_p[every, one] = output.log_p[every, other]
            prediction = np.where(output.prediction == one, other, prediction)
        swapped.append(replace(output, log_p=log_p, prediction=prediction))
    return swapped, labels


def on_hidden_classes(
    name: str, task: Task, rows: LabelledSet, unlisted: bool, most_fits: int = 10
) -> tuple[list[MethodOutput], Ints]:
    """Predict each class's rows from a fit without its shots, and also return their labels.

    With `unlisted`, the fit does not have the name of the class either.
    """
    classes = np.random.default_rng(task.seed).permutation(rows.classes)
    parts, labels, every = [], [], np.arange(task.classifier.class_count)
    folds = np.array_split(
        classes, min(len(classes), most_fits, 5 if len(classes) > _MANY_CLASSES else 10)
    )
    for hidden in folds[: ceil(_ENOUGH_HIDDEN / len(folds[0]))]:
        listed = np.setdiff1d(every, hidden) if unlisted else every
        is_hidden = np.isin(rows.labels, hidden)
        visible = rows[~is_hidden]
        numbers = np.where(visible.labels < 0, -1, np.searchsorted(listed, visible.labels))
        visible = replace(visible, images=_restricted_to(visible.images, listed), labels=numbers)
        held_out = _restricted_to(rows.images[is_hidden], listed)
        smaller = replace(task, unlabelled=_restricted_to(task.unlabelled, listed))
        smaller = visible.as_shots(_also_unlabelled(name, smaller, held_out))
        outputs = fit_and_predict(name, smaller, visible, held_out)
        parts.append([_over_all_classes(output, listed, len(every)) for output in outputs])
        labels.append(rows.labels[is_hidden])
    return joined(parts), np.concatenate(labels)


def fit_and_predict(
    name: str, task: Task, familiar: LabelledSet, held_out: Images
) -> list[MethodOutput]:
    """Fit the method on `task` and the novelty model on `familiar`, and apply both."""
    # The fit on all the rows gives the same warnings.
    with warnings.catch_warnings(action="ignore", category=MisdWarning):
        method = fitted(find_method(name), task)
    return outputs_of(method, Novelty.fit(familiar.images, familiar.labels), held_out)


def outputs_of(method: Method, novelty: Novelty | None, images: Images) -> list[MethodOutput]:
    output = MethodOutput.of(method, novelty, images)
    if INNER_IF_PRESENT not in method.sees or not images.has_view(INNER):
        return [output]
    without_inner = MethodOutput.of(method, None, images.with_views(()))
    return [output, replace(without_inner, novelty_features=output.novelty_features)]


def joined(parts: Iterable[list[MethodOutput]]) -> list[MethodOutput]:
    return [MethodOutput.joined(same) for same in zip(*parts, strict=True)]


def _restricted_to(images: Images, classes: Ints) -> Images:
    """Return the images as a classifier with only these classes sees them."""
    whole, classifier = images.classifier, Classifier.without_text(len(classes))
    if whole.has_text:
        classifier = replace(whole, text_features=whole.text_features[classes])
    logits = None if images.own_logits is None else images.own_logits[:, classes]
    return replace(images, classifier=classifier, own_logits=logits)


def _over_all_classes(output: MethodOutput, classes: Ints, count: int) -> MethodOutput:
    """Undo `_restricted_to`. The classes that were left out get no probability."""
    log_p = np.full((len(output), count), -1e4, np.float32)
    log_p[:, classes] = output.log_p
    return replace(output, prediction=classes[output.prediction], log_p=log_p)
