"""From runs to the tidy tables that everything later reads."""

from collections.abc import Iterable
from functools import lru_cache
from math import fsum, inf, nan
from typing import Any

import numpy as np
import pandas as pd

from misd.benchmark.protocols import MESSY, PROTOCOLS, rules_of
from misd.benchmark.runs import Outcome, Run
from misd.benchmark.shifts import RESERVED_NAMES
from misd.metrics.bootstrap import ACCEPTED_AT, accepted_share
from misd.metrics.calibration import ECE_BINS, ece
from misd.metrics.ranking import RANKING_METRICS, auroc, fpr_success, tie_groups

KEYS = ["dataset", "backbone", "method", "shots", "seed", "subset"]
METRICS = [*RANKING_METRICS, "ece", "nll", "accepted"]
DETAILS = ["protocol", "test_images", "fewest_shots", "parameters", "ece_bins", "status", "notes"]
MESSY_METRICS = ["ood_auroc", "ood_fpr95", "unknown_share"]
"""Further columns of the protocols of messy data."""
AT_THRESHOLD = ["errors_at_threshold", "accepted_at_threshold"]
"""Further columns where there are shifted test sets."""
PROTOCOLS_OF_TABLE = {
    rules.table: tuple(name for name, other in PROTOCOLS.items() if other.table == rules.table)
    for rules in PROTOCOLS.values()
}


@lru_cache(maxsize=8)  # runs that share a fit share its outcome
def measure(outcome: Outcome) -> dict[str, float]:
    if not len(outcome.row):
        return {"test_images": 0}
    confidence, correct = outcome.confidence, outcome.correct
    groups = tie_groups(outcome.score, correct)
    nll = [] if outcome.nll is None else outcome.nll[~np.isnan(outcome.nll)].tolist()
    found = {name: float(metric(groups)) for name, metric in RANKING_METRICS.items()} | {
        "ece": nan if confidence is None else ece(confidence, correct),
        "nll": fsum(nll) / len(nll) if nll else nan,
        "accepted": float(accepted_share(groups)),
        "test_images": len(correct),
    }
    if outcome.unknown is not None:
        # As in work on out-of-distribution images: the known are positives, right or wrong.
        groups = tie_groups(outcome.score, ~outcome.unknown)
        found |= {"ood_auroc": float(auroc(groups)), "ood_fpr95": float(fpr_success(groups, 95))}
        found["unknown_share"] = float(outcome.unknown.mean())
    return found


def clean_threshold(clean: Outcome) -> float:
    """The lowest score down to which at most 5% of the clean test images are wrong."""
    groups = tie_groups(clean.score, clean.correct)
    within = groups.wrong_accepted <= ACCEPTED_AT * groups.accepted + 1e-9
    return float(groups.score[within].min(initial=inf))


def _at_threshold(outcome: Outcome, threshold: float) -> dict[str, float]:
    """A method that sets its own threshold is judged by that one."""
    accept = outcome.score >= threshold if outcome.accept is None else outcome.accept
    errors = 1 - outcome.correct[accept].mean() if accept.any() else nan
    return dict(zip(AT_THRESHOLD, (errors, accept.mean()), strict=True))


def _subsets(run: Run) -> dict[str, dict[str, Any]]:
    if run.outcome is None:
        unseen = ["unseen"] if rules_of(run.protocol).seen else []
        return {name: {} for name in ("all", *unseen, *run.shifted)}
    values: dict[str, dict[str, Any]] = {k: measure(v) for k, v in run.outcome.subsets().items()}
    if run.shifted:
        threshold = clean_threshold(run.outcome)
        for name, each in ({"all": run.outcome} | run.shifted).items():
            if isinstance(each, str):
                values[name] = {"status": "not run", "notes": each}
            else:
                values[name] = measure(each) | _at_threshold(each, threshold)
    return values


def metrics_table(runs: Iterable[Run]) -> pd.DataFrame:
    """One row a run and subset. A run that gave no scores keeps its rows, with no values."""
    rows, tags = [], dict[str, object]()
    for run in runs:
        details = {name: getattr(run, name) for name in DETAILS if hasattr(run, name)}
        tags |= run.tags
        shared = run.key() | details | run.tags | {"ece_bins": ECE_BINS, "tuned": run.tuned}
        rows += [shared | {"subset": name} | found for name, found in _subsets(run).items()]
    is_messy = any(row["protocol"] in PROTOCOLS_OF_TABLE[MESSY] for row in rows)
    more = [*MESSY_METRICS] if is_messy else []
    if any(row["subset"] not in RESERVED_NAMES for row in rows):
        more += AT_THRESHOLD
    table = pd.DataFrame(rows, columns=[*KEYS, *METRICS, *tags, *DETAILS, *more, "tuned"])
    return table.astype({"test_images": "Int64", "parameters": "Int64"})


def timings_table(runs: Iterable[Run]) -> pd.DataFrame:
    rows = [
        run.key() | {"fit_seconds": round(run.fit_seconds, 3)}
        for run in runs
        if run.fit_seconds is not None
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
