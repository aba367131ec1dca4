"""MaxLogit (Hendrycks et al., 2022): s = max z, with SigLIP's bias put back."""

from misd.arrays import Floats
from misd.classifier import Images
from misd.method import Method


class MaxLogit(Method):
    title = "MaxLogit"
    sees = ()

    def score(self, images: Images) -> Floats:
        return images.logits.max(1) + images.classifier.logit_bias
