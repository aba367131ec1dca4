"""Fit a detector, top to bottom: choose the model, embed, fit, calibrate and certify."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from misd.classifier import Images
from misd.datasets.classes import (
    NO_CLASS_LABEL,
    PLAIN_TEMPLATE,
    ClassNames,
    check_template,
    match_key,
    to_words,
)
from misd.datasets.table import ImageTable, scales_of
from misd.detector import cross_validation
from misd.detector.confidence import SMALLEST_BATCH, Fit
from misd.detector.finishing import should_keep
from misd.detector.guarantee import apart_from_fit, calibrate_and_certify
from misd.detector.labels import (
    LabelledSet,
    LabelReport,
    RememberedImages,
    Role,
    check_labels,
)
from misd.detector.model import LazyEmbedder, Model, choose_model, with_known_classes
from misd.detector.prediction import FitRequest, FittedDetector
from misd.detector.rule import CalibratedMethod
from misd.detector.thresholds import Goal
from misd.errors import MisdError, unknown
from misd.inputs.merging import Merged, merge
from misd.kit.registry import find_method
from misd.method import Task
from misd.metrics.selective import check_share
from misd.runtime.parallel import one_thread_for_scipy
from misd.views import INNER, encoder_of, needs_model

_MOST_ROWS_TO_HIDE_CLASSES = 1000
_OPTIONS_OF_GOAL = ("delta", "unknown_share", "coverage", "guarantee_cost")
_DEFAULT = ("auto", "detector")
"""The method `detector` is the default fit, under the name that the benchmark gives it."""


@dataclass(frozen=True)
class FitSettings:
    """The settings that `Detector` describes. They are checked before any work starts."""

    goal: Goal = field(default_factory=Goal)
    class_names: ClassNames | None = None
    template: str = PLAIN_TEMPLATE
    method: str = "auto"
    keep_predictions: bool = False
    seed: int = 0
    class_targets: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_template(self.template)
        for target in self.class_targets.values():
            check_share("a class's target error rate", target)
        if self.class_targets and self.goal.review_budget is not None:
            raise MisdError("give targets for classes or a review budget, not both")
        extra_views = () if self.method in _DEFAULT else needs_model(find_method(self.method).sees)
        if extra_views:
            view = extra_views[0]
            need = "a second encoder" if encoder_of(view) else f"'{view}'"
            why = "a detector cannot count on" if view == INNER else "only the benchmark supplies"
            raise MisdError(f"{self.method} needs {need}, which {why}")

    @classmethod
    def of(cls, detector: FittedDetector) -> "FitSettings":
        """Return the settings that fit the same detector again."""
        identity, goal = detector.model.identity, detector.calibrated.goal
        return cls(
            goal,
            template=identity.template or PLAIN_TEMPLATE,
            class_targets={identity.labels[label]: target for label, target in goal.class_targets},
            **vars(detector.request),
        )

    def with_options(
        self, target_error: float | None = None, review_budget: float | None = None, **options: Any
    ) -> "FitSettings":
        """Override these settings with each option that is not None.

        The options have the names of `Detector`'s parameters.
        """
        given = {name: value for name, value in options.items() if value is not None}
        goal = replace(self.goal, **{n: given.pop(n) for n in _OPTIONS_OF_GOAL if n in given})
        if target_error is not None or review_budget is not None:
            goal = goal.with_aim(target_error, review_budget)
        if review_budget is not None:  # A budget replaces the targets that the classes had.
            given.setdefault("class_targets", {})
        return replace(self, goal=goal, **given)


@one_thread_for_scipy()
def fit_detector(
    tables: list[ImageTable],
    calibration: list[ImageTable],
    embedder: LazyEmbedder,
    settings: FitSettings,
    earlier: FittedDetector | None = None,
) -> tuple[FittedDetector, LabelReport]:
    """Fit a detector on the tables, and return it with what the fit found of their labels.

    A later table's label overrides an earlier one's. `calibration` is never trained on. If the
    new labels finish the batch of an `earlier` detector, they flag none of its images again.
    """
    # Settle the model and its classes.
    label_free = settings.method == "label-free"
    model, tables = choose_model(
        tables, embedder, settings.class_names, settings.template, label_free
    )
    model.identity.scales = model.identity.scales or scales_of(tables)
    calibration = with_known_classes(calibration, model)
    goal = replace(settings.goal, class_targets=_by_number(settings.class_targets, model))

    # Embed the images, and keep each once.
    tables = [model.embedded(table, embedder, to_fit=True) for table in tables]
    merged = merge(tables)
    held_out = merge([model.embedded(table, embedder, to_fit=True) for table in calibration])
    if calibration and not held_out.labelled:
        raise MisdError("the calibration images need labels")
    every = [*merged.labelled, *merged.unlabelled, *held_out.labelled, *held_out.unlabelled]
    model = model.suited_to(every)
    unlabelled = [row for table in tables for row in table.rows if row.label is None]
    given, sources = LabelledSet.of(model, merged, held_out, unlabelled)
    shots = given[given.roles < Role.CALIBRATION]
    batch = model.see(*model.stacked([row for row in merged.unlabelled if not row.audit]))

    # Count near-copies as one image, and find the labels that are likely wrong.
    name = _method_for(settings, shots, len(batch))
    pool = batch if "labels" in find_method(name).sees else _every_image(model, merged)
    task = Task(shots.images[:0], shots.labels[:0], pool, settings.seed)
    distinct, representative = shots.without_copies()
    rows = distinct.followed_by(apart_from_fit(given))
    check = check_labels(rows, task)

    # Fit and calibrate the method, and certify a threshold where held-out rows allow it.
    fit = Fit(name, task, batch, goal, settings.keep_predictions)
    calibrated = calibrate_and_certify(fit, rows, check)

    has_label = given.roles != Role.SKIPPED
    names = _class_names_to_keep(settings.class_names, model)
    detector = FittedDetector(
        model,
        calibrated,
        RememberedImages.of(given[has_label], sources[: has_label.sum()]),
        FitRequest(settings.method, settings.keep_predictions, settings.seed, names),
    )
    if earlier and should_keep(earlier, detector, given, batch):
        calibrated = earlier.calibrated
        unlisted_accepted = calibrated.summary.unlisted_accepted
    else:
        trained_on = distinct[~check.suspect[: len(distinct)]]
        unlisted_accepted = _unlisted_accepted(calibrated, fit.without_batch().task, trained_on)

    summary = replace(
        calibrated.summary,
        batch_is_finished=calibrated is not detector.calibrated,
        labelled=len(shots),
        unlabelled=len(merged.unlabelled),
        no_class=int((shots.labels < 0).sum()),
        chosen=int((shots.roles == Role.CHOSEN).sum()),
        audit=int((shots.roles == Role.AUDIT).sum()),
        calibration=int((given.roles == Role.CALIBRATION).sum()),
        skipped=int((~has_label).sum()),
        lost_inner=not model.inputs.inner_width and any(row.inner is not None for row in every),
        overridden=len(merged.overridden),
        near_copies=len(shots) - len(distinct),
        suspects=int(check[representative].suspect.sum()),
        unlisted_accepted=unlisted_accepted,
    )
    detector = replace(detector, calibrated=replace(calibrated, summary=summary))
    return detector, LabelReport.of(model.identity.classes, merged, shots, check[representative])


def _class_names_to_keep(
    names: ClassNames | None, model: Model
) -> list[str] | dict[str, str] | None:
    """Return names from which a later fit gets the same classes, whatever labels it has."""
    if names is None or isinstance(names, Mapping):
        return None if names is None else {str(label): str(words) for label, words in names.items()}
    own = dict(islice(model.identity.words_by_label.items(), model.own_classes))
    return [*own] if all(to_words(label) == words for label, words in own.items()) else own


def _by_number(targets: Mapping[str, float], model: Model) -> tuple[tuple[int, float], ...]:
    """Return the class targets by class number. A class may be named by its label or its words."""
    labels = model.identity.labels
    number = {match_key(words): at for at, words in enumerate(model.identity.words)}
    number |= {match_key(label): at for at, label in enumerate(labels)}
    number |= {label: at for at, label in enumerate(labels)}
    found = {}
    for name, target in targets.items():
        at = number.get(name, number.get(match_key(name)))
        if at is None:
            raise unknown("class to set a target for", name, labels)
        found[at] = target
    return tuple(sorted(found.items()))


def _unlisted_accepted(calibrated: CalibratedMethod, task: Task, training: LabelledSet) -> float:
    """Return the share of a class's images that a fit without that class accepts."""
    rule, name = calibrated.rule, calibrated.name
    accepts_any = any(threshold.coverage for threshold in rule.thresholds)
    is_quick = len(training.classes) >= 3 and len(training) <= _MOST_ROWS_TO_HIDE_CLASSES
    if rule.confidence_model.unknown_classes or not (is_quick and accepts_any):
        return np.nan
    outputs, _ = cross_validation.on_hidden_classes(
        name, task, training, unlisted=True, most_fits=5
    )
    return float(rule.decide(outputs[0]).accept.mean())


def _method_for(settings: FitSettings, shots: LabelledSet, unlabelled: int) -> str:
    """Return the name of the method to fit, choosing one if the settings leave that open."""
    images, has_shots, name = shots.images, (shots.labels >= 0).any(), settings.method
    if not images.has_logits and settings.keep_predictions:
        raise MisdError("without text_features or logits, there are no predictions to keep")
    if not images.has_logits and not has_shots:
        raise MisdError("the data have neither text_features nor logits, so the fit needs labels")
    if name in _DEFAULT and has_shots:
        is_stream = unlabelled >= max(SMALLEST_BATCH, images.classifier.class_count)
        name = "second-opinion-stream" if is_stream else "second-opinion"
    elif name in _DEFAULT:
        name = "label-free"
    roles = find_method(name).shared_fit
    return roles.classifier if roles and not images.has_logits else name


def _every_image(model: Model, merged: Merged) -> Images:
    """Return what a method that sees no labels learns from: all but the images of no class."""
    rows = merged.unlabelled + [row for row in merged.labelled if row.label != NO_CLASS_LABEL]
    return model.see(*model.stacked(rows))
