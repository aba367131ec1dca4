"""Numbers as the report's sentences and cells give them."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from misd.report.table import Detailed, with_interval

Row = Mapping[str, Any]


def listed(names: Iterable[str]) -> str:
    *first, last = [*names] or [""]
    return f"{', '.join(first)} and {last}" if first else last


def counted(count: int, word: str) -> str:
    return f"{count:,.0f} {word}{'' if count == 1 else 's'}"


def mean_with_interval(row: Row, name: str, form: str = ".3f") -> str:
    return with_interval(row[name], row[f"{name}_low"], row[f"{name}_high"], form)


def across_datasets(row: Row, prefix: str = "", form: str = "+.3f") -> str:
    """Nothing for one dataset, or for results from before these columns."""
    if pd.isna(row.get(f"{prefix}across_low")):
        return ""
    keys = ("wins", "of", "across_low", "across_high")
    wins, count, low, high = (row[prefix + key] for key in keys)
    return f"wins {wins:.0f} of {count:.0f}; across datasets [{low:{form}}, {high:{form}}]"


def difference(row: Row, name: str) -> str:
    """A cell. A method beside itself has none."""
    if row[f"{name}_low"] == row[f"{name}_high"] == 0:
        return ""
    text, detail = mean_with_interval(row, name, "+.3f"), across_datasets(row, f"{name}_")
    return Detailed(text, detail) if detail else text


def on_datasets(row: Row, name: str) -> str:
    return f"on {row[f'{name}_wins']:.0f} of {counted(row[f'{name}_of'], 'dataset')}"
