"""Each method's metrics as `Estimate`s: from per-image scores, or from the rows of a table."""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from misd.arrays import Floats, Ints
from misd.benchmark.comparison import ByCell, Estimate, error_rate, mean_over_datasets
from misd.benchmark.runs import Cell, Outcome, Run
from misd.metrics.bootstrap import resample_counts, resampled_metrics
from misd.metrics.ranking import RANKING_METRICS

ERRORS, ACCEPTED = "errors_at_threshold", "accepted_at_threshold"
_WRONG_AND_ACCEPTED = "wrong_at_threshold"
Key = TypeVar("Key")


class Arm(NamedTuple):
    """An arm is one method under one protocol, on one subset, with one number of shots.

    `shots` is 0 until a caller fills in the main number.
    """

    method: str
    protocol: str = "standard"
    subset: str = "all"
    shots: int = 0


Estimates = dict[tuple[Arm, str], dict[Cell, Estimate]]
"""Each arm and metric maps to its estimate on each cell.

A cell is missing if any seed gave no scores, or the metric is undefined there.
"""


def _mean_among(values: Floats, among: np.ndarray, counts: Ints) -> Floats:
    weights = counts[:, among].astype(np.float32)
    with np.errstate(invalid="ignore"):
        return weights @ values[among] / weights.sum(1)


def _share(flags: np.ndarray, counts: Ints) -> Floats:
    return counts[:, flags].sum(1) / counts.sum(1)


def _ood_auroc(outcome: Any, counts: Ints) -> Floats:
    return resampled_metrics(outcome.score, ~outcome.unknown, counts, ["auroc"])["auroc"]


# Each takes an outcome, and how often each resample draws each of its images.
_STATISTICS: dict[str, Callable[[Any, Ints], Floats]] = {
    "ood_auroc": _ood_auroc,
    "tau_right": lambda outcome, counts: _mean_among(outcome.tau, outcome.correct, counts),
    "tau_wrong": lambda outcome, counts: _mean_among(outcome.tau, ~outcome.correct, counts),
    ACCEPTED: lambda outcome, counts: _share(outcome.accept, counts),
    _WRONG_AND_ACCEPTED: lambda outcome, counts: _share(outcome.accept & ~outcome.correct, counts),
}
RESAMPLED_METRICS = (*RANKING_METRICS, "accepted", "ood_auroc", ERRORS, ACCEPTED)


def from_runs(
    runs: Iterable[Run], metrics_of: Callable[[Arm], Sequence[str]], resamples: int
) -> Estimates:
    """Estimate the metrics that each arm needs, with a bootstrap over its test images."""
    seeds: dict[tuple[Cell, Arm], list[Run]] = defaultdict(list)
    for run in runs:
        for subset in run.subsets:
            seeds[run.cell, Arm(run.method, run.protocol, subset, run.shots)].append(run)
    found: Estimates = defaultdict(dict)
    for (cell, arm), own in seeds.items():
        metrics = metrics_of(arm)
        if metrics and all(isinstance(run.subsets[arm.subset], Outcome) for run in own):
            for metric, estimate in _resampled(own, arm.subset, metrics, resamples).items():
                found[arm, metric][cell] = estimate
    return found


def _resampled(
    runs: Sequence[Run], subset: str, metrics: Sequence[str], resamples: int
) -> dict[str, Estimate]:
    """Return the metrics of one arm on one cell, leaving out those that are undefined."""
    names = [name for name in metrics if name != ERRORS]
    names += [_WRONG_AND_ACCEPTED, ACCEPTED] if ERRORS in metrics else []
    draws = np.full((len(names), max(run.seed for run in runs) + 1, resamples + 1), np.nan)
    known: dict[bytes, Floats] = {}  # a method that ignores the shots repeats its scores
    for run in runs:
        outcome = run.subsets[subset]
        assert isinstance(outcome, Outcome)
        if len(outcome.row):
            key = hashlib.sha256(b"".join(a.tobytes() for a in outcome.arrays().values())).digest()
            if key not in known:
                size = int(outcome.row[-1]) + 1 if subset in run.shifted else run.test_size
                known[key] = _draws(outcome, names, _counts(run.dataset, size, resamples))
            draws[:, run.seed] = known[key]
    found = {}
    for name, own in zip(names, draws, strict=True):
        if estimate := from_draws(own):
            found[name] = estimate
    if _WRONG_AND_ACCEPTED in found:
        found[ERRORS] = error_rate(found.pop(_WRONG_AND_ACCEPTED), found[ACCEPTED])
    return found


