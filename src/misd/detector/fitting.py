"""From sources whose rows have their vectors, to a fitted detector and a report on its labels."""

import os
from dataclasses import dataclass, replace
from math import isnan

import numpy as np

from misd.classifier import Images
from misd.data.names import NO_CLASS
from misd.detector.assessment import Label, Suspect
from misd.detector.fitted import Fitted
from misd.detector.known import Known, Lookup, directions
from misd.detector.labelled import Labelled, Role
from misd.detector.merging import Entry, merge
from misd.detector.model import Model
from misd.detector.policy import fit_and_check
from misd.detector.sources import Row, Source, stacked
from misd.detector.thresholds import Goal
from misd.detector.wrong_labels import LabelCheck
from misd.errors import MisdError, warn
from misd.kit.registry import find_method
from misd.method import Task
from misd.runtime.hardware import require_memory

_FEWEST_UNLABELLED = 30
_ROWS_TO_SUSPECT_TRAINING = 100
_BYTES_A_NUMBER = 56
"""At a fit's peak, for each number of the vectors and of the held-out logits."""


@dataclass(frozen=True, eq=False)
class Findings:
    """What a fit has to say of its input. None of it is saved."""

    suspects: list[Suspect]
    """Every labelled image, the most suspect first."""
    rows: list[Row]
    """In the same order."""
    overridden: list[tuple[str, str, str]]


def fit_sources(
    model: Model,
    sources: list[Source],
    calibration: list[Source],
    method: str,
    goal: Goal,
    keep_predictions: bool,
    seed: int,
) -> tuple[Fitted, Findings]:
    merged, held_out = merge(sources), merge(calibration).labelled
    if calibration and not held_out:
        raise MisdError("the calibration images need labels")
    if any(entry.role == Role.AUDIT for entry in held_out):
        held_out = [entry for entry in held_out if entry.role == Role.AUDIT]
    elif any(entry.role == Role.CHOSEN for entry in held_out):
        raise MisdError("no calibration image has audit set to true, so they are no random sample")
    entries = merged.labelled + [replace(entry, role=Role.CALIBRATION) for entry in held_out]
    given, count = _labelled(model, entries), len(merged.labelled)
    _check_size(given)
    if (
        Lookup(directions(given.images.features[:count])).find(given.images.features[count:]) >= 0
    ).any():
        raise MisdError("some calibration images are also among those to fit on; remove them")

    has_shots = bool((given.labels[:count] >= 0).any())
    name = _method(method, has_shots, len(merged.unlabelled), given.images, keep_predictions)
    pool = merged.unlabelled
    if "labels" not in find_method(name).sees:
        pool = pool + [entry.row for entry in merged.labelled if entry.row.label != NO_CLASS]
    task = given[:0].as_shots(Task(given.images, given.labels, _images(model, pool), seed))
    policy, check = fit_and_check(name, task, given, goal, keep_predictions)
    policy = replace(policy, summary=replace(policy.summary, overridden=len(merged.overridden)))
    if model.view.takes_logits:
        _warn_if_trained_on(given[given.labels >= 0])

    paths = [_file_of(entry.row) for entry in entries]
    known = Known(directions(given.images.features), given.labels, given.roles, paths)
    fitted = Fitted(model.subject, model.classifier, policy, model.view, known)
    rows = [entry.row for entry in merged.labelled]
    return fitted, Findings(*_ranked(model, rows, given, check), merged.overridden)


def _check_size(rows: Labelled) -> None:
    counts, classes = np.bincount(rows.labels + 1), rows.images.classifier.class_count
    numbers = rows.images.features.size + int(counts[counts > 1].sum()) * classes
    work = f"a fit on {len(rows):,} labelled images of {classes:,} classes"
    require_memory(_BYTES_A_NUMBER * numbers, work, "give it fewer images a class")


def _images(model: Model, rows: list[Row]) -> Images:
    view, classifier = model.view, model.classifier
    logit_count = view.takes_logits * (classifier.class_count - view.added)
    return view.see(classifier, *stacked(rows, view.width, logit_count))


def _labelled(model: Model, entries: list[Entry]) -> Labelled:
    number = {str(label): at for at, label in enumerate(model.subject.classes)}
    rows, firsts = [entry.row for entry in entries], dict[str, int]()
    groups = [firsts.setdefault(row.group, at) if row.group else at for at, row in enumerate(rows)]
    return Labelled(
        _images(model, rows),
        np.array([number.get(str(row.label), -1) for row in rows], np.int64),
        np.array(groups, np.int64),
        np.array([entry.role for entry in entries], np.int64),
        np.array([entry.confirmed for entry in entries], bool),
    )


def _method(asked: str, has_shots: bool, unlabelled: int, images: Images, keep: bool) -> str:
    if not images.has_logits and (keep or not has_shots):
        need = "there are no predictions to keep" if keep else "it takes labels"
        raise MisdError(f"without text_features or logits, {need}")
    name = asked
    if asked == "auto":
        enough = unlabelled >= max(_FEWEST_UNLABELLED, images.classifier.class_count)
        name = "second-opinion" + "-stream" * enough if has_shots else "label-free"
    roles = find_method(name).shared_fit
    return roles.classifier if roles and not images.has_logits else name


def _warn_if_trained_on(rows: Labelled) -> None:
    if len(rows) >= _ROWS_TO_SUSPECT_TRAINING and (rows.images.prediction == rows.labels).all():
        warn(
            f"the network is right on all {len(rows)} labelled rows; if it was trained on them, "
            "every estimate is too good, so fit on a validation split"
        )


def _file_of(row: Row) -> str:
    return os.path.abspath(row.name) if row.item and os.path.isfile(row.name) else ""


def _ranked(
    model: Model, rows: list[Row], given: Labelled, check: LabelCheck
) -> tuple[list[Suspect], list[Row]]:
    classes: list[Label] = [*model.subject.classes, NO_CLASS]
    chances, suspects = check.label_probability.tolist(), check.suspect.tolist()
    order = np.lexsort((check.support, ~check.suspect, given.confirmed[: len(rows)]))
    ranked = [
        Suspect(
            rows[at].name,
            classes[given.labels[at]],
            classes[check.suggested[at]],
            suspects[at],
            None if isnan(chances[at]) else chances[at],
        )
        for at in order
    ]
    return ranked, [rows[at] for at in order]
