"""Images unlike those that a detector has learnt from: foreign ones, and unknown classes."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit, stdtrit

from misd.arrays import Flags, Floats, Ints, evenly_spaced, row_blocks, sigmoid, unit
from misd.classifier import Images
from misd.learning.class_evidence import ClassModel
from misd.metrics.recalibration import Recalibration, fit_recalibration

_FAR_SHARE, _NEGATIVE_SHARE = 0.005, 0.01
"""The share of known images that each cut may turn away."""
_FARTHEST = 6.0
"""In standard deviations, so that one outlier among the labelled images cannot lift the cut."""
_HALVED_AT, _STEEPNESS = 2.5, 2.0
"""The novelty at which a confidence is halved, and how fast it falls there. A lower one turns more
corrupted images away, and more clean ones too."""
_NOVELTY_A_LOG_ODDS = 0.3
_USUAL_KEPT = 2000


@dataclass(frozen=True, eq=False)
class Novelty:
    """Class means with a shared covariance, against which an image can look novel."""

    centre: Floats
    whitener: Floats
    means: Floats
    counts: Ints
    noise: float
    negatives: Floats
    """The directions of the images of no known class."""
    positives: Floats
    """Those of the others, if there are negatives to hold them against."""

    @classmethod
    def fit(cls, images: Images, labels: Ints) -> "Novelty":
        known = np.argsort(labels, kind="stable")[(labels < 0).sum() :]
        model = ClassModel.fit(images.unit[known], labels[known], images.unit[:1])
        negatives = unit(images.unit[labels < 0] - model.centre).astype(np.float32)
        others = known if len(negatives) else known[:0]
        positives = unit(images.unit[others] - model.centre).astype(np.float32)
        whitener, noise = model.whitener.astype(np.float32), max(model.noise, 1e-9)
        return cls(model.centre, whitener, model.means, model.counts, noise, negatives, positives)

    def signs(self, images: Images) -> Floats:
        """A column for each: far from every class mean, at an angle to each, unlike every prompt.

        A last one says how much nearer an image of no known class is than any of a known one.
        """
        white = (images.unit - self.centre).astype(np.float32) @ self.whitener
        products, lengths = white @ self.means.T, (self.means**2).sum(1)
        own = np.vecdot(white, white)[:, None]
        distance = (own - 2 * products + lengths - self.noise / self.counts).min(1) / self.noise
        cosine = (products / np.sqrt(own * lengths + 1e-30)).max(1)
        signs = [np.log(np.maximum(distance, 0.01)), -cosine]
        if images.classifier.has_text:
            signs.append(-(images.unit @ images.classifier.unit_text.T).max(1))
        return np.column_stack([*signs, self._lean_to_negatives(images)])

    def _lean_to_negatives(self, images: Images) -> Floats:
        if not len(self.negatives):
            return np.full(len(images), -2.0)
        x = unit(images.unit - self.centre).astype(np.float32)
        return np.asarray(_nearest(x, self.negatives) - _nearest(x, self.positives), float)


def _nearest(x: Floats, others: Floats) -> Floats:
    return np.concatenate([(x[rows] @ others.T).max(1) for rows in row_blocks(len(x), len(others))])


@dataclass(frozen=True, eq=False)
class Familiarity:
    """Joins the signs into one novelty, with cuts on it that cost few of the known images."""

    centre: Floats
    weights: Floats
    allowances: Floats
    """For each class. One without shots lies further from them all, and is still known."""
    usual: Floats
    """The novelty that the stream's images should have, from the highest down."""
    usual_count: float
    """How many independent images those stand for."""
    far: float
    negative: float
    bar: float = 1.0
    near: float = np.inf
    """An image that only just passes the `bar` on confidence is turned away from this novelty."""
    discounts: bool = False
    """Whether confidence falls smoothly with novelty. Format version 2 has `near` in its place."""

    @classmethod
    def fit(
        cls, signs: Floats, independent_share: float, shotless: Flags, hidden: Floats | None
    ) -> "Familiarity":
        """`signs` are out of fold, and `hidden` those from fits that had no shots of the class."""
        known, lean = signs[:, :-1], signs[:, -1]
        centre, weights = known.mean(0), 1 / np.maximum(known.std(0), 1e-6)
        weights /= max(((known - centre) @ weights).std(), 1e-6)
        novelty, count = (known - centre) @ weights, len(known) * independent_share
        # With few rows their highest is no guide to the tail, and Student's t is a better one.
        by_t = stdtrit(max(count - 1, 1), 1 - _FAR_SHARE) * np.sqrt(1 + 1 / count)
        far = max(min(_exceeded_by(novelty, _FAR_SHARE), _FARTHEST), by_t)
        allowance = 0.0
        if hidden is not None:
            allowance = max(_exceeded_by((hidden[:, :-1] - centre) @ weights, 0.02) - far, 0)
        negative = max(_exceeded_by(lean, _NEGATIVE_SHARE), 0)
        fitted = cls(centre, weights, allowance * shotless, novelty, count, far, negative)
        return fitted.expecting(novelty)

    def expecting(self, novelty: Floats) -> "Familiarity":
        ordered = np.sort(novelty)[::-1]
        kept = evenly_spaced(len(ordered), min(len(ordered), _USUAL_KEPT))
        return replace(self, usual=ordered[kept])

    def novelty(self, signs: Floats, prediction: Ints) -> Floats:
        """In standard deviations of the known images."""
        return (signs[:, :-1] - self.centre) @ self.weights - self.allowances[prediction]

    def log_discount(self, signs: Floats, prediction: Ints) -> Floats:
        return -np.logaddexp(0, _STEEPNESS * (self.novelty(signs, prediction) - _HALVED_AT))

    def unfamiliar(self, signs: Floats, prediction: Ints, confidence: Floats) -> Flags:
        novelty = self.novelty(signs, prediction)
        is_doubtful = self._doubt(novelty, confidence) > self.near
        return (novelty > self.far) | is_doubtful | (signs[:, -1] > self.negative)

    def _doubt(self, novelty: Floats, confidence: Floats) -> Floats:
        margin = logit(confidence.clip(1e-9, 1 - 1e-9)) - logit(np.clip(self.bar, 0.01, 1 - 1e-9))
        return np.where(margin >= 0, novelty - _NOVELTY_A_LOG_ODDS * margin, -np.inf)


