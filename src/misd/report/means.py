"""Tables of means over datasets. A method that lacks one of them has no mean."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from misd.benchmark.results import Results
from misd.metrics.names import ABOUT_GIVEN_ANSWERS, LOWER_IS_BETTER
from misd.report.method_table import OWN_ANSWERS
from misd.report.selection import every_method, select, with_own_answers
from misd.report.table import Best, Table, number
from misd.report.wording import listed, metric_title


class Column(NamedTuple):
    title: str
    rows: Mapping[str, object]
    """Which runs it is about, as values of their columns."""
    metric: str = ""


def by_dataset(runs: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Methods x datasets, for the methods that finished on every cell of these runs."""
    if runs.empty or metric not in runs:
        return pd.DataFrame()
    cells = runs.assign(ok=runs["status"] == "ok").groupby(["method", "backbone", "dataset"])
    finished = cells["ok"].all().unstack([1, 2], fill_value=False).all(axis=1)
    means = cells[metric].mean().groupby(["method", "dataset"]).mean().unstack()
    return means[finished].dropna(axis=1, how="all")


def mean_of(runs: pd.DataFrame, metric: str) -> pd.Series:
    """By method. Errors at a threshold count as many times as images are accepted."""
    if metric != "errors_at_threshold" or metric not in runs:
        return by_dataset(runs, metric).mean(axis=1, skipna=False)
    wrong = runs.assign(wrong=runs[metric].fillna(0) * runs["accepted_at_threshold"])
    return mean_of(wrong, "wrong") / mean_of(runs, "accepted_at_threshold")


def as_cells(values: pd.Series, metric: str, unranked: Sequence[str] = ()) -> dict[str, str]:
    """The best is judged on the digits that are shown."""
    shown = values.drop([*unranked], errors="ignore").round(3)
    best = shown.min() if metric in LOWER_IS_BETTER else shown.max()
    leaders = shown.index[(shown == best) & (shown.nunique() > 1)]
    return {str(m): (Best if m in leaders else str)(number(v) or "–") for m, v in values.items()}


def mean_table(
    results: Results,
    name: str,
    title: str,
    caption: str,
    runs: pd.DataFrame,
    columns: Sequence[Column],
    metrics: Sequence[str],
) -> Table:
    """A block of all methods for each metric."""
    methods, rows, data = every_method(results), [], []
    parts = [select(runs, **column.rows) for column in columns]
    apart = [*own] if methods.keys() - (own := with_own_answers(results)) else []
    for metric in metrics:
        unranked = apart if metric in ABOUT_GIVEN_ANSWERS else []
        means = [mean_of(part, metric) for part in parts]
        cells = [as_cells(each, metric, unranked) for each in means]
        rows.append([metric_title(metric)])
        for method, text in methods.items():
            texts = (c.get(method) or _status(p, method) for c, p in zip(cells, parts, strict=True))
            rows.append([text + " §" * (method in unranked), *texts])
            data += [
                {"metric": metric, "method": method, **column.rows, "mean": each.get(method)}
                for column, each in zip(columns, means, strict=True)
            ]
    notes = [*[OWN_ANSWERS] * bool(apart), *reasons(results, runs)]
    header = ["Method", *(column.title for column in columns)]
    return Table(name, title, caption, header, rows, pd.DataFrame(data), notes)


def _status(runs: pd.DataFrame, method: str) -> str:
    statuses = select(runs, method=method)["status"]
    return str(next((status for status in statuses if status != "ok"), "not run"))


def reasons(results: Results, runs: pd.DataFrame) -> Iterator[str]:
    """Why any of these runs gave no scores."""
    if runs.empty:
        return
    stopped = runs[runs["status"] != "ok"]
    for (status, reason), own in stopped.groupby(["status", "notes"], sort=False):
        who, where = map(results.title, own["method"].unique()), own["dataset"].unique()
        yield f"{str(status).capitalize()}: {listed(who)} on {listed(where)}: {reason}."
