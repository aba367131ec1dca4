"""The practitioner's interface, in scikit-learn's manner."""

import inspect
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from typing import Any, Self

import numpy as np

from misd.arrays import Floats
from misd.data.class_list import ClassNames, plain_class_names
from misd.data.names import PLAIN_TEMPLATE, check_template
from misd.data.pictures import ImagesLike
from misd.detector import assessing, evaluating
from misd.detector.assessing import Seen
from misd.detector.assessment import Assessment as Assessment
from misd.detector.assessment import Suspect
from misd.detector.deciding import Summary
from misd.detector.examples import plain_labels
from misd.detector.fitted import Fitted
from misd.detector.fitting import Findings, fit_sources
from misd.detector.model import Wishes, model_of
from misd.detector.scorecard import Scorecard
from misd.detector.sources import (
    Source,
    any_source,
    as_array,
    fill_vectors,
    is_matrix,
    read_embeddings,
    read_source,
)
from misd.detector.subject import Subject, anchored, subject_of
from misd.detector.thresholds import Goal
from misd.embeddings import Embeddings
from misd.encoders.embedder import Embedder
from misd.encoders.on_disk import weights_on_disk
from misd.errors import MisdError, unknown, warn
from misd.kit.registry import find_method
from misd.metrics.selective import Threshold, check_share
from misd.runtime.defaults import DEFAULT_BACKBONE
from misd.runtime.hardware import Precision
from misd.storage.files import PathLike
from misd.views import encoder_of, needs_model

Calibration = Embeddings | PathLike | tuple[Any, ...]
_FINDING_THE_MODEL = threading.Lock()


