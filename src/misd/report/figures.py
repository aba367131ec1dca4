"""Every figure, as PDF and PNG."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from misd.files import atomic
from misd.report import operating_figures as operating
from misd.report import paper_figures as paper
from misd.report.style import themed
from misd.results import Results

FIGURES: dict[str, Callable[[Results], Figure | None]] = {
    "leaderboard": operating.leaderboard,
    "lambda": partial(paper.sensitivity, parameter="lambda"),
    "beta": partial(paper.sensitivity, parameter="beta"),
    "shots": paper.shots,
    "tau": paper.tau,
    "psi": paper.theory,
    "reliability": operating.reliability,
    "auroc_against_ece": operating.auroc_against_ece,
    "per_class": operating.per_class,
    "label_smoothing": operating.label_smoothing,
    "risk_coverage": operating.risk_coverage,
}
# No dates or versions, so that the same figure is the same file.
_PDF_METADATA = {"CreationDate": None, "Creator": None, "Producer": None}


def write_figures(results: Results, folder: Path) -> None:
    with themed():
        for name, draw in FIGURES.items():
            png, pdf = (folder / "figures" / f"{name}.{kind}" for kind in ("png", "pdf"))
            if (figure := draw(results)) is None:
                png.unlink(missing_ok=True)
                pdf.unlink(missing_ok=True)
                continue
            _write_png(figure, png)
            figure.set_layout_engine("none")  # the second format reuses the layout
            with atomic(pdf) as scratch:
                figure.savefig(scratch, format="pdf", metadata=_PDF_METADATA)


def _write_png(figure: Figure, path: Path) -> None:
    """With a palette, which looks the same at a third of the size."""
    figure.set_dpi(120)
    (canvas := FigureCanvasAgg(figure)).draw()
    picture = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    with atomic(path) as scratch:
        picture.quantize(method=Image.Quantize.MAXCOVERAGE).save(scratch, "PNG")
