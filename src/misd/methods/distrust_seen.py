"""A control, not a detector: plain confidence, with every seen-class prediction ranked last.

On a test set of unseen classes alone, each such prediction is wrong by construction. This wins
there without looking at a single shot, which shows how that table can be gamed.
"""

from typing import Self

import numpy as np

from misd.arrays import Floats, log_odds
from misd.classifier import Images
from misd.method import Method, Task


class DistrustSeen(Method):
    title = "Control: distrust seen classes"

    def fit(self, task: Task) -> Self:
        self.seen = np.unique(task.labels)
        return self

    def score(self, images: Images) -> Floats:
        within_one = np.arctan(log_odds(images.logits, images.prediction)) / np.pi
        return within_one - np.isin(images.prediction, self.seen)
