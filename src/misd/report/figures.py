"""Every figure, as PDF and PNG."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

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
_METADATA: dict[str, dict[str, str | None]] = {
    "png": {"Software": None},
    "pdf": {"CreationDate": None, "Creator": None, "Producer": None},
}


def write_figures(results: Results, folder: Path) -> None:
    with themed():
        for name, draw in FIGURES.items():
            figure = draw(results)
            for kind, metadata in _METADATA.items():
                path = folder / "figures" / f"{name}.{kind}"
                if figure is None:
                    path.unlink(missing_ok=True)
                    continue
                with atomic(path) as scratch:
                    figure.savefig(scratch, format=kind, dpi=120, metadata=metadata)
                figure.set_layout_engine("none")  # the second format reuses the layout
