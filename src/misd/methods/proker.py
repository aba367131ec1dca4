"""ProKeR (Bendou et al., CVPR 2025): kernel ridge regression on what the zero-shot cosines miss.

With k(u, v) = exp(-beta * (1 - u v)) and R the one-hot labels minus the shots' cosines to the text,
(K / lambda + I) A = R, and a class's score is its cosine plus k(x, shots) A. Adapted: the shots are
not augmented, and the scores are no logits, so they are multiplied by the factor that makes the
leave-one-out labels likeliest. Likelihood under cross-validation on the shots chooses beta and
lambda. A class without shots keeps its zero-shot probability.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Self

import numpy as np
from pydantic import Field, PositiveFloat
from scipy.optimize import minimize_scalar

from misd.arrays import Floats, Ints
from misd.classifier import Images
from misd.learning.few_shot import FewShot, over_all_classes, prior_logits
from misd.learning.grid_search import choose_by_logits, likelihood_of_logits
from misd.method import Roles, Task

Values = Annotated[tuple[PositiveFloat, ...], Field(min_length=1)]
_USUAL_FACTOR, _LOG_FACTORS = 100.0, (0.0, 8.0)


@dataclass
class Proker(FewShot):
    title = "ProKeR"
    shared_fit = Roles("proker", "proker-classifier")

    betas: Values = (0.5, 1.5, 5)
    lams: Values = (0.003, 0.01, 0.03, 0.1, 0.3, 1, 3)

    def fit(self, task: Task) -> Self:
        grid = list(product(self.betas, self.lams))
        beta, lam = choose_by_logits(task, grid, (1.5, 0.1), self._along_the_grid)
        self.tuned_settings = {"beta": beta, "lam": lam}
        [self.regression] = regressions(task, beta, [lam])
        return self

    def _along_the_grid(self, task: Task, images: Images) -> Iterator[Floats]:
        for beta in self.betas:
            similarity = kernel(images.unit, task.shots.unit, beta)
            yield from (
                each.logits(images, similarity) for each in regressions(task, beta, self.lams)
            )

    def logits(self, images: Images) -> Floats:
        fit = self.regression
        return fit.logits(images, kernel(images.unit, fit.shots, fit.beta))


@dataclass(frozen=True, eq=False)
class Regression:
    shots: Floats
    beta: float
    classes: Ints
    weights: Floats
    factor: float

    def logits(self, images: Images, similarity: Floats) -> Floats:
        scores = cosines(images)[:, self.classes] + similarity @ self.weights
        return over_all_classes(self.factor * scores, self.classes, images)


def regressions(task: Task, beta: float, lams: Sequence[float]) -> Iterator[Regression]:
    """One for each lambda, from one decomposition of the kernel."""
    x, (classes, labels) = task.shots.unit, np.unique(task.labels, return_inverse=True)
    one_hot = labels[:, None] == np.arange(len(classes))
    values, vectors = np.linalg.eigh(kernel(x, x, beta).astype(np.float32))
    plain = cosines(task.shots)[:, classes]
    residual = vectors.T @ (one_hot - plain).astype(np.float32)
    judged = np.bincount(labels)[labels] > 1
    for lam in lams:
        inverse = 1 / (values.clip(0) / lam + 1)
        weights = vectors @ (inverse[:, None] * residual)
        left_out = plain + lam * (one_hot - plain - weights / (vectors**2 @ inverse)[:, None])
        factor = _best_factor(left_out[judged], labels[judged])
        yield Regression(x, beta, classes, weights, factor)


def _best_factor(scores: Floats, labels: Ints) -> float:
    if not len(labels):
        return _USUAL_FACTOR
    found = minimize_scalar(
        lambda log_factor: -likelihood_of_logits(np.exp(log_factor) * scores, labels),
        bounds=_LOG_FACTORS,
        options={"xatol": 0.02},
    )
    return float(np.exp(found.x))


def kernel(a: Floats, b: Floats, beta: float) -> Floats:
    return np.exp(-beta * (1 - a @ b.T))


def cosines(images: Images) -> Floats:
    """A network's own logits have no scale to divide by, so they are taken as CLIP's."""
    scale = images.classifier.logit_scale if images.own_logits is None else 100
    return prior_logits(images) / scale
