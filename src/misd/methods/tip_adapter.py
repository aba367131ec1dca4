"""Tip-Adapter (Zhang et al., ECCV 2022), training-free: z + alpha * exp(-beta * (1 - x F^T)) L.

F holds the unit-length shots and L their one-hot labels. Adapted: the shots are not averaged over
augmented copies, and likelihood under cross-validation on them chooses alpha and beta, in the place
of accuracy on a validation set. The grid reaches 50, as the widest search in its code does.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Self

import numpy as np
from pydantic import Field, PositiveFloat

from misd.arrays import Floats, Ints
from misd.classifier import Images
from misd.learning.few_shot import FewShot
from misd.learning.selection import choose
from misd.method import Roles, Task

Grid = Annotated[tuple[PositiveFloat, ...], Field(min_length=1)]
PAPER_BETA_AND_ALPHA = (5.5, 1.0)


@dataclass
class TipAdapter(FewShot):
    title = "Tip-Adapter"
    roles = Roles("tip-adapter", "tip-adapter-classifier")

    betas: Grid = (1, 2, 5.5, 10, 20, 50)
    alphas: Grid = (0.5, 1, 2, 5, 10, 20, 50)

    def fit(self, task: Task) -> Self:
        grid = list(product(self.betas, self.alphas))
        self.beta, self.alpha = choose(task, grid, PAPER_BETA_AND_ALPHA, self._along_the_grid)
        self.keys, self.labels = task.shots.unit.astype(np.float32), task.labels
        return self

    def _along_the_grid(self, task: Task, images: Images) -> Iterator[Floats]:
        for beta in self.betas:
            cached = cache_logits(images, task.shots.unit, task.labels, beta)
            yield from (images.logits + alpha * cached for alpha in self.alphas)

    def logits(self, images: Images) -> Floats:
        return images.logits + self.alpha * cache_logits(images, self.keys, self.labels, self.beta)


def cache_logits(images: Images, keys: Floats, labels: Ints, beta: float) -> Floats:
    one_hot = labels[:, None] == np.arange(images.classifier.class_count)
    return np.exp(-beta * (1 - images.unit @ keys.T)) @ one_hot.astype(float)
