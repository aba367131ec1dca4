"""What the few-shot classifiers share: one fit serves as an auditor and as a classifier."""

from abc import abstractmethod

import numpy as np

from misd.arrays import Floats, Ints, log_softmax, logsumexp
from misd.classifier import Images
from misd.method import Method, Scores
from misd.tensors import as_array

_ROWS_A_BLOCK = 1024  # each may be compared with every shot


class FewShot(Method):
    """The base class of a classifier trained on the shots. It gives `logits` instead of `score`.

    With `keeps_predictions`, the score is the probability that it gives to the model's prediction.
    Without, it makes its own predictions.
    """

    keeps_predictions = True

    @abstractmethod
    def logits(self, images: Images) -> Floats: ...

    def score(self, images: Images) -> Scores:
        starts = range(0, len(images) or 1, _ROWS_A_BLOCK)
        blocks = (images[at : at + _ROWS_A_BLOCK] for at in starts)
        logits = np.concatenate([as_array(self.logits(block)) for block in blocks])
        prediction = images.prediction if self.keeps_predictions else logits.argmax(1)
        return Scores.of_logits(logits, prediction)


def prior_logits(images: Images) -> Floats:
    """What is believed before the shots. With no classifier, that all classes are as likely."""
    shape = (len(images), images.classifier.class_count)
    return images.logits if images.has_logits else np.zeros(shape)


def over_all_classes(logits: Floats, classes: Ints, images: Images) -> Floats:
    """From logits over the classes with shots. The others keep their zero-shot probability."""
    log_p = log_softmax(prior_logits(images))
    log_p[:, classes] = logsumexp(log_p[:, classes])[:, None] + log_softmax(logits)
    return log_p
