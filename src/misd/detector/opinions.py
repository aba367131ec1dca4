"""What a fitted method says of images, before any calibration or cut."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from misd.arrays import Flags, Floats, Ints, log_odds, log_softmax, sigmoid
from misd.classifier import Images
from misd.detector.novelty import Novelty
from misd.method import Method, checked_scores, predictions


@dataclass(frozen=True, eq=False)
class Opinion:
    prediction: Ints
    score: Floats
    confidence: Floats | None
    """The method's own, where it has one."""
    log_p: Floats
    """N x C: the method's distribution over the classes, or else the model's."""
    signs: Floats | None = None
    lean_to_negatives: Floats | None = None

    @classmethod
    def of(cls, method: Method, novelty: Novelty | None, images: Images) -> "Opinion":
        scores = checked_scores(method, images)
        logits = images.logits if scores.logits is None else scores.logits
        log_p = log_softmax(logits).astype(np.float32)
        opinion = cls(predictions(scores, images), scores.score, scores.confidence, log_p)
        if novelty is None:
            return opinion
        lean = novelty.lean_to_negatives(images)
        return replace(opinion, signs=novelty.signs(images), lean_to_negatives=lean)

    @classmethod
    def joined(cls, parts: Sequence["Opinion"]) -> "Opinion":
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(None if c[0] is None else np.concatenate(c) for c in columns))  # type: ignore[arg-type]

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, rows: Flags | Ints) -> "Opinion":
        return Opinion(*(None if c is None else c[rows] for c in vars(self).values()))  # type: ignore[arg-type]

    def as_classifier(self) -> "Opinion":
        """The best class of the same distribution, in place of the prediction under audit."""
        score = log_odds(self.log_p, best := self.log_p.argmax(1))
        return replace(self, prediction=best, score=score, confidence=sigmoid(score))
