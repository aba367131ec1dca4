"""Bootstrap resamples as weights on the rows, so that the scores are sorted only once."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from misd.arrays import Flags, Floats, Ints
from misd.metrics.inputs import scored
from misd.metrics.ranking import RANKING_METRICS, TieGroups, sort_into_groups

_CELLS_A_BLOCK = 60_000  # keeps a block of resamples in the processor's cache
ACCEPTED_AT = 0.05


def accepted_share(groups: TieGroups) -> Floats:
    """The most that a threshold can accept, in hindsight, at no more than 5% errors."""
    within = groups.wrong_accepted <= ACCEPTED_AT * groups.accepted + 1e-9
    return (groups.accepted * within).max(-1) / np.maximum(groups.accepted[..., -1], 1)


_METRICS = RANKING_METRICS | {"accepted": accepted_share}


def resample_counts(rows: int, resamples: int, seed: int | Sequence[int]) -> Ints:
    """How often each resample draws each row. Row 0 of the result is the sample itself."""
    random = np.random.default_rng(seed)
    counts = np.ones((resamples + 1, rows), np.uint8)
    for drawn in counts[1:]:
        drawn[:] = np.bincount(random.integers(rows, size=rows), minlength=rows)
    return counts


def resampled_metrics(
    score: ArrayLike,
    correct: ArrayLike,
    counts: Ints,
    names: Sequence[str],
    columns: Ints | None = None,
) -> dict[str, Floats]:
    """The named metrics under each row of `counts`, of which the scores may cover some columns."""
    score, correct = scored(score, correct)
    order, starts = sort_into_groups(score)
    is_right, distinct = correct[order], score[order[starts]]
    order = order if columns is None else columns[order]
    if list(names) == ["auroc"]:
        return {"auroc": _resampled_auroc(counts, order, starts, is_right)}
    values: dict[str, Floats] = {name: np.empty(len(counts)) for name in names}
    step = max(1, _CELLS_A_BLOCK // len(score))
    for first in range(0, len(counts), step):
        drawn = counts[first : first + step].take(order, axis=1)
        right, wrong = (drawn * is_right).astype(float), (drawn * ~is_right).astype(float)
        if len(starts) < len(score):
            right, wrong = np.add.reduceat(right, starts, 1), np.add.reduceat(wrong, starts, 1)
        groups = TieGroups(distinct, right, wrong)
        for name in names:
            values[name][first : first + step] = _METRICS[name](groups)
    return values


def _resampled_auroc(counts: Ints, order: Ints, starts: Ints, is_right: Flags) -> Floats:
    """The commonest request needs only one running sum, over the right predictions alone."""
    right_before = np.r_[0, is_right.cumsum()]
    group = np.searchsorted(starts, np.flatnonzero(~is_right), "right")
    above, through = right_before[starts[group - 1]], right_before[np.r_[starts, len(order)][group]]
    values = np.empty(len(counts))
    step = max(1, 4 * _CELLS_A_BLOCK // len(order))
    for first in range(0, len(counts), step):
        block = counts[first : first + step]
        right = np.zeros((len(block), is_right.sum() + 1), np.int32)
        block.take(order[is_right], 1).cumsum(1, np.int32, right[:, 1:])
        wrong = block.take(order[~is_right], 1).astype(float)
        pairs = np.einsum("bw,bw->b", wrong, right.take(above, 1) + right.take(through, 1)) / 2
        possible = right[:, -1] * wrong.sum(1)
        values[first : first + step] = pairs / np.where(possible > 0, possible, np.nan)
    return values


def interval(draws: Floats) -> dict[str, float]:
    """The estimate, which is draw 0, and the 95% percentile interval of the other draws."""
    defined = draws[1:][~np.isnan(draws[1:])]
    low, high = np.percentile(defined, [2.5, 97.5]) if len(defined) else (np.nan, np.nan)
    return {"value": float(draws[0]), "low": float(low), "high": float(high)}
