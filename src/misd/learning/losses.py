"""The paper's target curve and losses, as functions of each image's factor tau.

Derivatives come by the complex step: every quantity carries STEP times its derivative in its
imaginary part, so a formula written once yields both, exact to rounding.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from misd.arrays import Floats, Ints, pick

STEP = 1e-20
Numbers = NDArray[Any]
"""Real, or complex to carry a derivative."""


def psi(s: Any, lam: Any, midpoint: Any = 0.5) -> Numbers:
    """The normalised sigmoid: the diagonal as lam grows, and a step at `midpoint` as it shrinks."""

    def centred_sigmoid(at: Any) -> Numbers:
        return np.tanh((at - midpoint) / (2 * lam))

    return (centred_sigmoid(s) - centred_sigmoid(0)) / (centred_sigmoid(1) - centred_sigmoid(0))


def precision_right(curve: Floats, density: Floats) -> Floats:
    """Prec+ of the band from each grid point up to 1."""
    return (density * curve)[::-1].cumsum()[::-1] / density[::-1].cumsum()[::-1]


def precision_wrong(curve: Floats, density: Floats) -> Floats:
    """Prec- of the band from 0 up to each grid point."""
    return (density * (1 - curve)).cumsum() / density.cumsum()


class LabelledLogits:
    """Logits, shifted so that each row's largest is 0, and the parts of them that losses use."""

    def __init__(self, logits: Floats, labels: Ints) -> None:
        self.shifted = (logits - logits.max(1, keepdims=True)).astype(np.float32)
        self.of_label = pick(self.shifted, labels)
        self.mean = self.shifted.mean(1)
        self.right = logits.argmax(1) == labels
        self.class_count = logits.shape[1]


class Rescaled:
    """softmax(tau * z) for S stacked networks and N images: `tau` and all results are S x N."""

    def __init__(self, logits: LabelledLogits, tau: Floats) -> None:
        self.logits = logits
        weights = tau.astype(np.float32)[..., None] * logits.shifted
        # The floor keeps exp away from subnormal numbers, which are very slow.
        self._weights = np.exp(np.maximum(weights, -60, out=weights), out=weights)
        self._total = (weights @ np.ones(logits.class_count, np.float32)).astype(np.float64)
        self._mean_logit = self._expect(logits.shifted)
        self.tau = tau + 1j * STEP
        self.log_total = np.log(self._total) + 1j * STEP * self._mean_logit

    def _expect(self, values: Floats) -> Floats:
        return np.einsum("snc,nc->sn", self._weights, values) / self._total

    @cached_property
    def confidence(self) -> Numbers:
        return (1 - 1j * STEP * self._mean_logit) / self._total

    @cached_property
    def ce_to_label(self) -> Numbers:
        return self.log_total - self.tau * self.logits.of_label

    @cached_property
    def ce_to_uniform(self) -> Numbers:
        return self.log_total - self.tau * self.logits.mean

    @cached_property
    def entropy(self) -> Numbers:
        variance = self._expect(self.logits.shifted**2) - self._mean_logit**2
        return self.log_total - self.tau * (self._mean_logit + 1j * STEP * variance)


@dataclass(frozen=True, eq=False)
class LmnLoss:
    """beta * mean over right phi(CE, 1 - Psi) + (1 - beta) * mean over wrong phi(CE, Psi).

    Each setting is a number, or a column with one row for each stacked network.
    """

    beta: Any
    lam: Any
    product: Any
    midpoint: Any = 0.5
    with_psi: bool = True
    as_released: bool = True

    def __call__(self, p: Rescaled) -> tuple[Numbers, Numbers]:
        """What each image would cost as a right prediction, and as a wrong one."""
        right, wrong, wrong_weight = p.ce_to_label, p.ce_to_uniform, 1 - self.beta
        if self.as_released:
            wrong = wrong + (right - wrong) / p.logits.class_count  # 1/C moves to the label
            wrong_weight = np.where(self.beta == 1, 0.01, wrong_weight)
        if self.with_psi:
            target = psi(p.confidence, self.lam, self.midpoint)
            right, wrong = self.phi(right, 1 - target), self.phi(wrong, target)
        return self.beta * right, wrong_weight * wrong

    def phi(self, a: Numbers, b: Numbers) -> Numbers:
        return np.where(self.product, a * b, a + b)


def sct_loss(p: Rescaled) -> tuple[Numbers, Numbers]:
    """mean over right (1 - s) * CE, minus half the mean over wrong of s * H(p)."""
    return (1 - p.confidence) * p.ce_to_label, -0.5 * p.confidence * p.entropy