def _exceeded_by(values: Floats, share: float) -> float:
    """What about this share of new values will exceed, or the highest if there are too few."""
    return float(np.sort(values)[-max(int(share * (len(values) + 1)), 1)])


@dataclass(frozen=True, eq=False)
class UnknownClasses:
    """The chance that an image is of a known class, learnt from classes held out in turn."""

    direction: Floats
    recalibration: Recalibration
    prior: float

    @classmethod
    def fit(cls, score: Floats, signs: Floats, is_known: Flags, share: float) -> "UnknownClasses":
        """Fisher's linear discriminant, recalibrated for that `share` of unknown classes."""
        clues = _clues(score, signs)
        known, hidden = clues[is_known], clues[~is_known]
        spread = np.cov(known.T) + np.cov(hidden.T)
        spread += np.diag(0.05 * np.diag(spread) + 1e-9)
        direction = np.linalg.solve(spread, known.mean(0) - hidden.mean(0))
        recalibration = fit_recalibration(clues @ direction, is_known)
        return cls(direction, recalibration, float(logit(1 - share) - logit(is_known.mean())))

    def chance_known(self, score: Floats, signs: Floats) -> Floats:
        odds = self.recalibration.log_odds(_clues(score, signs) @ self.direction)
        return sigmoid(odds + self.prior)


def _clues(score: Floats, signs: Floats) -> Floats:
    return np.column_stack([np.arcsinh(score), signs[:, :-1]])
