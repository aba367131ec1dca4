"""Keep what was measured on a GPU, and format it for docs/performance.md."""

from collections.abc import Sequence
from math import nan
from pathlib import Path
from typing import NamedTuple

import pandas as pd

RESULTS = Path(__file__).parents[2] / "results/speed_gpu.csv"
EMBEDDING = "Embedding JPEG files"


class Row(NamedTuple):
    """The speeds count images or tuning steps, per second."""

    work: str
    model: str
    ours: float
    plain: float
    model_alone: float = nan
    """This is the speed of the forward pass, on pixels that are already on the GPU."""
    gradient_cosine: float = nan
    """This compares our first gradient with that of the plain code."""


def keep(rows: Sequence[Row], machine: str) -> None:
    pd.DataFrame(rows).assign(machine=machine).to_csv(RESULTS, index=False, float_format="%.6g")


def speed_on_a_gpu() -> str:
    rows = pd.read_csv(RESULTS)
    lines = [
        "| Work | Model | misd | Plain code | Ratio | Model alone | Gradient's cosine |",
        "|:--|:--|--:|--:|--:|--:|--:|",
    ]
    for row in rows.itertuples():
        cells = [row.work, f"`{row.model}`", f"{row.ours:,.0f}", f"{row.plain:,.0f}"]
        cells.append(f"{row.ours / row.plain:.1f}×")
        if row.work == EMBEDDING:
            cells += [f"{row.model_alone:,.0f}", ""]
        else:
            cells += ["", f"{row.gradient_cosine:.3f}"]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join([*lines, "", f"Measured on {rows['machine'].iloc[0]}, with random weights."])
