"""Distance-aware calibration (Wang et al., ICML 2024): s = max softmax(g_y * z).

g_k = exp(D_k untuned - D_k tuned), where D_k is the mean distance from class k's unit text
embedding to the 5 nearest seen classes'. It is 1 within 0.05 of a seen class. So DAC differs from
plain confidence only on the unseen classes of a text-tuned base.
"""

from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from misd.arrays import unit
from misd.classifier import Images
from misd.method import Method, NotApplicable, Scores, Task

NEIGHBOURS, SEEN_WITHIN = 5, 0.05


class Dac(Method):
    title = "DAC"

    def fit(self, task: Task) -> Self:
        if task.shots.own_logits is not None:
            raise NotApplicable("it corrects the logits of tuned text, not a network's own")
        seen, tuned = np.unique(task.labels), task.classifier.unit_text
        untuned = tuned if task.untuned_text_features is None else unit(task.untuned_text_features)
        before, after = (np.sort(cdist(t, t[seen]))[:, :NEIGHBOURS] for t in (untuned, tuned))
        self.gain = np.where(after[:, 0] < SEEN_WITHIN, 1, np.exp(before.mean(1) - after.mean(1)))
        return self

    def score(self, images: Images) -> Scores:
        logits = self.gain[images.prediction, None] * images.logits
        return Scores.of_logits(logits, images.prediction)
