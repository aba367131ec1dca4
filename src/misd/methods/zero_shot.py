"""The classifier's own confidence: s = max softmax(z)."""

from misd.classifier import Images
from misd.method import Method, Scores


class ZeroShot(Method):
    title = "Zero-shot"
    sees = ()

    def score(self, images: Images) -> Scores:
        return Scores.of_logits(images.logits, images.prediction)
