"""Allow for a stated share of images from unknown classes, close to the known ones."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from misd.arrays import Floats, sigmoid
from misd.detector.opinions import Opinion
from misd.metrics.recalibration import Recalibration, fit_recalibration


@dataclass(frozen=True, eq=False)
class Strangers:
    """The chance that an image is of a known class, learnt from classes held out in turn."""

    direction: Floats
    recalibration: Recalibration
    prior: float

    @classmethod
    def fit(cls, known: Opinion, hidden: Opinion, share: float) -> "Strangers":
        ours, theirs = _clues(known), _clues(hidden)
        spread = np.cov(ours.T) + np.cov(theirs.T)
        spread += np.diag(0.05 * np.diag(spread) + 1e-9)
        direction = np.linalg.solve(spread, ours.mean(0) - theirs.mean(0))  # Fisher's
        is_known = np.arange(len(ours) + len(theirs)) < len(ours)
        recalibration = fit_recalibration(np.r_[ours, theirs] @ direction, is_known)
        return cls(direction, recalibration, float(logit(1 - share) - logit(is_known.mean())))

    def chance_known(self, opinion: Opinion) -> Floats:
        return sigmoid(self.recalibration.log_odds(_clues(opinion) @ self.direction) + self.prior)


def _clues(opinion: Opinion) -> Floats:
    assert opinion.signs is not None
    return np.column_stack([np.arcsinh(opinion.score), opinion.signs])
