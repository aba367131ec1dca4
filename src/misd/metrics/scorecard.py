"""How a detector did on labelled images, with intervals."""

from collections import Counter
from dataclasses import dataclass
from math import isnan, nan, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, expit, logit

from misd.arrays import Flags, Floats, Ints
from misd.metrics.ranking import ranking_metrics

LEVEL = 0.95
_Z, _CONFUSIONS_KEPT = 1.96, 100


class Estimate(NamedTuple):
    """NaN where it is undefined."""

    value: float
    low: float
    high: float


def share_of(count: float, total: float, worth: float = 1) -> Estimate:
    """Clopper and Pearson's interval. A row is `worth` less than 1 where rows come in groups."""
    if not total:
        return Estimate(nan, nan, nan)
    hits, misses, tail = count * worth, (total - count) * worth, (1 - LEVEL) / 2
    low = betaincinv(hits, misses + 1, tail) if hits else 0
    high = betaincinv(hits + 1, misses, 1 - tail) if misses else 1
    return Estimate(count / total, float(low), float(high))


def auroc_of(auroc: float, right: float, wrong: float) -> Estimate:
    """Hanley and McNeil's variance with Newcombe's mean size, on the log-odds scale."""
    if isnan(auroc):
        return Estimate(nan, nan, nan)
    a = float(np.clip(auroc, edge := 0.5 / max(right * wrong, 1), 1 - edge))
    pairs = 1 + ((right + wrong) / 2 - 1) * ((1 - a) / (2 - a) + a / (1 + a))
    width = _Z * sqrt(max(pairs, 1) / (a * (1 - a) * right * wrong))
    low, high = expit(logit(a) + np.array([-width, width])).tolist()
    return Estimate(auroc, min(low, auroc), max(high, auroc))


@dataclass(frozen=True)
class ClassScore:
    """Of the images whose label is this class."""

    label: int
    """The class's number, or -1 for none."""
    images: int
    wrong: int
    accepted: int
    accepted_wrong: int


@dataclass(frozen=True)
class Scorecard:
    basis: str
    """Which images, such as `cross-validated`."""
    worth: float
    """Independent groups over rows: what a row counts for in an interval."""
    by_class: list[ClassScore]
    confusions: list[tuple[int, int, int]]
    """Label, prediction and count, the commonest first."""
    ranking: float
    """The AUROC."""
    unfamiliar: int
    covered: int
    candidates: int
    """The last two are over the images of a known class."""

    @classmethod
    def of(
        cls,
        basis: str,
        labels: Ints,
        prediction: Ints,
        confidence: Floats,
        accept: Flags,
        unfamiliar: Flags,
        members: Flags,
        worth: float = 1,
    ) -> "Scorecard":
        wrong, known = prediction != labels, labels >= 0
        classes, place = np.unique(labels, return_inverse=True)
        counts = [np.bincount(place, flags) for flags in (None, wrong, accept, accept & wrong)]
        pairs = Counter(zip(labels[wrong].tolist(), prediction[wrong].tolist(), strict=True))
        return cls(
            basis,
            worth,
            [ClassScore(*row) for row in np.column_stack([classes, *counts]).astype(int).tolist()],
            [(*pair, count) for pair, count in pairs.most_common(_CONFUSIONS_KEPT)],
            ranking_metrics(confidence, ~wrong)["auroc"],
            int(unfamiliar.sum()),
            int(members[known, labels[known]].sum()),
            int(members[known].sum()),
        )

    def total(self, column: str = "images") -> int:
        return sum(getattr(score, column) for score in self.by_class)

    @property
    def of_known_classes(self) -> int:
        return sum(score.images for score in self.by_class if score.label >= 0)

    @property
    def accuracy(self) -> Estimate:
        return share_of(self.total() - self.total("wrong"), self.total(), self.worth)

    @property
    def auroc(self) -> Estimate:
        wrong = self.total("wrong")
        return auroc_of(self.ranking, self.worth * (self.total() - wrong), self.worth * wrong)

    @property
    def accepted(self) -> Estimate:
        return share_of(self.total("accepted"), self.total(), self.worth)

    @property
    def errors(self) -> Estimate:
        """Among the accepted."""
        return share_of(self.total("accepted_wrong"), self.total("accepted"), self.worth)

    @property
    def coverage(self) -> Estimate:
        """How often the candidates hold the label."""
        return share_of(self.covered, self.of_known_classes, self.worth)
