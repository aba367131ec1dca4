"""TrustVLM (Dong et al., 2025), on the backbone's own embeddings: s = p_y + rho * cos(f, m_y).

m_k is the mean of class k's raw embeddings. The source does not cover a class without shots; here
it gets the mean cosine of the shots to their own prototypes, so plain confidence decides.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import NonNegativeFloat

from misd.arrays import Floats, pick, softmax, unit
from misd.classifier import Images
from misd.method import Method, Task


@dataclass
class Trustvlm(Method):
    title = "TrustVLM"

    rho: NonNegativeFloat = 1.0

    def embedding(self, images: Images) -> Floats:
        return images.features

    def fit(self, task: Task) -> Self:
        f = self.embedding(task.shots)
        sums = np.zeros((task.classifier.class_count, f.shape[1]))
        np.add.at(sums, task.labels, f)
        self.prototypes = unit(sums)
        self.usual_cosine = float((unit(f) * self.prototypes[task.labels]).sum(1).mean())
        return self

    def score(self, images: Images) -> Floats:
        prototype = self.prototypes[images.prediction]
        cosine = (unit(self.embedding(images)) * prototype).sum(1)
        cosine = np.where(prototype.any(1), cosine, self.usual_cosine)
        return pick(softmax(images.logits), images.prediction) + self.rho * cosine
