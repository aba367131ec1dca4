"""A paired bootstrap over test images and seeds.

Every quantity is an array of draws, of which draw 0 is the estimate itself. Within a backbone and
dataset, draw b uses the same test images and the same seeds for every method. So differences,
ratios and means of such arrays are paired by plain arithmetic.
"""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from misd.arrays import Floats, Ints
from misd.benchmark.runs import Outcome, Run
from misd.metrics.bootstrap import resample_counts, resampled_metrics

Cell = tuple[str, str]
"""Backbone and dataset."""
PAPER_METRICS = ("auroc", "aupr_success", "aupr_error", "fpr90_success", "fpr90_error")


class Arm(NamedTuple):
    """A method under a protocol. No `shots` means the main shot count."""

    method: str
    protocol: str = "standard"
    subset: str = "all"
    shots: int | None = None


class Bootstrap:
    """`known` holds the draws of earlier work with as many resamples, and gains the new ones."""

    def __init__(
        self,
        runs: Iterable[Run],
        main_shots: int,
        resamples: int,
        known: dict[str, Floats] | None = None,
    ) -> None:
        self.main_shots, self.resamples = main_shots, resamples
        self._runs: dict[tuple[Cell, str, str, int], list[Run]] = defaultdict(list)
        self._counts: dict[tuple[str, int], Ints] = {}
        self._known = {} if known is None else known
        for run in runs:
            self._runs[run.cell, run.method, run.protocol, run.shots].append(run)
        # A method that failed on some seeds is not judged on those that it survived.
        self._runs = {k: seeds for k, seeds in self._runs.items() if all(r.outcome for r in seeds)}

    def runs(self, cell: Cell, arm: Arm) -> list[Run]:
        return self._runs.get((cell, arm.method, arm.protocol, arm.shots or self.main_shots), [])

    def cells(self, *arms: Arm) -> list[Cell]:
        """The cells in which all of these arms ran."""
        every = dict.fromkeys(key[0] for key in self._runs)
        return [cell for cell in every if all(self.runs(cell, arm) for arm in arms)]

    def draws(self, cell: Cell, arm: Arm, metric: str) -> Floats:
        def known_over_unknown(outcome: Outcome, counts: Ints) -> Floats:
            assert outcome.unknown is not None
            return self._resampled(
                cell, ["auroc"], replace(outcome, correct=~outcome.unknown), counts
            )

        if metric == "ood_auroc":
            return self.statistic(cell, arm, known_over_unknown)[0]
        return self.several(cell, arm, [metric])[0]

    def several(self, cell: Cell, arm: Arm, metrics: Sequence[str]) -> Floats:
        """Metrics x draws. Asking for them together saves passes over the resamples."""
        return self.statistic(cell, arm, partial(self._resampled, cell, metrics), len(metrics))

    def _resampled(
        self, cell: Cell, metrics: Sequence[str], outcome: Outcome, counts: Ints
    ) -> Floats:
        parts = (outcome.row, outcome.score, outcome.correct)
        content = hashlib.sha256(b"".join(part.tobytes() for part in parts))
        content.update(f"{cell[1]} {counts.shape}".encode())
        keys = {metric: f"{content.hexdigest()[:32]}-{metric}" for metric in metrics}
        if new := [metric for metric, key in keys.items() if key not in self._known]:
            found = resampled_metrics(outcome.score, outcome.correct, counts, new, outcome.row)
            self._known.update({keys[metric]: values for metric, values in found.items()})
        return np.stack([self._known[keys[metric]] for metric in metrics])

    def statistic(
        self, cell: Cell, arm: Arm, compute: Callable[[Outcome, Ints], Floats], width: int = 1
    ) -> Floats:
        """`compute` gets an outcome and draws x test rows of counts, and gives width x draws."""
        runs = self.runs(cell, arm)
        stream = zlib.crc32(cell[1].encode())
        values = np.full((len(runs), width, self.resamples + 1), np.nan)
        for index, run in enumerate(runs):
            assert run.outcome is not None
            key = (run.dataset, run.test_size)
            if key not in self._counts:
                self._counts[key] = resample_counts(run.test_size, self.resamples, [stream, 0])
            if len((outcome := run.outcome.subsets()[arm.subset]).row):
                values[index] = compute(outcome, self._counts[key])
        seeds = resample_counts(len(runs), self.resamples, [stream, 1]).T[:, None]
        weights = seeds * ~np.isnan(values)
        total = weights.sum(0)
        return (np.nan_to_num(values) * weights).sum(0) / np.where(total > 0, total, np.nan)


def mean_over_cells(draws: Sequence[Floats]) -> Floats:
    """Cells in which the estimate is undefined are left out."""
    defined = [cell for cell in draws if np.isfinite(cell[0])]
    if not defined:
        return np.full(2, np.nan)
    mean = np.mean(defined, 0)
    return np.where(np.isfinite(mean), mean, np.nan)


def mean_by_dataset(draws: Mapping[Cell, Floats]) -> Floats:
    """Several backbones on one dataset count as one dataset."""
    groups = defaultdict(list)
    for (_, dataset), values in draws.items():
        groups[dataset].append(values)
    return mean_over_cells([mean_over_cells(group) for group in groups.values()])
