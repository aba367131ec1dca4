"""The interface that every misclassification detector implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from misd.arrays import Flags, Floats, Ints, log_odds, sigmoid
from misd.classifier import Classifier, Images
from misd.errors import MisdError, NonFinite, NotRun
from misd.errors import NotApplicable as NotApplicable
from misd.tensors import as_array
from misd.views import TEXT_ENCODER, TextEncoder, required_views, views_in, why_absent

if TYPE_CHECKING:
    from torch import Tensor

Input = str
"""An input is `labels`, `unlabelled`, `text encoder`, `inner if present`, or a view's name."""


def visible_rows(sees: tuple[Input, ...], shots: Flags, pool: Flags) -> tuple[Flags, Flags]:
    """Return the labelled and the unlabelled rows that a method with these inputs is given."""
    labelled = shots & ("labels" in sees)
    return labelled, pool & ~labelled & ("unlabelled" in sees)


@dataclass(frozen=True, eq=False)
class Task:
    """Everything that a fit may use. It has no field that could hold a test image or label."""

    shots: Images
    """The labelled images."""
    labels: Ints
    """The class of each shot, counted from 0."""
    unlabelled: Images
    """The other training images. Empty unless the method lists `unlabelled` in `sees`."""
    seed: int = 0
    """The seed for all of the method's randomness."""
    dataset: str = ""
    """The dataset's name, only for methods whose authors fixed settings for each dataset."""
    protocol: str = "standard"
    untuned_text_features: Floats | None = None
    """On a text-tuned base, the class embeddings from before the tuning."""
    text_encoder: TextEncoder | None = None
    """The model's text tower, if the method lists `text encoder` in `sees`."""

    @property
    def classifier(self) -> Classifier:
        """The frozen classifier whose predictions are being scored."""
        return self.shots.classifier

    @property
    def correct(self) -> Flags:
        """Whether the classifier gets each shot right."""
        return self.shots.prediction == self.labels

    def restricted_to(self, sees: tuple[Input, ...]) -> "Task":
        """Return a copy that holds only the inputs listed in `sees`."""
        if "labels" in sees and not len(self.labels):
            raise NotRun("there are no shots; without labelled images, use label-free")
        views = views_in(sees)
        for view in required_views(sees):
            if not self.shots.has_view(view):
                raise NotRun(why_absent(view))
        if TEXT_ENCODER in sees and self.text_encoder is None:
            raise NotRun("it needs the text encoder, and these embeddings do not name its weights")
        is_shot = np.arange(len(self.shots) + len(self.unlabelled)) < len(self.shots)
        labelled, unlabelled = visible_rows(sees, is_shot, ~is_shot)
        shots, pool = self.shots[labelled[is_shot]], self.unlabelled[unlabelled[~is_shot]]
        return replace(
            self,
            shots=shots.with_views(views),
            labels=self.labels[labelled[is_shot]],
            unlabelled=pool.with_views(views),
            text_encoder=self.text_encoder if TEXT_ENCODER in sees else None,
        )


@dataclass(frozen=True, eq=False)
class Scores:
    """What `Method.score` returns when it has more to give than one number per image."""

    score: Floats
    """One number per image. Higher means more trusted, and only the order counts."""
    prediction: Ints | None = None
    """The predicted classes, if the method changes the classifier's predictions."""
    confidence: Floats | None = None
    """The probability of being right, where the method gives one. ECE needs it."""
    logits: Floats | None = None
    """The logits, N x C, where the method gives a distribution over classes. NLL needs them."""
    tau: Floats | None = None
    """The factor on each image's logits, where the method is such a rescaling."""
    accept: Flags | None = None
    """Which predictions it accepts, where the method sets a threshold of its own."""

    @classmethod
    def of_logits(
        cls, logits: "Floats | Tensor", prediction: "Ints | Tensor", tau: Floats | None = None
    ) -> "Scores":
        """Score each prediction by its softmax probability, ranked by its log-odds."""
        z, classes = as_array(logits), as_array(prediction)
        score = log_odds(z, classes)
        return cls(score, classes, sigmoid(score), z, tau)


class Roles(NamedTuple):
    """The names of two methods that have one fit, and give the same logits."""

    scorer: str
    """This one scores the model's predictions."""
    classifier: str
    """This one predicts the most likely class of those logits."""


class Method(ABC):
    """The base class of a misclassification detector.

    Settings are arguments of the constructor, and what `fit` learns is kept in attributes.
    """

    title: ClassVar[str] = ""
    """Its name in tables. In the pipeline, an added method has the `title` in params.yaml."""
    sees: ClassVar[tuple[Input, ...]] = ("labels",)
    """The inputs that a fit receives: `labels`, `unlabelled`, `text encoder` or any view."""
    shared_fit: ClassVar[Roles | None] = None
    """The names of two forms of one fit: one keeps the model's predictions, one makes its own."""
    tuning_grid: ClassVar[Mapping[str, Sequence[Any]]] = {}
    """Candidate values for the settings, chosen by cross-validation on the shots."""
    tuned_settings: Mapping[str, Any] = {}
    """What was chosen for this fit. The results record it."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if isinstance(cls.sees, str):  # The author wrote ("labels"), without its comma.
            cls.sees = (cls.sees,)

    def fit(self, task: Task) -> Self:
        """Learn from the task, and return `self`. By default it learns nothing."""
        return self

    @abstractmethod
    def score(self, images: Images) -> "Floats | Tensor | Scores":
        """Return one number per image, higher where the prediction is more likely right."""

    def parameter_count(self) -> int | None:
        """Return the number of trained parameters, if the tables should show one."""
        return None


def checked_scores(method: Method, images: Images) -> Scores:
    """Score the images, and return arrays with the predictions filled in.

    Raise a `MisdError` unless the method gives one finite number for each image.
    """
    result = method.score(images)
    if result is None:
        raise MisdError("its score method returned nothing")
    fields = vars(result) if isinstance(result, Scores) else {"score": result}
    given: dict[str, Any] = {k: as_array(v) for k, v in fields.items() if v is not None}
    for name, array in given.items():
        columns = [images.classifier.class_count] if name == "logits" else []
        if array.shape != (len(images), *columns):
            raise MisdError(f"it gave a {name} of shape {array.shape} for {len(images)} images")
    scores, score = Scores(**given), given["score"].astype(np.float64)
    if not np.isfinite(score).all():
        raise NonFinite("it gave scores that are NaN or infinite")
    if scores.confidence is not None and not np.all(np.abs(scores.confidence - 0.5) <= 0.5):
        raise MisdError("it gave confidences outside 0 to 1")
    return replace(scores, score=score, prediction=predictions(scores, images))


def predictions(scores: Scores, images: Images) -> Ints:
    """Return the method's own predictions if it made any, and otherwise the classifier's."""
    return images.prediction if scores.prediction is None else np.asarray(scores.prediction)
