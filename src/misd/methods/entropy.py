"""Negative entropy: s = sum of p_k ln p_k."""

import numpy as np

from misd.arrays import Floats, without
from misd.classifier import Images
from misd.method import Method


class Entropy(Method):
    title = "Entropy"
    sees = ()

    def score(self, images: Images) -> Floats:
        shifted = images.logits - images.logits.max(1, keepdims=True)
        # log1p keeps the top class's term where its probability would round to 1.
        rest = np.exp(without(shifted, images.prediction)).sum(1, keepdims=True)
        log_p = shifted - np.log1p(rest)
        return (np.exp(log_p) * log_p).sum(1)
