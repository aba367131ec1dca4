"""Deep nearest neighbours (Sun et al., ICML 2022): s = -|x - x_(k)|, between unit embeddings.

x_(k) is the k-th nearest shot, of any class. Adapted: k is 1. The source's k = 50 on CIFAR-10 is a
hundredth of a class, and choosing k as it does would need foreign images.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import PositiveInt

from misd.arrays import Floats
from misd.classifier import Images
from misd.method import Method, Task

_ROWS_A_BLOCK = 1024  # each is compared with every shot


@dataclass
class KnnDistance(Method):
    title = "Nearest-neighbour distance"

    k: PositiveInt = 1

    def fit(self, task: Task) -> Self:
        self.shots = task.shots.unit
        return self

    def score(self, images: Images) -> Floats:
        k, cosine = min(self.k, len(self.shots)), np.empty(len(images))
        for start in range(0, len(images), _ROWS_A_BLOCK):
            block = slice(start, start + _ROWS_A_BLOCK)
            cosine[block] = np.partition(images.unit[block] @ self.shots.T, -k)[:, -k]
        return -np.sqrt(np.maximum(2 - 2 * cosine, 0))
