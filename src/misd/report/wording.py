"""Phrases, titles and captions that several tables and figures share."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from misd.benchmark.resampling import Cell
from misd.benchmark.results import Results
from misd.metrics.names import LOWER_IS_BETTER, METRIC_TITLES
from misd.report.table import with_interval


def listed(names: Iterable[str]) -> str:
    *first, last = [*names] or [""]
    return f"{', '.join(first)} and {last}" if first else last


def counted(count: int, word: str) -> str:
    return f"{count:,.0f} {word}{'' if count == 1 else 's'}"


def mean_with_interval(row: Mapping[str, Any], name: str, form: str = ".3f") -> str:
    return with_interval(row[name], row[f"{name}_low"], row[f"{name}_high"], form)


def difference(row: Mapping[str, Any], name: str) -> str:
    """A paired difference as a table shows it: empty for a method against itself."""
    return (
        ""
        if row[f"{name}_low"] == row[f"{name}_high"] == 0
        else mean_with_interval(row, name, "+.3f")
    )


def across_datasets(row: Mapping[str, Any], prefix: str = "", form: str = "+.3f") -> str:
    """Nothing for one dataset, or for results from before these columns."""
    if pd.isna(row.get(f"{prefix}across_low")):
        return ""
    keys = ("wins", "of", "across_low", "across_high")
    wins, count, low, high = (row[prefix + key] for key in keys)
    return f"wins {wins:.0f} of {count:.0f}; across datasets [{low:{form}}, {high:{form}}]"


def metric_title(metric: str) -> str:
    return f"{METRIC_TITLES[metric]} {'↓' if metric in LOWER_IS_BETTER else '↑'}"


def cell_title(cell: Cell, cells: Sequence[Cell]) -> str:
    one_backbone = len({backbone for backbone, _ in cells}) == 1
    return cell[1] if one_backbone else f"{cell[1]} ({cell[0]})"


def shots_title(results: Results, shots: int | None = None) -> str:
    shots = shots or results.about.main_shots
    return "all labelled images" if shots == results.about.all_shots else f"{shots} shots per class"


def seeds_caption(results: Results) -> str:
    about = results.about
    return (
        f"{shots_title(results).capitalize()}. Mean ± standard deviation over "
        f"{counted(about.seeds, 'seed')}, with the best in bold."
    )


def tuning_budget(results: Results) -> str:
    budget = results.about.prompt_tuning
    if not budget.get("datasets"):
        return ""
    epochs = "the paper's 100 or 150 epochs"
    if budget["epochs"]:
        epochs = f"{budget['epochs']} of {epochs}"
    runs = results["prompt_tuning"]
    text, visual = (
        runs.loc[runs["protocol"] == f"{k}-prompt", "seed"].nunique() for k in ("text", "visual")
    )
    said = f"Prompts are tuned for {epochs}, with {counted(text, 'seed')}"
    said += f", and {visual} for a visual prompt." if 0 < visual < text else "."
    if images := budget["visual_test_images"]:
        said += f" A visual prompt is tested on at most {images:,} images."
    return said
