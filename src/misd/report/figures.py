"""Every figure, as PDF and PNG."""

from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from misd.benchmark.results import Results
from misd.report.sections import Drawing
from misd.report.style import themed
from misd.storage.files import atomic

# No dates or versions, so that the same figure is the same file.
_PDF_METADATA = {"CreationDate": None, "Creator": None, "Producer": None}


def write_figure(results: Results, drawing: Drawing, folder: Path) -> bool:
    """Whether these results give it."""
    png, pdf = (folder / "figures" / f"{drawing.name}.{kind}" for kind in ("png", "pdf"))
    with themed():
        if (figure := drawing.draw(results)) is None:
            png.unlink(missing_ok=True)
            pdf.unlink(missing_ok=True)
            return False
        _write_png(figure, png)
        figure.set_layout_engine("none")  # the second format reuses the layout
        with atomic(pdf) as scratch:
            figure.savefig(scratch, format="pdf", metadata=_PDF_METADATA)
    return True


def _write_png(figure: Figure, path: Path) -> None:
    """With a palette, which looks the same at a third of the size."""
    figure.set_dpi(120)
    (canvas := FigureCanvasAgg(figure)).draw()
    picture = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    with atomic(path) as scratch:
        picture.quantize(method=Image.Quantize.MAXCOVERAGE).save(scratch, "PNG")
