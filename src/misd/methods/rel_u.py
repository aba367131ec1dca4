"""Rel-U (Dadalto et al., ICLR 2024): s = -p' M p, with p = softmax(z / T).

M = eta * mean over wrong of p p' - (1 - eta) * mean over right of p p', less its diagonal and its
negative entries, at unit Frobenius norm. If nothing is left, M is ones off the diagonal.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from pydantic import Field, PositiveFloat

from misd.arrays import Floats, softmax
from misd.classifier import Images
from misd.method import Method, Task


@dataclass
class RelU(Method):
    title = "Rel-U"

    eta: Annotated[float, Field(ge=0, le=1)] = 0.5
    temperature: PositiveFloat = 1.0

    def fit(self, task: Task) -> Self:
        p = softmax(task.shots.logits / self.temperature)
        wrong, right = (g.T @ g / max(len(g), 1) for g in (p[~task.correct], p[task.correct]))
        off_diagonal = 1 - np.eye(p.shape[1])
        matrix = (self.eta * wrong - (1 - self.eta) * right).clip(0) * off_diagonal
        matrix = matrix / matrix.max() if matrix.any() else off_diagonal
        self.matrix = matrix / np.linalg.norm(matrix)
        return self

    def score(self, images: Images) -> Floats:
        p = softmax(images.logits / self.temperature)
        return -((p @ self.matrix) * p).sum(1)
