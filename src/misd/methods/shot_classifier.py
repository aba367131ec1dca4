"""Simply classify with the shots: the second opinion's own best class, and its probability.

It changes the predictions, so its AUROC is over other errors than the other methods'. Its accuracy
is the point: it shows what the labels would buy if they were spent on the answer itself.
"""

from misd.classifier import Images
from misd.method import Scores
from misd.methods.second_opinion import SecondOpinion


class ShotClassifier(SecondOpinion):
    title = "Second opinion, as a classifier"

    def score(self, images: Images) -> Scores:
        logits = self.mixture.logits(images)
        return Scores.of_logits(logits, logits.argmax(1))
