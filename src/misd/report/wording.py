"""Phrases, titles and captions that several tables and figures share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from misd.benchmark.results import Results
from misd.benchmark.runs import Cell
from misd.metrics.names import LOWER_IS_BETTER, METRIC_TITLES
from misd.report.table import Text, interval, number, with_interval

Compared = Mapping[Any, Any]
"""A stored comparison is a row with the columns of `Comparison.row`."""
_VERBS = {"ahead": "is ahead of", "behind": "is behind", "a tie": "ties with"}
OWN_PREDICTIONS = (
    "§ It makes its own predictions, so this figure is about other mistakes and is not ranked. "
    "Compare it by accuracy, AURC or the share accepted."
)


def listed(names: Iterable[str]) -> str:
    *first, last = [*names] or [""]
    return f"{', '.join(first)} and {last}" if first else last


def counted(count: int, word: str) -> str:
    return f"{count:,.0f} {word}{'' if count == 1 else 's'}"


def standing(row: Compared, subject: str, rival: str) -> str:
    """Return the start of a sentence, such as "A ties with B"."""
    return f"{subject} {_VERBS[row['outcome']]} {rival}"


def difference(row: Compared) -> str:
    return with_interval(row["difference"], row["low"], row["high"], "+.3f")


def across_interval(row: Compared, form: str = "+.3f") -> str:
    """Return the interval across datasets, which is empty for one dataset."""
    if pd.isna(row["across_low"]):
        return ""
    return interval(row["across_low"], row["across_high"], form)


def comparison_cells(row: Compared) -> list[str]:
    """Return both means, the difference, the wins, ties and losses, and that across datasets."""
    return [
        number(row["mine"]),
        number(row["theirs"]),
        Text(difference(row), row["outcome"]),
        f"{row['wins']}, {row['ties']}, {row['of'] - row['wins'] - row['ties']}",
        Text(across_interval(row), row["across_outcome"] if row["of"] > 1 else ""),
    ]


def tally(row: Compared) -> str:
    """Return words such as "wins on 4 of 6 datasets and ties on 2"."""
    parts = [f"wins on {row['wins']:.0f} of {counted(row['of'], 'dataset')}"]
    if row["ties"]:
        parts.append(f"ties on {row['ties']:.0f}")
    if lost := row["lost_on"]:
        names = lost.split(", ")
        parts.append(f"loses on {listed(names) if len(names) < 3 else len(names)}")
    return listed(parts)


def on_each_and_across(row: Compared) -> str:
    """Return the sentences on a comparison's single datasets, which are none for one dataset."""
    if row["of"] < 2:
        return ""
    if not across_interval(row):
        return f"It {tally(row)}."
    across = f"it is {row['across_outcome']} {across_interval(row)}"
    return f"It {tally(row)}. Across datasets, with each as one sample, {across}."


def metric_title(metric: str) -> str:
    return f"{METRIC_TITLES[metric]} {'↓' if metric in LOWER_IS_BETTER else '↑'}"


def cell_title(cell: Cell, cells: Sequence[Cell]) -> str:
    one_backbone = len({backbone for backbone, _ in cells}) == 1
    return cell[1] if one_backbone else f"{cell[1]} ({cell[0]})"


def shots_title(results: Results, shots: int | None = None) -> str:
    shots = shots or results.about.main_shots
    return "all labelled images" if shots == results.about.all_shots else f"{shots} shots per class"


def seeds_caption(results: Results) -> str:
    return (
        f"{shots_title(results).capitalize()}. Mean ± standard deviation over "
        f"{counted(results.about.seeds, 'seed')}, with the highest or lowest mean in bold."
    )


def intervals_caption(results: Results) -> str:
    over = "test images and seeds" if results.about.resamples else "seeds alone"
    return f"Intervals are 95% intervals over {over}."


def reasons(results: Results, runs: pd.DataFrame) -> Iterator[str]:
    """Yield why any of these runs gave no scores."""
    if runs.empty:
        return
    stopped = runs[runs["status"] != "ok"]
    for (status, reason), own in stopped.groupby(["status", "notes"], sort=False):
        who = listed(map(results.about.title, own["method"].unique()))
        yield f"{str(status).capitalize()}: {who} on {listed(own['dataset'].unique())}: {reason}."
