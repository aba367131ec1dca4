"""Signs that an image is unlike those that a detector has learnt from."""

from dataclasses import dataclass

import numpy as np

from misd.arrays import Floats, Ints, row_blocks, unit
from misd.classifier import Images
from misd.learning.class_evidence import ClassModel


@dataclass(frozen=True, eq=False)
class Novelty:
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
        """A column for each: far from every class mean, askew to each, and unlike every prompt."""
        white = (images.unit - self.centre).astype(np.float32) @ self.whitener
        products, lengths = white @ self.means.T, (self.means**2).sum(1)
        own = (white.astype(np.float64) ** 2).sum(1, keepdims=True)
        distance = (own - 2 * products + lengths - self.noise / self.counts).min(1) / self.noise
        cosine = (products / np.sqrt(own * lengths + 1e-30)).max(1)
        signs = [np.log(np.maximum(distance, 0.01)), -cosine]
        if images.classifier.has_text:
            signs.append(-(images.unit @ images.classifier.unit_text.T).max(1))
        return np.column_stack(signs)

    def lean_to_negatives(self, images: Images) -> Floats:
        """How much nearer an image of no known class is than any of a known one."""
        if not len(self.negatives):
            return np.full(len(images), -2.0)
        x = unit(images.unit - self.centre).astype(np.float32)
        return np.asarray(_nearest(x, self.negatives) - _nearest(x, self.positives), float)


def _nearest(x: Floats, others: Floats) -> Floats:
    return np.concatenate([(x[rows] @ others.T).max(1) for rows in row_blocks(len(x), len(others))])
