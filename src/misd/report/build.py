"""Tables, figures and the report in one call."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from misd.benchmark.results import Results
from misd.report import opening, replication, sections
from misd.report.figures import write_figure
from misd.report.page import Part, Picture, Top, write_report
from misd.report.sections import Drawing, Item, Section
from misd.report.table import Table, quoted_notes


def write_everything(results: Results, folder: Path) -> None:
    parts = []
    for section, own in _sections(results):
        shown, files = ([*_write(items, own, folder)] for items in (section.shown, section.files))
        if any(isinstance(each, Table) for each in shown) or results.about.kind == "paper":
            parts.append(Part(section, shown, files))
    if results.about.kind == "paper":
        top = Top(replication.TITLE, replication.introduction(results))
    else:
        summary = next(_write([sections.SUMMARY], results, folder), None)
        facts = (opening.setting(results), opening.findings(results), opening.scope(results))
        top = Top(results.about.name, *facts, summary, folds=True)
    write_report(top, parts, folder)


def remove_report(results: Results, folder: Path) -> None:
    """Delete the files that these results gave, and nothing else that may lie beside them."""
    items = [item for section, _ in _sections(results) for item in (*section.shown, *section.files)]
    tables = [t.name for item in items if not isinstance(item, Drawing) for t in item(results)]
    tables.append("timings_all")  # an earlier misd wrote it
    names = [f"tables/{name}.{kind}" for name in tables for kind in ("md", "tex", "csv")]
    figures = [item.name for item in (sections.SUMMARY, *items) if isinstance(item, Drawing)]
    names += [f"figures/{name}.{kind}" for name in figures for kind in ("png", "pdf")]
    for name in (*names, "report.html", "report.md"):
        (folder / name).unlink(missing_ok=True)


def _sections(results: Results) -> list[tuple[Section, Results]]:
    """Each with the results that it is about."""
    if results.about.kind != "paper":
        return [(section, results) for section in sections.SECTIONS]
    first = results.on_first_backbone()
    return [(each, results if each.every_backbone else first) for each in replication.SECTIONS]


def _write(items: Sequence[Item], results: Results, folder: Path) -> Iterator[Table | Picture]:
    """Those that these results give."""
    for item in items:
        if not isinstance(item, Drawing):
            for table in item(results):
                table = replace(table, notes=[*table.notes, *quoted_notes(table.data)])
                table.write(folder / "tables")
                yield table
        elif write_figure(results, item, folder):
            yield Picture(item.name, item.title, item.finding(results), item.caption)