def _draws(outcome: Outcome, names: Sequence[str], counts: Ints) -> Floats:
    """Return metrics x draws. Draw 0 is the test set itself."""
    found = {}
    if ranking := [name for name in names if name not in _STATISTICS]:
        found = resampled_metrics(outcome.score, outcome.correct, counts, ranking, outcome.row)
    for name in set(names) - set(ranking):
        found[name] = _STATISTICS[name](outcome, counts[:, outcome.row])
    return np.stack([found[name] for name in names])


@lru_cache(maxsize=4)
def _counts(dataset: str, size: int, resamples: int) -> Ints:
    """Every method gets the same resamples of a dataset, which pairs their differences."""
    return resample_counts(size, resamples, [zlib.crc32(dataset.encode()), 0])


def from_draws(draws: Floats) -> Estimate | None:
    """Return the mean over seeds of an array of seeds x draws, whose draw 0 is the test set itself.

    A seed with an undefined metric takes the others' mean. If all have one, return None.
    """
    values, resamples = draws[:, 0], draws[:, 1:]
    defined = np.isfinite(values)
    if not defined.any():
        return None
    mean = float(values[defined].mean())
    with np.errstate(invalid="ignore"):
        resampled_means = np.nansum(resamples, 0) / np.isfinite(resamples).sum(0)
    return Estimate(mean, np.where(defined, values, mean), resampled_means)


def from_rows(rows: pd.DataFrame, metrics: Sequence[str]) -> Estimates:
    """Estimate from rows like those of metrics.csv, which show only the spread over seeds."""
    return {
        (Arm(*arm), metric): dict(by_cell)
        for metric in metrics
        for arm, by_cell in estimates_by(rows, [*Arm._fields], metric).items()
    }


def estimates_by(rows: pd.DataFrame, key: str | list[str], metric: str) -> dict[Any, ByCell]:
    """Return an estimate for each cell, for each value of one column or of several."""
    if rows.empty or metric not in rows:
        return {}
    if metric == ERRORS:
        rows = rows.assign(**{_WRONG_AND_ACCEPTED: rows[ERRORS].fillna(0) * rows[ACCEPTED]})
        wrong, accepted = (estimates_by(rows, key, m) for m in (_WRONG_AND_ACCEPTED, ACCEPTED))
        return {
            name: {cell: error_rate(each, accepted[name][cell]) for cell, each in cells.items()}
            for name, cells in wrong.items()
        }
    keys = [key] if isinstance(key, str) else key
    rows = pd.DataFrame({"status": "ok", "seed": 0} | dict(rows.items()))
    values, seeds = rows[metric].to_numpy(float, na_value=np.nan), rows["seed"].to_numpy(int)
    finished = (rows["status"] == "ok").to_numpy()
    groups = rows.groupby([*keys, "backbone", "dataset"], sort=False).indices
    found: dict[Any, dict[Cell, Estimate]] = defaultdict(dict)
    for (*name, backbone, dataset), at in sorted(groups.items(), key=lambda group: group[1][0]):
        with np.errstate(invalid="ignore"):
            by_seed = np.bincount(seeds[at], values[at]) / np.bincount(seeds[at])
        # A method that failed on some seeds is not judged on those that it survived.
        if finished[at].all() and (estimate := from_draws(by_seed[:, None])):
            found[name[0] if isinstance(key, str) else tuple(name)][backbone, dataset] = estimate
    return dict(found)


def on_every_cell(by_name: Mapping[Key, ByCell]) -> dict[Key, ByCell]:
    """Keep those that have each cell that any has, since only their means are comparable."""
    every = {cell for cells in by_name.values() for cell in cells}
    return {name: cells for name, cells in by_name.items() if cells and len(cells) == len(every)}


def means_by(rows: pd.DataFrame, key: str, metric: str) -> pd.Series:
    """Return the mean over datasets for each value of a column that has them all."""
    complete = on_every_cell(estimates_by(rows, key, metric))
    means = {name: mean_over_datasets(cells).value for name, cells in complete.items()}
    return pd.Series(means, dtype=float, name=metric).rename_axis(key)