@dataclass(eq=False)
class Detector:
    """Predicts a class for each image, and how likely that prediction is to be right.

    Wherever it takes images, it also takes a matrix of features. Once fitted, it is safe to call
    from several threads.
    """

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
    unknown_share: float = 0.0
    """Of the images to come, the share from classes that the detector does not know."""
    coverage: float = Goal.coverage
    """How often the candidates are to hold the true class."""
    cache: bool = True
    """Whether embeddings are read from misd's cache and written to it."""
    guarantee_cost: float = Goal.guarantee_cost
    """After a review, the part of the accepted images that may be given up for a guarantee."""
    label_column: str | None = None
    """The column of a table or hub dataset that holds the labels, if that is not `label`."""
    _backbone_is_the_files: bool = field(default=False, init=False, repr=False)
    _findings: Findings | None = field(default=None, init=False, repr=False)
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
        self._backbone_is_the_files &= "backbone" not in params
        return self

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, Tags, TargetTags

        names = plain_class_names(self.class_names)
        if isinstance(names, list) and names != sorted(names):
            warn("scikit-learn's scorers of probabilities need sorted classes; sort class_names")
        return Tags("classifier", TargetTags(required=False), classifier_tags=ClassifierTags())

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def fit(
        self,
        images: ImagesLike,
        labels: Iterable[Any] | None = None,
        *,
        calibration: Calibration | None = None,
        logits: Any = None,
        groups: Iterable[Any] | None = None,
    ) -> Self:
        """Learn from images and their labels, of which None marks an unlabelled one.

        Without `labels`, `images` may be any source of `fit_sources`. `logits` are a network's own,
        one row an image. Images of one of the `groups` are not independent. `calibration` is more
        labelled images, drawn like those to come, on which the threshold is certified: a source, or
        a tuple of images, labels and any logits.
        """
        source = any_source(
            images, labels, is_matrix(images), logits, groups, False, self.label_column
        )
        return self.fit_sources(source, calibration=calibration)

    def fit_embeddings(self, embeddings: Embeddings | PathLike) -> Self:
        """Learn from the training rows. The model, prompt and classes are the embeddings' own."""
        return self.fit_sources(read_embeddings(embeddings))

    def fit_sources(
        self, *sources: Source | Embeddings | PathLike, calibration: Calibration | None = None
    ) -> Self:
        """Folders, tables, hub datasets and embeddings. A later label overrides an earlier one."""
        goal, template = self._goal(), check_template(self.template)
        read = partial(read_source, label_column=self.label_column)
        given, more = [s if isinstance(s, Source) else read(s) for s in sources], []
        if isinstance(calibration, tuple | list):
            images, labels, logits = (*calibration, None)[:3]
            more = [any_source(images, labels, is_matrix(images), logits, to_test=True)]
        elif calibration is not None:
            more = [read(calibration)]
        weights, blind = anchored(self.weights or ""), self.method == "label-free"
        embedders: list[Embedder] = []

        def embedder(subject: Subject | None) -> Embedder:
            if not embedders:
                embedders.append(self._embedder_for(subject))
            return embedders[0]

        names = plain_class_names(self.class_names)
        wishes = Wishes(self.backbone, weights, names, template, blind)
        model = model_of(given, more, wishes, embedder)
        self._fitted, self._findings = fit_sources(
            model, given, more, self.method, goal, self.keep_predictions, self.seed
        )
        self._embedder = embedders[0] if embedders else None
        return self

    def _goal(self) -> Goal:
        if self.target_error is not None and self.review_budget is not None:
            raise MisdError("give a target error rate or a review budget, not both")
        target = Goal.target_error if self.target_error is None else self.target_error
        goal = Goal(
            target,
            self.review_budget,
            self.delta,
            self.unknown_share,
            self.coverage,
            self.guarantee_cost,
        )
        check_share("the target error rate", goal.target_error)
        check_share("the review budget", goal.review_budget or 0, closed=True)
        check_share("delta", self.delta)
        check_share("the coverage", self.coverage)
        check_share("the guarantee's cost", self.guarantee_cost, closed=True)
        if self.unknown_share:
            check_share("the unknown share", self.unknown_share)
        if self.method != "auto" and (more := needs_model(find_method(self.method).sees)):
            need = "a second encoder" if encoder_of(more[0]) else f"'{more[0]}'"
            raise MisdError(f"{self.method} needs {need}, which only the benchmark supplies")
        return goal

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

    @property
    def scorecard_(self) -> Scorecard | None:
        """How it did on images that it had not seen, if there were any."""
        return self.fitted.policy.scorecard

    @property
    def findings(self) -> Findings:
        if self._findings is None:
            raise MisdError(
                "only a fit ranks the labels, and its file does not keep that; call fit"
            )
        return self._findings

    @property
    def suspects_(self) -> list[Suspect]:
        """Every labelled image, the most suspect first."""
        return self.findings.suspects

    def predict(self, images: ImagesLike, logits: Any = None) -> np.ndarray:
        """Each image's class, or None where it could not be read."""
        return np.array([row.prediction for row in self.assess(images, logits)])

    def confidence(self, images: ImagesLike, logits: Any = None) -> Floats:
        """The probability that each prediction is right, or NaN where there is none."""
        return np.array([row.confidence for row in self.assess(images, logits)], float)

    def predict_proba(self, images: ImagesLike, logits: Any = None) -> Floats:
        """A column for each of `classes_`. The prediction's holds its confidence."""
        return assessing.probabilities(self.fitted, self._watched(self.see(images, logits)))

    def score(self, images: ImagesLike, labels: Iterable[Any], logits: Any = None) -> float:
        """The accuracy."""
        pairs = zip(self.assess(images, logits), self._named(labels), strict=True)
        return float(np.mean([y in (row.prediction, str(row.prediction)) for row, y in pairs]))

    def _named(self, labels: Iterable[Any]) -> list[Any]:
        """Whole numbers stand for the classes in their order, unless the classes are numbers."""
        classes = self.fitted.subject.classes
        are_numbers = any(str(name).lstrip("-").isdecimal() for name in classes)
        names = {} if are_numbers else dict(enumerate(classes))
        return [names.get(y, y) if type(y) is int else y for y in plain_labels(labels)]

    def assess(self, images: ImagesLike, logits: Any = None) -> Iterator[Assessment]:
        """One row an image, in order, as they are computed."""
        return (seen.row for seen in self._watched(self.see(images, logits)))

    def assess_features(
        self, blocks: Iterable[Floats], logits: Iterable[Floats] | None = None
    ) -> Iterator[Assessment]:
        """The same for matrices of embeddings, and of logits. A row's `path` is its number."""
        own = repeat(None) if logits is None else map(as_array, logits)
        stream = assessing.assess_blocks(self.fitted, zip(blocks, own, strict=logits is not None))
        return (seen.row for seen in self._watched(stream))

    def see(self, images: ImagesLike, logits: Any = None) -> Iterator[Seen]:
        """The rows with their vectors, and without the warnings about the whole stream."""
        if self._are_features(images):
            return assessing.assess_blocks(self.fitted, [(as_array(images), as_array(logits))])
        embedder = self._checked_embedder()
        return assessing.assess_images(self.fitted, embedder, images, as_array(logits))

    def evaluate(
        self,
        images: Embeddings | ImagesLike,
        labels: Iterable[Any] | None = None,
        logits: Any = None,
    ) -> evaluating.Evaluation:
        """On images that it was not fitted on. Of a source with splits, those are the test rows."""
        fitted, takes_logits = self.fitted, self.fitted.sees.takes_logits
        labels = None if labels is None else self._named(labels)
        are_features = self._are_features(images)
        source = any_source(images, labels, are_features, logits, None, True, self.label_column)
        if data := source.embeddings:
            about = (data.backbone, data.provenance, data.class_names, data.text_features)
            self.require_same_model(*about)
        evaluating.keep_fair_rows(source)
        fill_vectors(
            source,
            self._checked_embedder,
            lambda file: fitted.refuse_other(file.subject, file.text),
            takes_logits,
        )
        return evaluating.evaluate(fitted, source)

    def warm_up(self) -> Self:
        """Load the model and run it once, so that the first image waits for neither."""
        self._checked_embedder().warm_up()
        self.fitted.try_out()
        return self

    def _watched(self, stream: Iterator[Seen]) -> Iterator[Seen]:
        return assessing.watched(self.fitted, stream)

    def _are_features(self, images: Any) -> bool:
        """For a detector with a model and a prompt, a matrix that could be a grey image is one."""
        if not is_matrix(images):
            return False
        fitted = self.fitted
        if not (fitted.classifier.has_text and (fitted.subject.backbone or self.backbone)):
            return True
        matrix = as_array(images)
        is_signed = matrix.dtype.kind == "f" and (matrix < -0.001).any()
        return isinstance(images, list | tuple) or bool(is_signed)

    def _checked_embedder(self) -> Embedder:
        with _FINDING_THE_MODEL:
            self._embedder = self._embedder or self._embedder_for(self.fitted.subject)
            return self._embedder

    def _embedder_for(self, subject: Subject | None) -> Embedder:
        if subject is None:
            return self._embedder_of(self.backbone or DEFAULT_BACKBONE, self.weights)
        if not (named := subject.backbone or self.backbone):
            raise MisdError(
                "the detector was fitted on embeddings that name no model; to give it images, "
                "name that model with --backbone"
            )
        embedder = self._embedder_of(named, self.weights or subject.weights or None)
        what = f"weights of {subject.backbone} with the checksum"
        subject.refuse_other(what, embedder.digest[:16], subject.weights_sha256[:16])
        return embedder

    def _embedder_of(self, name: str, weights: PathLike | None) -> Embedder:
        if self._backbone_is_the_files or anchored(name) != anchored(self.backbone or ""):
            weights = weights_on_disk(name, weights)
        return Embedder(name, weights, self.precision, self.cache)

    def require_same_model(
        self, backbone: str, provenance: dict[str, Any], class_names: list[str], text: Floats | None
    ) -> None:
        """Refuse embeddings that were made with another model, prompt or list of classes."""
        self.fitted.refuse_other(subject_of(backbone, provenance, class_names), text)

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
        cache: bool = True,
    ) -> Self:
        """`backbone`, `template` and `class_names` are what you expect: another is refused.

        `backbone` or `weights` may say where the model lies now. Only `backbone` lets a model that
        is not misd's own be downloaded. `method` is needed for one that is not installed.
        """
        fitted = Fitted.load(path, method)
        subject = fitted.subject
        if backbone:
            subject.follow(backbone, weights, cache)
        subject.refuse_other("model", backbone and anchored(backbone), subject.backbone)
        subject.refuse_other("prompt", template, subject.template)
        if (class_names := plain_class_names(class_names)) is not None:
            subject.refuse_other_classes(class_names)
        detector = cls(
            subject.backbone or backbone,
            dict(zip(map(str, subject.classes), subject.words, strict=True)),
            subject.template or PLAIN_TEMPLATE,
            fitted.policy.name,
            weights=weights,
            precision=precision,
            cache=cache,
        )
        detector._fitted, detector._backbone_is_the_files = fitted, not backbone
        return detector
