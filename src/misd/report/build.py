"""Tables, figures and the report in one call, for use outside the pipeline."""

from pathlib import Path

from misd.report.figures import FIGURES, write_figures
from misd.report.page import write_report
from misd.report.tables import BY_SECTION, tables_of, write_tables
from misd.results import Results


def write_everything(results: Results, folder: Path) -> None:
    write_tables(results, folder)
    write_figures(results, folder)
    write_report(results, folder)


def remove_report(results: Results, folder: Path) -> None:
    """Delete the files that these results gave, and nothing else that may lie beside them."""
    tables = [table.name for section in BY_SECTION for table in tables_of(section, results)]
    names = [f"tables/{name}.{kind}" for name in tables for kind in ("md", "tex", "csv")]
    names += [f"figures/{name}.{kind}" for name in FIGURES for kind in ("png", "pdf")]
    for name in (*names, "report.html", "report.md"):
        (folder / name).unlink(missing_ok=True)
