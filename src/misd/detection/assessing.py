"""A fitted detector's rows for new images or embeddings, as they are computed."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from misd.arrays import Floats
from misd.backbones.embedder import Embedder
from misd.detection.fitted import Fitted
from misd.embeddings import check_features
from misd.errors import MisdError
from misd.inputs.pictures import ImagesLike, Picture, named_pictures
from misd.metrics.selective import warn_if_unreachable

_ROWS_A_BLOCK = 64


class Assessment(NamedTuple):
    """One image. If it could not be read, `error` says why and it has no prediction."""

    path: str
    prediction: str | int | None
    confidence: float | None
    """The probability that the prediction is right."""
    accept: bool
    zero_shot: str | int | None
    error: str | None = None


def assess_images(fitted: Fitted, embedder: Embedder, images: ImagesLike) -> Iterator[Assessment]:
    names: deque[str] = deque()

    def pictures() -> Iterator[Picture]:
        for name, picture in named_pictures(images):
            names.append(name)
            yield picture

    vectors = embedder.stream(pictures())
    while block := list(islice(vectors, _ROWS_A_BLOCK)):
        good = [vector for vector in block if not isinstance(vector, MisdError)]
        found = answers(fitted, np.stack(good)) if good else iter(())
        for vector in block:
            if isinstance(vector, MisdError):
                yield Assessment(names.popleft(), None, None, False, None, str(vector))
            else:
                yield Assessment(names.popleft(), *next(found))


def answers(fitted: Fitted, features: Floats) -> Iterator[tuple[str | int, float, bool, str | int]]:
    features = check_features("the embeddings", features)
    if features.shape[1] != (width := fitted.classifier.text_features.shape[1]):
        raise MisdError(
            f"these embeddings have {features.shape[1]} dimensions, but the detector was "
            f"fitted on {width}, from {fitted.subject.backbone}; use that model"
        )
    images, classes = fitted.classifier.see(features), fitted.subject.classes
    prediction, confidence = fitted.policy.apply(images)
    for label, p, own in zip(prediction, confidence.tolist(), images.prediction, strict=True):
        yield classes[label], p, p >= fitted.policy.threshold.value, classes[own]


def watched(fitted: Fitted, rows: Iterator[Assessment]) -> Iterator[Assessment]:
    """Warns at the end if next to nothing was accepted."""
    accepted = total = 0
    for row in rows:
        accepted, total = accepted + row.accept, total + (row.error is None)
        yield row
    warn_if_unreachable(accepted, total, fitted.policy.threshold.value)
