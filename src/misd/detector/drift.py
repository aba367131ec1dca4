"""Tell when a stream holds more novel images than the labelled ones give reason to expect."""

import numpy as np

from misd.detector.familiarity import Familiarity

_TAILS = (0.01, 0.05, 0.2)
_FALSE_ALARMS = 0.04
_LEAST_EXCESS, _FEWEST_IMAGES, _MOST_IMAGES = 0.02, 10, 10_000


class Watch:
    """Counts the images beyond three quantiles of the usual novelty, in constant memory.

    The quantiles come from few images, so in a like stream each count is beta-binomial.
    """

    def __init__(self, familiarity: Familiarity) -> None:
        usual, self.known = familiarity.usual, familiarity.usual_count
        ranks = np.unique(np.ceil(np.multiply(_TAILS, len(usual))).astype(int))
        self.cuts, self.shares = usual[ranks - 1], ranks / (len(usual) + 1)
        self.counts, self.total = np.zeros(len(ranks), int), 0

    def add(self, novelty: float) -> None:
        self.counts += novelty > self.cuts
        self.total += 1

    def alarm(self) -> str | None:
        excess = self.counts / max(self.total, 1) >= self.shares + _LEAST_EXCESS
        if self.total < _FEWEST_IMAGES or not excess.any():
            return None
        from scipy.stats import betabinom

        beyond, within = (self.known + 1) * self.shares, (self.known + 1) * (1 - self.shares)
        total = min(self.total, _MOST_IMAGES)  # the tail is summed term by term
        chance = betabinom.sf(self.counts * total // self.total - 1, total, beyond, within)
        chance[~excess] = 1
        if chance[tail := chance.argmin()] > _FALSE_ALARMS / len(chance):
            return None
        return (
            f"drift: these images are unlike those that the detector was fitted on "
            f"({self.counts[tail] / self.total:.0%} are as novel as its most novel "
            f"{self.shares[tail]:.0%}), so its error rate may not hold; label a random sample, "
            "and run misd evaluate"
        )
