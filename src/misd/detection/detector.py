"""The practitioner's interface, in scikit-learn's manner."""

import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from misd.arrays import Floats, Ints, unit
from misd.backbones.embedder import Embedder
from misd.classifier import Classifier, Images
from misd.datasets.sampling import duplicates_of_test
from misd.detection.assessing import Assessment, answers, assess_images, watched
from misd.detection.examples import (
    Examples,
    embed_items,
    plain_labels,
    read_calibration,
    read_items,
)
from misd.detection.fitted import Fitted
from misd.detection.policy import Summary, fit_policy
from misd.detection.subject import Subject, anchored, subject_of
from misd.detection.thresholds import Goal
from misd.embeddings import Embeddings
from misd.errors import MisdError, unknown
from misd.inputs.class_list import ClassNames
from misd.inputs.names import PLAIN_TEMPLATE, check_template
from misd.inputs.pictures import ImagesLike
from misd.kit.registry import find_method
from misd.method import Task
from misd.metrics.selective import Threshold, check_share
from misd.runtime.defaults import DEFAULT_BACKBONE
from misd.runtime.hardware import Precision
from misd.storage.files import PathLike


@dataclass(eq=False)
class Detector:
    """Predicts a class for each image, and how likely that prediction is to be right."""

    backbone: str | None = None
    """The default is `siglip-b16`, or the model that an embeddings file names."""
    class_names: ClassNames | None = None
    """Needed without labels. With them, it sets the prompt's words or adds classes."""
    template: str = PLAIN_TEMPLATE
    method: str = "auto"
    """`second-opinion` with labels and `label-free` without, or any other method's name."""
    keep_predictions: bool = False
    """Audit the model's own answers, even where the shots classify better."""
    target_error: float | None = None
    """Among accepted predictions. The default is 0.05, unless there is a review budget."""
    review_budget: float | None = None
    delta: float = 0.1
    """The chance that a guarantee may fail."""
    weights: PathLike | None = None
    precision: Precision = "auto"
    seed: int = 0
    _fitted: Fitted | None = field(default=None, init=False, repr=False)
    _embedder: Embedder | None = field(default=None, init=False, repr=False)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        for name, value in params.items():
            if name not in self.get_params():
                raise unknown("parameter", name, self.get_params())
            setattr(self, name, value)
        self._embedder = None
        return self

    def fit(
        self,
        images: ImagesLike,
        labels: Iterable[Any] | None = None,
        *,
        calibration: PathLike | tuple[ImagesLike, Iterable[Any]] | None = None,
    ) -> Self:
        """Learn from images and their labels, of which None marks an unlabelled one.

        Without `labels`, `images` may be class folders, a table of path and label, or a hub
        dataset. `calibration` is more labelled images, drawn like those to come, on which the
        threshold is certified.
        """
        goal, template = self._goal(), check_template(self.template)
        given = None if labels is None else plain_labels(labels)
        items, words = read_items(images, given, self.class_names, self.method == "label-free")
        held_out = [] if calibration is None else read_calibration(calibration, words)

        embedder = Embedder(self.backbone or DEFAULT_BACKBONE, self.weights, self.precision)
        text = embedder.classes(list(words.values()), [template])
        classifier = Classifier(text, *embedder.logit_scale_and_bias())
        shots, more = (embed_items(part, embedder, text.shape[1]) for part in (items, held_out))

        as_given = {str(label): label for label in given or () if type(label) is int}
        subject = Subject(
            backbone=anchored(embedder.backbone),
            weights=anchored(self.weights or ""),
            weights_sha256=embedder.digest,
            template=template,
            classes=[as_given.get(label, label) for label in words],
            words=list(words.values()),
        )
        self._embedder = embedder
        return self._fit_and_choose_threshold(subject, classifier, shots, goal, more)

    def fit_embeddings(self, embeddings: Embeddings | PathLike) -> Self:
        """Learn from the training rows. The model, prompt and classes are the embeddings' own."""
        goal = self._goal()
        data = embeddings if isinstance(embeddings, Embeddings) else Embeddings.load(embeddings)
        if self.class_names is not None or self.template != PLAIN_TEMPLATE:
            raise MisdError(
                "embeddings fix the classes and the prompt; to change them, embed again"
            )
        if len(set(data.class_names)) < len(data.class_names) or "" in data.class_names:
            raise MisdError("class_names must give each class a name of its own")
        subject = subject_of(data.backbone, data.provenance, data.class_names)
        subject.backbone = subject.backbone or anchored(self.backbone or "")
        subject.weights = anchored(self.weights or "")
        blind = self.method == "label-free"
        names = [None if blind else data.class_names[label] for label in data.train_labels]
        width = data.text_features.shape[1]
        examples = Examples.of(zip(data.train_features, names, strict=True), width)
        self._embedder = None
        return self._fit_and_choose_threshold(
            subject, data.classifier, examples, goal, Examples.of([], width)
        )

    def _goal(self) -> Goal:
        if self.target_error is not None and self.review_budget is not None:
            raise MisdError("give a target error rate or a review budget, not both")
        target = Goal.target_error if self.target_error is None else self.target_error
        goal = Goal(target, self.review_budget, self.delta)
        check_share("the target error rate", goal.target_error)
        check_share("the review budget", goal.review_budget or 0, closed=True)
        check_share("delta", self.delta)
        if self.method != "auto" and "second encoder" in find_method(self.method).sees:
            raise MisdError(f"{self.method} needs a second encoder, which only the benchmark runs")
        return goal

    def _fit_and_choose_threshold(
        self, subject: Subject, classifier: Classifier, shots: Examples, goal: Goal, more: Examples
    ) -> Self:
        number = {str(label): index for index, label in enumerate(subject.classes)}

        def labelled(examples: Examples) -> tuple[Images, Ints]:
            labels = np.array([number[label] for label in examples.labels], np.int64)
            return classifier.see(examples.features), labels

        if not len(shots.features) + len(shots.unlabelled):
            raise MisdError("there are no images to fit on")
        if more.labels and shots.labels and duplicates_of_test(more.features, shots.features).any():
            raise MisdError("some calibration images are also among those to fit on; remove them")
        name = self.method
        if name == "auto":
            name = "second-opinion" if shots.labels else "label-free"
        pool = shots.unlabelled
        if "labels" not in find_method(name).sees:
            pool = np.concatenate([pool, shots.features])
        task = Task(*labelled(shots), classifier.see(pool), self.seed)
        held_out = labelled(more) if more.labels else None
        policy = fit_policy(name, task, goal, self.keep_predictions, held_out)
        self._fitted = Fitted(subject, classifier, policy)
        return self

    @property
    def fitted(self) -> Fitted:
        if self._fitted is None:
            raise MisdError("this detector is not fitted yet; call fit, or Detector.load")
        return self._fitted

    @property
    def classes_(self) -> np.ndarray:
        return np.array(self.fitted.subject.classes)

    @property
    def threshold_(self) -> Threshold:
        return self.fitted.policy.threshold

    @property
    def summary_(self) -> Summary:
        return self.fitted.policy.summary

    def predict(self, images: ImagesLike) -> np.ndarray:
        """Each image's class, or None where it could not be read."""
        return np.array([row.prediction for row in self.assess(images)])

    def confidence(self, images: ImagesLike) -> Floats:
        """The probability that each prediction is right, or NaN where there is none."""
        return np.array([row.confidence for row in self.assess(images)], float)

    def assess(self, images: ImagesLike) -> Iterator[Assessment]:
        """One row an image, in order, as they are computed."""
        return watched(self.fitted, assess_images(self.fitted, self._checked_embedder(), images))

    def assess_features(self, blocks: Iterable[Floats]) -> Iterator[Assessment]:
        """The same for matrices of embeddings. A row's `path` is its number."""
        found = (answer for block in blocks for answer in answers(self.fitted, block))
        return watched(self.fitted, (Assessment(str(row), *a) for row, a in enumerate(found)))

    def _checked_embedder(self) -> Embedder:
        if self._embedder is None:
            subject = self.fitted.subject
            weights = self.weights or subject.weights or None
            if not (backbone := subject.backbone or self.backbone):
                raise MisdError(
                    "the detector was fitted on embeddings that name no model; to predict images, "
                    "name that model with --backbone"
                )
            embedder = Embedder(backbone, weights, self.precision)
            what = f"weights of {subject.backbone} with the checksum"
            subject.refuse_other(what, embedder.digest[:16], subject.weights_sha256[:16])
            self._embedder = embedder
        return self._embedder

    def require_same_model(
        self, backbone: str, provenance: dict[str, Any], class_names: list[str], text: Floats | None
    ) -> None:
        """Refuse embeddings that were made with another model, prompt or list of classes."""
        self.fitted.subject.refuse_other_model(subject_of(backbone, provenance, class_names))
        known = self.fitted.classifier.unit_text
        if text is not None and (
            text.shape != known.shape or (unit(text) * known).sum(1).min() < 0.995
        ):
            raise MisdError(
                "the text_features differ from the detector's, so the model, the prompt or the "
                "classes do; fit a new detector"
            )

    def save(self, path: PathLike) -> None:
        self.fitted.save(path)

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        backbone: str | None = None,
        template: str | None = None,
        class_names: ClassNames | None = None,
        weights: PathLike | None = None,
        precision: Precision = "auto",
        method: str | None = None,
    ) -> Self:
        """`backbone`, `template` and `class_names` are what you expect: another is refused.

        `weights` says where the model lies now. `method` is needed for one that is not installed.
        """
        fitted = Fitted.load(path, method)
        subject = fitted.subject
        subject.refuse_other("model", backbone and anchored(backbone), subject.backbone)
        subject.refuse_other("prompt", template, subject.template)
        if class_names is not None:
            subject.refuse_other_classes(class_names)
        detector = cls(
            subject.backbone or backbone,
            dict(zip(map(str, subject.classes), subject.words, strict=True)),
            subject.template or PLAIN_TEMPLATE,
            fitted.policy.name,
            weights=weights,
            precision=precision,
        )
        detector._fitted = fitted
        return detector
