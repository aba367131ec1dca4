"""Tables, figures and the report in one call."""

from pathlib import Path

from misd.benchmark.results import Results
from misd.report.figures import write_figure
from misd.report.leaderboard_tables import timings
from misd.report.page import Part, write_report
from misd.report.sections import SECTIONS, SUMMARY


def write_everything(results: Results, folder: Path) -> None:
    parts = []
    for section in SECTIONS:
        if tables := [table for build in section.tables for table in build(results)]:
            drawn = [each for each in section.figures if write_figure(results, each, folder)]
            parts.append(Part(section, tables, drawn))
    # Timings are in no section, so that the report is the same on every run.
    for table in (*(table for part in parts for table in part.tables), *timings(results)):
        table.write(folder / "tables")
    write_report(results, parts, folder, write_figure(results, SUMMARY, folder))


def remove_report(results: Results, folder: Path) -> None:
    """Delete the files that these results gave, and nothing else that may lie beside them."""
    builders = [timings, *(build for section in SECTIONS for build in section.tables)]
    tables = [table.name for build in builders for table in build(results)]
    tables.append("timings_all")  # an earlier misd wrote it
    names = [f"tables/{name}.{kind}" for name in tables for kind in ("md", "tex", "csv")]
    figures = [SUMMARY.name, *(each.name for section in SECTIONS for each in section.figures)]
    names += [f"figures/{name}.{kind}" for name in figures for kind in ("png", "pdf")]
    for name in (*names, "report.html", "report.md"):
        (folder / name).unlink(missing_ok=True)
