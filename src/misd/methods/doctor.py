"""DOCTOR (Granese et al., 2021): s = sum of p_k^2, without the input perturbation.

It is ranked as -ln(1 - s), with 1 - s = sum of p_k (1 - p_k), which does not round to a tie.
"""

import numpy as np

from misd.arrays import Floats, log_softmax, logsumexp, pick, without
from misd.classifier import Images
from misd.method import Method


class Doctor(Method):
    title = "DOCTOR"
    sees = ()

    def score(self, images: Images) -> Floats:
        log_p = log_softmax(images.logits)
        rest = without(log_p, images.prediction)
        top_term = pick(log_p, images.prediction) + logsumexp(rest)
        return -np.logaddexp(top_term, logsumexp(rest + np.log1p(-np.exp(rest))))
