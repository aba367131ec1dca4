"""Tables, figures and the report in one call."""

from itertools import chain
from pathlib import Path

from misd.report.figures import FIGURES, write_figures
from misd.report.page import write_report
from misd.report.tables import all_tables
from misd.results import Results


def write_everything(results: Results, folder: Path) -> None:
    tables = all_tables(results)
    for table in chain(*tables.values()):
        table.write(folder / "tables")
    write_figures(results, folder)
    write_report(results, tables, folder)


def remove_report(results: Results, folder: Path) -> None:
    """Delete the files that these results gave, and nothing else that may lie beside them."""
    tables = [table.name for table in chain(*all_tables(results).values())]
    tables.append("timings_all")  # an earlier misd wrote it
    names = [f"tables/{name}.{kind}" for name in tables for kind in ("md", "tex", "csv")]
    names += [f"figures/{name}.{kind}" for name in FIGURES for kind in ("png", "pdf")]
    for name in (*names, "report.html", "report.md"):
        (folder / name).unlink(missing_ok=True)
