"""Our detector for when there are no labels at all: it learns from the unlabelled pool.

The zero-shot logits give the pool soft labels. Those train a Gaussian model and a vote of
neighbours, which improve the soft labels once more. s is the probability of the zero-shot
prediction under the three together. Classes that the model over-predicts are marked down, but only
in part: evening them out fully would ruin a pool whose classes really are uneven.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from misd.arrays import Floats, Ints, softmax, unit
from misd.classifier import Images
from misd.learning.class_evidence import SHARPNESS, whitener
from misd.method import Method, NotApplicable, Scores, Task

ZERO_SHOT_WEIGHT, GAUSSIAN_WEIGHT, VOTE_WEIGHT, FINAL_ZERO_SHOT_WEIGHT = 0.7, 0.15, 0.5, 0.85
EVENING, FINAL_EVENING = 0.7, 0.3
NEIGHBOURS, VOTE_FLOOR, PSEUDO_COUNT, ROUNDS = 10, 0.003, 3, 2
LARGEST_POOL = 20_000
_ROWS_A_BLOCK = 512


def evening_offsets(logits: Floats, strength: float) -> Floats:
    """Damped Sinkhorn steps: strength 1 would make every class equally frequent, 0 does nothing."""
    p, offsets = softmax(logits) + 1e-30, np.zeros(logits.shape[1])
    for _ in range(25):
        factors = np.exp(offsets)
        frequency = factors * ((1 / (p @ factors)) @ p) / len(p)
        offsets = strength * (offsets - np.log(frequency * len(offsets) + 1e-9))
    return offsets


@dataclass(frozen=True, eq=False)
class Neighbourhoods:
    rows: Ints
    weights: Floats

    @classmethod
    def find(cls, queries: Floats, pool: Floats, is_pool: bool = False) -> "Neighbourhoods":
        count = min(NEIGHBOURS, len(pool) - 1)
        rows, cosines = np.empty((len(queries), count), int), np.empty((len(queries), count))
        for first in range(0, len(queries), _ROWS_A_BLOCK):
            block = slice(first, first + _ROWS_A_BLOCK)
            similar = unit(queries[block]).astype(np.float32) @ pool.T
            if is_pool:
                np.fill_diagonal(similar[:, first:], -2)
            rows[block] = np.argpartition(similar, -count, 1)[:, -count:]
            cosines[block] = np.take_along_axis(similar, rows[block], 1)
        return cls(rows, softmax(SHARPNESS * cosines))

    def vote(self, soft_labels: Floats) -> Floats:
        pairs = zip(self.rows.T, self.weights.T, strict=True)
        return np.log(sum(weight[:, None] * soft_labels[row] for row, weight in pairs) + VOTE_FLOOR)


class LabelFree(Method):
    title = "Label-free"
    sees = ("unlabelled",)

    def fit(self, task: Task) -> Self:
        if len(task.unlabelled) < 2:
            raise NotApplicable("label-free needs at least two unlabelled images")
        pool = task.unlabelled[np.lexsort(task.unlabelled.features.T[:2])]
        pool = pool[np.random.default_rng(0).permutation(len(pool))[:LARGEST_POOL]]
        self.centre = pool.unit.mean(0)
        x = pool.unit - self.centre
        self.directions = unit(x).astype(np.float32)
        near = Neighbourhoods.find(x, self.directions, is_pool=True)
        w = whitener(x.T @ x, len(x) / 9)
        white, logits = x @ w, pool.logits
        for _ in range(ROUNDS):
            p = softmax(logits + evening_offsets(logits, EVENING))
            sums, counts = p.T @ white, p.sum(0) + PSEUDO_COUNT
            gaussian = _left_out_gaussian(white, p, sums, counts)
            gain = GAUSSIAN_WEIGHT * pool.logits.std(1).mean() / max(gaussian.std(1).mean(), 1e-9)
            logits = ZERO_SHOT_WEIGHT * pool.logits + gain * gaussian + VOTE_WEIGHT * near.vote(p)
        means = sums / counts[:, None]
        self.soft_labels, self.slopes = p.astype(np.float32), gain * w @ means.T
        self.offsets = evening_offsets(logits, FINAL_EVENING) - gain * (means**2).sum(1) / 2
        return self

    def score(self, images: Images) -> Scores:
        x = images.unit - self.centre
        vote = Neighbourhoods.find(x, self.directions).vote(self.soft_labels)
        logits = FINAL_ZERO_SHOT_WEIGHT * images.logits + x @ self.slopes + VOTE_WEIGHT * vote
        return Scores.of_logits(logits + self.offsets, images.prediction)


def _left_out_gaussian(white: Floats, p: Floats, sums: Floats, counts: Floats) -> Floats:
    """x . m - |m|^2 / 2, where each class mean m is taken without the image's own share."""
    own, along, rest = (white**2).sum(1, keepdims=True), white @ sums.T, counts - p
    return (along - p * own) / rest - ((sums**2).sum(1) - 2 * p * along + p**2 * own) / rest**2 / 2
