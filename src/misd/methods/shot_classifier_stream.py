"""The best class of `second-opinion-stream`, and its probability. It changes the predictions."""

from misd.classifier import Images
from misd.method import Scores
from misd.methods.second_opinion_stream import SecondOpinionStream


class ShotClassifierStream(SecondOpinionStream):
    title = "Second opinion with the stream, as a classifier"

    def score(self, images: Images) -> Scores:
        logits = self.mixture.logits(images)
        return Scores.of_logits(logits, logits.argmax(1))
