"""The largest probability minus the second largest.

It is ranked as -ln(1 - margin) = -ln(p_2 + all but p_1), which does not round to a tie.
"""

import numpy as np

from misd.arrays import Floats, log_softmax, logsumexp, without
from misd.classifier import Images
from misd.method import Method


class ProbabilityMargin(Method):
    title = "Probability margin"
    sees = ()

    def score(self, images: Images) -> Floats:
        rest = without(log_softmax(images.logits), images.prediction)
        return -np.logaddexp(rest.max(1), logsumexp(rest))
