"""From runs to the tidy tables that everything later reads."""

from collections.abc import Iterable
from functools import lru_cache
from math import fsum, nan

import pandas as pd

from misd.benchmark.protocols import PROTOCOLS, rules_of
from misd.benchmark.runs import Outcome, Run
from misd.metrics.calibration import ECE_BINS, ece
from misd.metrics.ranking import RANKING_METRICS, ranking_metrics

KEYS = ["dataset", "backbone", "method", "shots", "seed", "subset"]
METRICS = [*RANKING_METRICS, "ece", "nll"]
DETAILS = ["protocol", "test_images", "fewest_shots", "parameters", "ece_bins", "status", "notes"]
PROTOCOLS_OF_TABLE = {
    rules.table: tuple(name for name, other in PROTOCOLS.items() if other.table == rules.table)
    for rules in PROTOCOLS.values()
}


@lru_cache(maxsize=8)
def measure(outcome: Outcome) -> dict[str, float]:
    if not len(outcome.row):
        return {"test_images": 0}
    confidence, correct = outcome.confidence, outcome.correct
    return ranking_metrics(outcome.score, correct) | {
        "ece": nan if confidence is None else ece(confidence, correct),
        "nll": nan if outcome.nll is None else fsum(outcome.nll.tolist()) / len(correct),
        "test_images": len(correct),
    }


def metrics_table(runs: Iterable[Run]) -> pd.DataFrame:
    """One row a run and subset. A run that gave no scores keeps its rows, with no values."""
    rows, tags = [], dict[str, object]()
    for run in runs:
        details = {name: getattr(run, name) for name in DETAILS if hasattr(run, name)}
        values: dict[str, dict[str, float]] = {"all": {}}
        if run.outcome is not None:
            values = {name: measure(part) for name, part in run.outcome.subsets().items()}
        elif rules_of(run.protocol).seen:
            values["unseen"] = {}
        tags |= run.tags
        shared = run.key() | details | run.tags | {"ece_bins": ECE_BINS}
        rows += [shared | {"subset": name} | found for name, found in values.items()]
    table = pd.DataFrame(rows, columns=[*KEYS, *METRICS, *tags, *DETAILS])
    return table.astype({"test_images": "Int64", "parameters": "Int64"})


def timings_table(runs: Iterable[Run]) -> pd.DataFrame:
    rows = [
        run.key() | {"fit_seconds": round(run.fit_seconds, 3)}
        for run in runs
        if run.fit_seconds is not None and run.protocol == "standard"
    ]
    return pd.DataFrame(rows, columns=[*KEYS[:-1], "fit_seconds"])


def mean_over_datasets(runs: pd.DataFrame, keys: list[str], columns: list[str]) -> pd.DataFrame:
    """Indexed by `keys`. Each dataset counts once, however many backbones and seeds it has."""
    each = runs.groupby([*keys, "dataset"], sort=False)[columns].mean()
    return each.groupby(keys, sort=False).mean()


def headline(metrics: pd.DataFrame, shots: int) -> dict[str, dict[str, float | None]]:
    """Mean AUROC by cell and method."""
    means = metrics[metrics["shots"] == shots].groupby(
        ["backbone", "dataset", "method"], sort=False
    )
    summary: dict[str, dict[str, float | None]] = {}
    for (backbone, dataset, method), runs in means:
        value = runs["auroc"].mean()
        cell = summary.setdefault(f"{backbone}-{dataset}", {})
        cell[f"{method}"] = None if pd.isna(value) else round(float(value), 4)
    return summary
