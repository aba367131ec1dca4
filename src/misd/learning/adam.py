"""Adam (Kingma and Ba, 2015), with PyTorch's defaults."""

import numpy as np

from misd.arrays import Floats


class Adam:
    def __init__(self, weights: Floats) -> None:
        self.mean, self.square, self.steps = np.zeros_like(weights), np.zeros_like(weights), 0

    def direction(self, gradient: Floats) -> Floats:
        """What to take from the weights, at a learning rate of 1."""
        self.steps += 1
        self.mean += 0.1 * (gradient - self.mean)
        self.square += 0.001 * (gradient * gradient - self.square)
        spread = np.sqrt(self.square / (1 - 0.999**self.steps))
        return self.mean / (1 - 0.9**self.steps) / (spread + 1e-8)
