"""The energy score (Liu et al., 2020) at T = 1: s = logsumexp(z), with SigLIP's bias put back."""

from misd.arrays import Floats, logsumexp
from misd.classifier import Images
from misd.method import Method


class Energy(Method):
    title = "Energy"
    sees = ()

    def score(self, images: Images) -> Floats:
        return logsumexp(images.logits) + images.classifier.logit_bias
