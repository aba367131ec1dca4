"""How every figure looks and is saved: colour-blind safe, and a method keeps its colour."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import ceil
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from misd.benchmark.results import Results
from misd.report.selection import select
from misd.report.wording import cell_title
from misd.storage.files import atomic

# Okabe and Ito's palette.
BLACK, ORANGE, SKY, GREEN, BLUE = "#000000", "#E69F00", "#56B4E9", "#009E73", "#0072B2"
VERMILION, PURPLE, GREY = "#D55E00", "#CC79A7", "#888888"
_METHODS = {
    "zero-shot": (BLACK, "o"),
    "temperature": (SKY, "v"),
    "fpc-only": (ORANGE, "^"),
    "lmn": (VERMILION, "s"),
    "lmn-as-released": (VERMILION, "s"),
    "second-opinion": (BLUE, "D"),
    "label-free": (GREEN, "P"),
    "vilu": (PURPLE, "X"),
    "linear-probe": ("#882255", "d"),
}
_OTHER_COLOURS, _OTHER_MARKERS = ("#332288", "#999933", "#6699CC", "#44AA99"), "<>ph*"
# No dates or versions, so that the same figure is the same file.
_PDF_METADATA = {"CreationDate": None, "Creator": None, "Producer": None}


def look(method: str) -> dict[str, Any]:
    code = zlib.crc32(method.encode())
    colour, marker = _METHODS.get(method, (_OTHER_COLOURS[code % 4], _OTHER_MARKERS[code % 5]))
    return {"color": colour, "marker": marker}


def colour_in_a_crowd(results: Results, method: str) -> str:
    """Among many methods, those without a colour of their own step back."""
    stands_out = method in _METHODS or method in results.methods("added")
    return str(look(method)["color"]) if stands_out else GREY


@contextmanager
def themed(in_column: bool = False) -> Iterator[None]:
    """`in_column` is for a figure that is printed at its own size, in one column of a paper."""
    # Without parse_math, a dollar sign in a user's name stays a dollar sign.
    settings: Any = {**sns.axes_style("whitegrid"), **sns.plotting_context("paper", 1.1)}
    settings |= {"font.family": "DejaVu Sans", "text.parse_math": False, "pdf.fonttype": 42}
    settings |= {"figure.autolayout": False, "figure.constrained_layout.use": False}
    settings |= {"grid.color": "#e6e6e6", "lines.markersize": 4.5, "figure.dpi": 120}
    if in_column:
        settings |= dict.fromkeys(("font.size", "axes.titlesize", "axes.labelsize"), 7)
        settings |= dict.fromkeys(("xtick.labelsize", "ytick.labelsize", "legend.fontsize"), 6.5)
        settings |= {"lines.markersize": 2.8, "lines.linewidth": 0.9, "figure.dpi": 200}
        settings |= {"axes.linewidth": 0.5, "grid.linewidth": 0.5, "legend.columnspacing": 1}
        settings |= {"xtick.major.size": 0, "ytick.major.size": 0, "legend.labelspacing": 0.3}
    with mpl.rc_context(settings):
        yield


def canvas(rows: int, columns: int, width: float = 3.1, height: float = 2.5) -> tuple[Figure, Any]:
    size = (max(width * columns, 5.5), max(height * rows, 3.2) + 0.4)
    figure = Figure(size, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def panels(
    results: Results, runs: pd.DataFrame, height: float = 2.5
) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    """One panel for each backbone and dataset, with its rows."""
    cells = results.cells
    columns = min(len(cells), 3)
    figure, axes = canvas(ceil(len(cells) / columns), columns, height=height)
    for spare in axes.flat[len(cells) :]:
        spare.remove()
    for ax, cell in zip(axes.flat, cells, strict=False):
        ax.set_title(cell_title(cell, cells))
    rows = (select(runs, backbone=backbone, dataset=dataset) for backbone, dataset in cells)
    return figure, list(zip(axes.flat, rows, strict=False))


def band(ax: Axes, runs: pd.DataFrame, x: str, y: str, label: str, **style: Any) -> None:
    """The mean over seeds, in a band of one standard deviation."""
    if len(runs := runs.dropna(subset=y)):
        sns.lineplot(runs, x=x, y=y, errorbar="sd", ax=ax, label=label, legend=False, **style)


def log_ticks(ax: Axes, values: Sequence[float]) -> None:
    ax.set_xscale("log")
    ax.set_xticks(values, [f"{value:g}" for value in values])
    ax.minorticks_off()


def one_legend(figure: Figure) -> Figure:
    entries: dict[str, Any] = {}
    for ax in figure.axes:
        handles, labels = ax.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    if entries:
        columns = min(len(entries), 2 if figure.get_figwidth() < 6 else 4)
        figure.legend(
            entries.values(),
            entries.keys(),
            loc="outside lower center",
            ncols=columns,
            frameon=False,
        )
    return figure


def save_figure(figure: Figure, png: Path, pdf: Path) -> None:
    _write_png(figure, png)
    # The PDF reuses the layout. With "none", matplotlib would still draw it twice.
    figure.set_layout_engine(None)
    with atomic(pdf) as scratch:
        figure.savefig(scratch, format="pdf", metadata=_PDF_METADATA)


def _write_png(figure: Figure, path: Path) -> None:
    """With a palette, which looks the same at a third of the size."""
    (canvas := FigureCanvasAgg(figure)).draw()
    picture = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    with atomic(path) as scratch:
        picture.quantize(method=Image.Quantize.MAXCOVERAGE).save(scratch, "PNG")
