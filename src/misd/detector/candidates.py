"""Conformal prediction sets (Sadinle et al., 2019), and a probability for every class."""

from dataclasses import dataclass
from math import floor

import numpy as np

from misd.arrays import Flags, Floats, Ints, pick, softmax, without
from misd.detector.opinions import Opinion

COVERAGE = 0.95


@dataclass(frozen=True)
class Candidates:
    least_log_p: float
    coverage: float
    is_conformal: bool
    """Whether the cut comes from labels, and not from the method's own probabilities."""
    audits: bool
    """Whether the prediction is someone else's, and so need not be the likeliest class."""

    @classmethod
    def fit(cls, opinion: Opinion, labels: Ints, coverage: float, audits: bool) -> "Candidates":
        """On rows that the method has not seen."""
        if (missed := floor((1 - coverage) * (len(labels) + 1) + 1e-9)) < 1:
            return cls.expected(opinion.log_p, np.exp(opinion.log_p), coverage, audits)
        sure = labels == _firsts(opinion, audits)
        least = np.sort(np.where(sure, 0, pick(opinion.log_p, labels)))[missed - 1]
        return cls(float(least), coverage, True, audits)

    @classmethod
    def expected(cls, log_p: Floats, truth: Floats, coverage: float, audits: bool) -> "Candidates":
        """Without enough labels, from each class's chance of being the true one."""
        order = np.argsort(log_p, axis=None)
        missed = np.searchsorted(truth.ravel()[order].cumsum(), (1 - coverage) * len(log_p))
        return cls(float(log_p.ravel()[order[missed]]), coverage, False, audits)

    def members(self, opinion: Opinion) -> Flags:
        """N x C. A set is never empty."""
        inside = opinion.log_p >= self.least_log_p
        inside[np.arange(len(opinion)), _firsts(opinion, self.audits)] = True
        return inside

    def ranked(self, opinion: Opinion) -> list[list[int]]:
        rows = zip(self.members(opinion), opinion.log_p, _firsts(opinion, self.audits), strict=True)
        return [
            sorted(np.flatnonzero(inside).tolist(), key=lambda c: (c != first, -log_p[c]))
            for inside, log_p, first in rows
        ]


def _firsts(opinion: Opinion, audits: bool) -> Ints:
    return opinion.log_p.argmax(1) if audits else opinion.prediction


def class_probabilities(opinion: Opinion, confidence: Floats, audits: bool) -> Floats:
    """The prediction gets its confidence, and the other classes share the rest as the method would.

    A detector's own prediction stays the likeliest class, so the others even out where they must.
    """
    others, count = softmax(without(opinion.log_p, opinion.prediction)), opinion.log_p.shape[1]
    own = confidence if audits else np.maximum(confidence, (1 + 1e-6) / count)
    p, even = others * (1 - own)[:, None], (1 - own) / (count - 1)
    if not audits:
        room, lead = (1 - 1e-9) * own - even, np.maximum(p.max(1) - even, 1e-300)
        p = even[:, None] + (np.minimum(room, lead) / lead)[:, None] * (p - even[:, None])
    p[np.arange(len(p)), opinion.prediction] = own
    return p.clip(0, 1)
