"""Our detector for when there are no labels at all: it learns from the unlabelled pool.

The zero-shot logits give the pool soft labels. Those train a Gaussian model and a vote of
neighbours, which improve the soft labels once more. s is the probability of the zero-shot
prediction under the three together. Classes that the model over-predicts are marked down, but only
in part: evening them out fully would ruin a pool whose classes really are uneven.
"""

from typing import Self

import numpy as np

from misd.arrays import softmax, unit
from misd.classifier import Images
from misd.learning.class_evidence import whitener
from misd.learning.soft_labels import NEIGHBOURS as NEIGHBOURS
from misd.learning.soft_labels import VOTE_FLOOR as VOTE_FLOOR
from misd.learning.soft_labels import Neighbourhoods, evening_offsets, left_out_gaussian, sample_of
from misd.method import Method, NotApplicable, Scores, Task

ZERO_SHOT_WEIGHT, GAUSSIAN_WEIGHT, VOTE_WEIGHT, FINAL_ZERO_SHOT_WEIGHT = 0.7, 0.15, 0.5, 0.85
EVENING, FINAL_EVENING = 0.7, 0.3
PSEUDO_COUNT, ROUNDS = 3, 2
LARGEST_POOL = 20_000


class LabelFree(Method):
    title = "Label-free"
    sees = ("unlabelled",)

    def fit(self, task: Task) -> Self:
        if len(task.unlabelled) < 2:
            raise NotApplicable("label-free needs at least two unlabelled images")
        pool = sample_of(task.unlabelled, LARGEST_POOL)
        self.centre = pool.unit.mean(0)
        x = pool.unit - self.centre
        self.directions = unit(x).astype(np.float32)
        near = Neighbourhoods.find(x, self.directions, is_pool=True)
        w = whitener(x.T @ x, len(x) / 9)
        white, logits = x @ w, pool.logits
        for _ in range(ROUNDS):
            p = softmax(logits + evening_offsets(logits, EVENING))
            sums, counts = p.T @ white, p.sum(0) + PSEUDO_COUNT
            gaussian = left_out_gaussian(white, p, sums, counts)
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
