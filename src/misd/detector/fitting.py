"""A whole fit, top to bottom: choose the model, embed, fit, calibrate, choose a threshold."""

from dataclasses import dataclass, replace
from functools import partial

from misd.classifier import Images
from misd.data.classes import NO_CLASS, PLAIN_TEMPLATE, ClassNames, check_template
from misd.data.merging import Merged, merge
from misd.data.table import ImageTable
from misd.detector.calibration import calibrate
from misd.detector.labels import (
    LabelledSet,
    LabelReport,
    RememberedImages,
    Role,
    check_labels,
)
from misd.detector.model import LazyEmbedder, Model, choose_model, with_known_classes
from misd.detector.prediction import FittedDetector, Goal
from misd.detector.thresholds import certify_on_calibration_set, certify_on_held_out
from misd.errors import MisdError
from misd.kit.registry import find_method
from misd.method import Task
from misd.views import encoder_of, needs_model

_FEWEST_UNLABELLED = 30


@dataclass(frozen=True)
class FitSettings:
    """As `Detector` describes them. They are checked before any work starts."""

    goal: Goal
    class_names: ClassNames | None = None
    template: str = PLAIN_TEMPLATE
    method: str = "auto"
    keep_predictions: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        check_template(self.template)
        if self.method != "auto" and (more := needs_model(find_method(self.method).sees)):
            need = "a second encoder" if encoder_of(more[0]) else f"'{more[0]}'"
            raise MisdError(f"{self.method} needs {need}, which only the benchmark supplies")


def fit_detector(
    tables: list[ImageTable],
    calibration: list[ImageTable],
    embedder: LazyEmbedder,
    settings: FitSettings,
) -> tuple[FittedDetector, LabelReport]:
    """A later table's label overrides an earlier one's. `calibration` is never trained on."""
    # Settle the model and its classes.
    goal, label_free = settings.goal, settings.method == "label-free"
    model, tables = choose_model(
        tables, embedder, settings.class_names, settings.template, label_free
    )
    calibration = with_known_classes(calibration, model)

    # Embed the images, and keep each once.
    merged = merge([model.embedded(table, embedder, to_fit=True) for table in tables])
    held_out = merge([model.embedded(table, embedder, to_fit=True) for table in calibration])
    if calibration and not held_out.labelled:
        raise MisdError("the calibration images need labels")
    given, paths = LabelledSet.of(model, merged, held_out)
    shots = given[given.roles != Role.CALIBRATION]

    # Count near-copies as one image, and find the labels that are likely wrong.
    name = _method_for(settings, shots, len(merged.unlabelled))
    task = Task(shots.images[:0], shots.labels[:0], _pool(name, model, merged), settings.seed)
    rows, stand_in = shots.without_copies()
    check = check_labels(rows, task)

    # Fit and calibrate the method, and certify a threshold where held-out rows allow it.
    fit_rule = partial(calibrate, name, task, goal, settings.keep_predictions)
    if calibration:
        rule = certify_on_calibration_set(fit_rule(rows, check), given, goal, settings.seed)
    else:
        rule = certify_on_held_out(fit_rule, rows, check, task, goal)

    summary = replace(
        rule.summary,
        labelled=len(shots),
        unlabelled=len(task.unlabelled),
        no_class=int((shots.labels < 0).sum()),
        chosen=int((shots.roles == Role.CHOSEN).sum()),
        audit=int((shots.roles == Role.AUDIT).sum()),
        overridden=len(merged.overridden),
        near_copies=len(shots) - len(rows),
        suspects=int(check[stand_in].suspect.sum()),
    )
    rule = replace(rule, summary=summary, goal=goal)
    detector = FittedDetector(model, rule, RememberedImages.of(given, paths))
    return detector, LabelReport.of(model.identity.classes, merged, shots, check[stand_in])


def _method_for(settings: FitSettings, shots: LabelledSet, unlabelled: int) -> str:
    images, has_shots, name = shots.images, (shots.labels >= 0).any(), settings.method
    if not images.has_logits and settings.keep_predictions:
        raise MisdError("without text_features or logits, there are no predictions to keep")
    if not images.has_logits and not has_shots:
        raise MisdError("without text_features or logits, it takes labels")
    if name == "auto" and has_shots:
        is_stream = unlabelled >= max(_FEWEST_UNLABELLED, images.classifier.class_count)
        name = "second-opinion-stream" if is_stream else "second-opinion"
    elif name == "auto":
        name = "label-free"
    roles = find_method(name).shared_fit
    return roles.classifier if roles and not images.has_logits else name


def _pool(method: str, model: Model, merged: Merged) -> Images:
    """The unlabelled images. To a method that sees no labels, the labelled ones are such too."""
    rows = merged.unlabelled
    if "labels" not in find_method(method).sees:
        rows = rows + [row for row in merged.labelled if row.label != NO_CLASS]
    return model.see(*model.stacked(rows))
