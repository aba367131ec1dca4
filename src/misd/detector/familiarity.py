"""Which images are too novel to accept, with cuts that cost few of the known ones."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit, stdtrit

from misd.arrays import Flags, Floats, Ints
from misd.detector.opinions import Opinion

_FAR_SHARE, _NEAR_SHARE, _NEGATIVE_SHARE = 0.005, 0.012, 0.01
"""The share of known images that each cut may turn away."""
_FARTHEST = 6.0
"""Deviations. One stray image among the labelled ones must not open the door to all."""
_LEAST_NOVEL = 1.0
_NOVELTY_A_LOG_ODDS = 0.3
_USUAL_KEPT = 2000


@dataclass(frozen=True, eq=False)
class Familiarity:
    centre: Floats
    weights: Floats
    allowances: Floats
    """For each class. One without shots lies further from them all, and is still known."""
    usual: Floats
    """The novelty of images like the stream should be, from the highest down."""
    usual_count: float
    """How many independent images those stand for."""
    far: float
    negative: float
    bar: float = 1.0
    near: float = np.inf
    """An image that only just passes the `bar` on confidence is turned away from this novelty."""

    @classmethod
    def fit(
        cls, known: Opinion, independent_share: float, shotless: Flags, hidden: Opinion | None
    ) -> "Familiarity":
        """`known` is out of fold, and `hidden` from fits that had no shots of the class."""
        assert known.signs is not None and known.lean_to_negatives is not None
        centre, weights = known.signs.mean(0), 1 / np.maximum(known.signs.std(0), 1e-6)
        weights /= max(((known.signs - centre) @ weights).std(), 1e-6)
        novelty, count = (known.signs - centre) @ weights, len(known) * independent_share
        # With few rows their highest is no guide to the tail, and a bell curve is a better one.
        bell = stdtrit(max(count - 1, 1), 1 - _FAR_SHARE) * np.sqrt(1 + 1 / count)
        far = max(min(_exceeded_by(novelty, _FAR_SHARE), _FARTHEST), bell)
        allowance = 0.0
        if hidden is not None and hidden.signs is not None:
            allowance = max(_exceeded_by((hidden.signs - centre) @ weights, 0.02) - far, 0)
        negative = max(_exceeded_by(known.lean_to_negatives, _NEGATIVE_SHARE), 0)
        fitted = cls(centre, weights, allowance * shotless, novelty, count, far, negative)
        return fitted.expecting(novelty)

    def expecting(self, novelty: Floats) -> "Familiarity":
        ordered = np.sort(novelty)[::-1]
        return replace(self, usual=ordered[evenly(len(ordered), min(len(ordered), _USUAL_KEPT))])

    def with_bar(self, known: Opinion, confidence: Floats, bar: float) -> "Familiarity":
        """Foreign images that look like a class pass the bar narrowly, and are fairly novel."""
        barred = replace(self, bar=bar)
        doubt = barred._doubt(self.novelty(known), confidence)
        return replace(barred, near=max(_exceeded_by(doubt, _NEAR_SHARE), _LEAST_NOVEL))

    def novelty(self, opinion: Opinion) -> Floats:
        """In deviations of the known images."""
        assert opinion.signs is not None
        return (opinion.signs - self.centre) @ self.weights - self.allowances[opinion.prediction]

    def unfamiliar(self, opinion: Opinion, confidence: Floats) -> Flags:
        assert opinion.lean_to_negatives is not None
        novelty, like_negatives = self.novelty(opinion), opinion.lean_to_negatives > self.negative
        return (
            (novelty > self.far) | (self._doubt(novelty, confidence) > self.near) | like_negatives
        )

    def _doubt(self, novelty: Floats, confidence: Floats) -> Floats:
        margin = logit(confidence.clip(1e-9, 1 - 1e-9)) - logit(np.clip(self.bar, 0.01, 1 - 1e-9))
        return np.where(margin >= 0, novelty - _NOVELTY_A_LOG_ODDS * margin, -np.inf)


def evenly(total: int, count: int) -> Ints:
    """`count` places among `total`, evenly spread. They repeat if there are too few."""
    return ((np.arange(count) + 0.5) * total / max(count, 1)).astype(int)


def _exceeded_by(values: Floats, share: float) -> float:
    """What about this share of new values will exceed, or the highest if there are too few."""
    return float(np.sort(values)[-max(int(share * (len(values) + 1)), 1)])
