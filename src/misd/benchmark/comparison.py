"""The one mean over datasets, and the one answer to "is A better than B?"."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import hypot, inf, isnan, nan
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.special import stdtrit

from misd.arrays import Floats
from misd.benchmark.runs import Cell
from misd.metrics.names import LOWER_IS_BETTER, SHARES

Standing = Literal["ahead", "behind", "a tie"]


@dataclass(frozen=True, eq=False)
class Estimate:
    """A mean over seeds, with the two things that make it uncertain.

    Every method has the same seeds and the same resamples, so `combine` keeps them paired.
    """

    value: float
    seeds: Floats
    """The value under each seed alone."""
    resamples: Floats
    """The mean under each bootstrap resample of the test images. It is empty without scores."""
    weight: float = 1.0
    """How much it counts in a mean over datasets."""

    @classmethod
    def exact(cls, value: float) -> "Estimate":
        return cls(value, np.array([value]), np.array([value]))

    def interval(self) -> tuple[float, float]:
        """Return the 95% interval, which is NaN if neither seeds nor resamples show any spread.

        The margins for the images and for the seeds add in quadrature (Banerjee, 1961). The second
        is Student's, since a bootstrap over a handful of seeds is far too narrow.
        """
        resamples = self.resamples[np.isfinite(self.resamples)]
        if len(resamples) == 0 and len(self.seeds) < 2:
            return nan, nan
        low, high = np.percentile(resamples, [2.5, 97.5]) if len(resamples) else [self.value] * 2
        for_seeds = student_margin(self.seeds) if len(self.seeds) > 1 else 0
        below, above = max(self.value - low, 0), max(high - self.value, 0)
        return self.value - hypot(below, for_seeds), self.value + hypot(above, for_seeds)


ByCell = Mapping[Cell, Estimate]


def student_margin(values: Floats) -> float:
    """Return half the width of Student's 95% interval for the mean of these values."""
    count = len(values)
    return float(stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / count**0.5)


def combine(function: Callable[..., Any], *estimates: Estimate) -> Estimate:
    """Apply a function to the values, to each seed that all have, and to each resample."""

    def on_each(arrays: Sequence[Floats]) -> Floats:
        common = min((len(array) for array in arrays if len(array) != 1), default=1)
        return np.asarray(function(*np.broadcast_arrays(*(array[:common] for array in arrays))))

    return Estimate(
        float(function(*(each.value for each in estimates))),
        on_each([each.seeds for each in estimates]),
        on_each([each.resamples for each in estimates]),
    )


def mean_over_datasets(by_cell: ByCell) -> Estimate:
    """Return the mean in which each dataset counts once, however many backbones it has."""
    backbones = Counter(dataset for _, dataset in by_cell)
    weights = np.array([each.weight / backbones[cell[1]] for cell, each in by_cell.items()])
    if not weights.sum():
        return Estimate.exact(nan)
    return combine(lambda *values: weights @ np.array(values) / weights.sum(), *by_cell.values())


class Gap(NamedTuple):
    """The difference between two methods, its 95% interval, and where that leaves the first."""

    mine: float
    theirs: float
    difference: float
    low: float
    high: float
    outcome: Standing


@dataclass(frozen=True)
class Comparison:
    by_dataset: dict[str, Gap]
    mean: Gap
    """This is the mean gap on these datasets. Its interval allows for other seeds and images."""
    across: Gap
    """This interval takes each dataset as one sample, so it speaks for other datasets like them.

    A few datasets can agree by luck, so it is widened to hold the interval of `mean`. Without that
    one, or with only one dataset, there is no interval, and the outcome is a tie.
    """

    def row(self) -> dict[str, Any]:
        """Return the columns in which every table stores a comparison."""
        outcomes = {name: gap.outcome for name, gap in self.by_dataset.items()}
        counts = Counter(outcomes.values())
        return self.mean._asdict() | {
            "across_low": self.across.low,
            "across_high": self.across.high,
            "across_outcome": self.across.outcome,
            "wins": counts["ahead"],
            "ties": counts["a tie"],
            "of": len(outcomes),
            "lost_on": ", ".join(name for name in outcomes if outcomes[name] == "behind"),
        }


def compare_by(metric: str, mine: ByCell, theirs: ByCell) -> Comparison:
    """Compare two methods by a named metric, whose direction and range are known."""
    return compare(mine, theirs, metric in LOWER_IS_BETTER, limit=1 if metric in SHARES else inf)


def compare(
    mine: ByCell,
    theirs: ByCell,
    lower_is_better: bool = False,
    margin: float = 0,
    limit: float = inf,
) -> Comparison:
    """Compare two methods on the cells that both have.

    The first is ahead if the whole interval of their difference is on the better side of `margin`,
    and behind if all of it is on the other. Anything else is a tie, even for lack of an interval.
    Intervals end at `limit`, the largest difference that there can be.
    """

    def gap(a: float, b: float, low: float, high: float) -> Gap:
        low, high = np.clip([low, high], -limit, limit).tolist()
        if low > margin:
            outcome: Standing = "behind" if lower_is_better else "ahead"
        elif high < margin:
            outcome = "ahead" if lower_is_better else "behind"
        else:
            outcome = "a tie"
        return Gap(a, b, a - b, low, high, outcome)

    def gap_on(cells: Sequence[Cell]) -> Gap:
        a, b = (mean_over_datasets({c: side[c] for c in cells}) for side in (mine, theirs))
        return gap(a.value, b.value, *combine(np.subtract, a, b).interval())

    shared = [cell for cell in mine if cell in theirs]
    datasets = dict.fromkeys(dataset for _, dataset in shared)
    by_dataset = {name: gap_on([cell for cell in shared if cell[1] == name]) for name in datasets}
    differences = np.array([g.difference for g in by_dataset.values() if not isnan(g.difference)])
    mean = gap_on(shared)
    if len(differences) < 2 or isnan(mean.low):
        return Comparison(by_dataset, mean, mean._replace(low=nan, high=nan, outcome="a tie"))
    low = min(differences.mean() - student_margin(differences), mean.low)
    high = max(differences.mean() + student_margin(differences), mean.high)
    return Comparison(by_dataset, mean, gap(mean.mine, mean.theirs, low, high))


def error_rate(wrong: Estimate, accepted: Estimate) -> Estimate:
    """Return the errors among all accepted images, from both as shares of the test set.

    A dataset then weighs as much as it accepts. The ratio is linearised, so that a seed which
    accepts nothing still has a value.
    """
    share = accepted.value or 1
    rate = wrong.value / share
    linear = combine(lambda w, a: rate + (w - rate * a) / share, wrong, accepted)
    return replace(linear, weight=accepted.value)
