"""Recognise images that are unlike the labelled ones: from another domain, or another class."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit, stdtrit

from misd.arrays import Flags, Floats, Ints, row_blocks, sigmoid, unit
from misd.classifier import Images
from misd.learning.class_evidence import ClassModel, whiten
from misd.metrics.recalibration import Recalibration, fit_recalibration

_FAR_SHARE, _NEGATIVE_SHARE = 0.005, 0.01
"""The share of known images that the limit on novelty, and that on the margin, may reject."""
_FARTHEST = 6.0
"""The most standard deviations to which an outlier among the labelled images can lift the limit."""
_HALVED_AT, _STEEPNESS = 2.5, 2.0
"""The novelty at which a confidence is halved, and how fast it falls there. A lower novelty rejects
more corrupted images, and more clean ones too.
"""


@dataclass(frozen=True, eq=False)
class Novelty:
    """Class means with a shared covariance, against which an image can look novel."""

    centre: Floats
    whitener: Floats
    means: Floats
    counts: Ints
    noise: float
    negatives: Floats
    """The directions of the images that are labelled as being of no known class."""
    positives: Floats
    """The directions of the other images. They are kept only if there are negatives."""

    @classmethod
    def fit(cls, images: Images, labels: Ints) -> "Novelty":
        known = np.argsort(labels, kind="stable")[(labels < 0).sum() :]
        model = ClassModel.fit(images.unit[known], labels[known], images.unit[:1])
        negatives = unit(images.unit[labels < 0] - model.centre).astype(np.float32)
        others = known if len(negatives) else known[:0]
        positives = unit(images.unit[others] - model.centre).astype(np.float32)
        whitener, noise = model.whitener.astype(np.float32), max(model.noise, 1e-9)
        return cls(model.centre, whitener, model.means, model.counts, noise, negatives, positives)

    def features(self, images: Images) -> Floats:
        """Return a column for each measure of novelty. Higher is more novel.

        They are the distance to the nearest class mean, the angle to it, and, if there are prompts,
        the angle to the nearest one. The last column is the negative margin.
        """
        white = whiten((images.unit - self.centre).astype(np.float32), self.whitener)
        products, lengths = white @ self.means.T.astype(np.float32), (self.means**2).sum(1)
        own = np.vecdot(white, white)[:, None]
        distance = (own - 2 * products + lengths - self.noise / self.counts).min(1) / self.noise
        cosine = (products / np.sqrt(own * lengths + 1e-30)).max(1)
        columns = [np.log(np.maximum(distance, 0.01)), -cosine]
        if images.classifier.has_text and images.own_logits is None:
            columns.append(-images.logits.max(1) / images.classifier.logit_scale)
        elif images.classifier.has_text:
            columns.append(-(images.unit @ images.classifier.unit_text.T).max(1))
        return np.column_stack([*columns, self._negative_margin(images)])

    def _negative_margin(self, images: Images) -> Floats:
        """Return how much nearer each image is to a negative than to any image of a known class."""
        if not len(self.negatives):
            return np.full(len(images), -2.0)
        x = unit(images.unit - self.centre).astype(np.float32)
        return np.asarray(
            _highest_cosine(x, self.negatives) - _highest_cosine(x, self.positives), float
        )


def _highest_cosine(x: Floats, others: Floats) -> Floats:
    return np.concatenate([(x[rows] @ others.T).max(1) for rows in row_blocks(len(x), len(others))])


@dataclass(frozen=True, eq=False)
class Familiarity:
    """Joins the novelty features into one novelty, with limits that few known images exceed."""

    centre: Floats
    weights: Floats
    allowances: Floats
    """The extra novelty allowed to each class, since one without shots lies far from every mean."""
    max_novelty: float
    max_negative_margin: float

    @classmethod
    def fit(
        cls, features: Floats, independent_share: float, lacks_shots: Flags, hidden: Floats | None
    ) -> "Familiarity":
        """Fit on out-of-fold `features`. `hidden` are those from fits without the class's shots."""
        known, margins = features[:, :-1], features[:, -1]
        centre, weights = known.mean(0), 1 / np.maximum(known.std(0), 1e-6)
        weights /= max(((known - centre) @ weights).std(), 1e-6)
        novelty, count = (known - centre) @ weights, len(known) * independent_share
        # With few rows the highest novelty is no guide to the tail, and Student's t is better.
        t_quantile = stdtrit(max(count - 1, 1), 1 - _FAR_SHARE) * np.sqrt(1 + 1 / count)
        far = max(min(_exceeded_by(novelty, _FAR_SHARE), _FARTHEST), t_quantile)
        allowance = 0.0
        if hidden is not None:
            allowance = max(_exceeded_by((hidden[:, :-1] - centre) @ weights, 0.02) - far, 0)
        margin = max(_exceeded_by(margins, _NEGATIVE_SHARE), 0)
        return cls(centre, weights, allowance * lacks_shots, far, margin)

    def novelty(self, features: Floats, prediction: Ints) -> Floats:
        """Return each image's novelty, in standard deviations of the known images' novelty."""
        return (features[:, :-1] - self.centre) @ self.weights - self.allowances[prediction]

    def log_discount(self, features: Floats, prediction: Ints) -> Floats:
        """Return the log of the factor by which novelty lowers each confidence."""
        return -np.logaddexp(0, _STEEPNESS * (self.novelty(features, prediction) - _HALVED_AT))

    def unfamiliar(self, features: Floats, prediction: Ints, confidence: Floats) -> Flags:
        is_far = self.novelty(features, prediction) > self.max_novelty
        return is_far | (features[:, -1] > self.max_negative_margin)


def _exceeded_by(values: Floats, share: float) -> float:
    """Return what about this share of new values will exceed, or the highest of too few values."""
    return float(np.sort(values)[-max(int(share * (len(values) + 1)), 1)])


@dataclass(frozen=True, eq=False)
class UnknownClasses:
    """The chance that an image is of a known class, learnt from classes held out in turn."""

    direction: Floats
    recalibration: Recalibration
    prior: float

    @classmethod
    def fit(
        cls, score: Floats, features: Floats, is_known: Flags, share: float
    ) -> "UnknownClasses":
        """Fit Fisher's linear discriminant, and recalibrate it for this `share` of unknowns."""
        inputs = _discriminant_inputs(score, features)
        known, hidden = inputs[is_known], inputs[~is_known]
        spread = np.cov(known.T) + np.cov(hidden.T)
        spread += np.diag(0.05 * np.diag(spread) + 1e-9)
        direction = np.linalg.solve(spread, known.mean(0) - hidden.mean(0))
        recalibration = fit_recalibration(inputs @ direction, is_known)
        return cls(direction, recalibration, float(logit(1 - share) - logit(is_known.mean())))

    def chance_known(self, score: Floats, features: Floats) -> Floats:
        odds = self.recalibration.log_odds(_discriminant_inputs(score, features) @ self.direction)
        return sigmoid(odds + self.prior)


def _discriminant_inputs(score: Floats, features: Floats) -> Floats:
    return np.column_stack([np.arcsinh(score), features[:, :-1]])
