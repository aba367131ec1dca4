"""The largest logit minus the second largest."""

from misd.arrays import Floats, without
from misd.classifier import Images
from misd.method import Method


class LogitMargin(Method):
    title = "Logit margin"
    sees = ()

    def score(self, images: Images) -> Floats:
        return images.logits.max(1) - without(images.logits, images.prediction).max(1)
