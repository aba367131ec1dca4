"""Gaussian discriminant analysis on CLIP (Wang et al., ICLR 2024): z + alpha * (x P m - m P m / 2).

m is a class's mean, and P = d * inverse((n - 1) S + trace(S) I) for the pooled covariance S of n
shots in d dimensions. Adapted: the shots are not augmented, and likelihood under cross-validation
on them chooses alpha, in the place of accuracy on a validation set. The source's grid has the
powers of ten; this one has the half steps too, since a confidence depends on them. A class without
shots keeps its zero-shot probability.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from pydantic import Field, PositiveFloat

from misd.arrays import Floats, Ints
from misd.classifier import Images
from misd.learning.few_shot import FewShot, over_all_classes, prior_logits
from misd.learning.grid_search import choose_by_logits
from misd.method import Roles, Task


@dataclass
class Gda(FewShot):
    title = "GDA"
    shared_fit = Roles("gda", "gda-classifier")

    alphas: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] = (
        *(1e-4, 1e-3, 0.003, 0.01, 0.03, 0.1, 0.3),
        *(1, 3, 10, 30, 100),
    )

    def fit(self, task: Task) -> Self:
        self.alpha = choose_by_logits(task, self.alphas, 0.1, self._along_the_grid)
        self.tuned_settings = {"alpha": self.alpha}
        self.classes, self.weights, self.bias = discriminant(task)
        return self

    def _along_the_grid(self, task: Task, images: Images) -> Iterator[Floats]:
        classes, weights, bias = discriminant(task)
        evidence, prior = images.unit @ weights + bias, prior_logits(images)[:, classes]
        return (over_all_classes(prior + a * evidence, classes, images) for a in self.alphas)

    def logits(self, images: Images) -> Floats:
        evidence = self.alpha * (images.unit @ self.weights + self.bias)
        return over_all_classes(
            prior_logits(images)[:, self.classes] + evidence, self.classes, images
        )


def discriminant(task: Task) -> tuple[Ints, Floats, Floats]:
    """The classes with shots, and their weights and biases."""
    x, (classes, labels) = task.shots.unit, np.unique(task.labels, return_inverse=True)
    means = np.array([x[labels == label].mean(0) for label in range(len(classes))])
    residuals, width = x - means[labels], x.shape[1]
    scatter = residuals.T @ residuals
    # With one shot a class there is no spread, and the means are compared by distance.
    ridge = np.trace(scatter) / max(len(x) - 1, 1) or 1.0
    weights = width * np.linalg.solve(scatter + ridge * np.eye(width), means.T)
    return classes, weights, -np.vecdot(means, weights.T) / 2
