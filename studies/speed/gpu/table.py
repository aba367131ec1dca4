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
        "| Work | Model | misd<br>per second | Plain code<br>per second | Ratio "
        "| The model alone<br>per second |",
        "|:--|:--|--:|--:|--:|--:|",
    ]
    for row in rows.itertuples():
        alone = f"{row.model_alone:,.0f}" if row.work == EMBEDDING else ""
        speeds = f"{row.ours:,.0f} | {row.plain:,.0f} | {row.ours / row.plain:.1f}× | {alone}"
        lines.append(f"| {row.work} | `{row.model}` | {speeds} |")
    caption = (
        f"Measured on {rows['machine'].iloc[0]}, with random weights. The lowest cosine between "
        f"the two first gradients is {rows['gradient_cosine'].min():.4f}."
    )
    return "\n".join([*lines, "", caption])
