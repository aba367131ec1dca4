"""Tables, figures and the report in one call."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from misd.benchmark.results import Results
from misd.report import leaderboard_page, opening, style
from misd.report.page import Part, Picture, Top, write_report
from misd.report.replacing import PAGES, remove_report
from misd.report.sections import (
    BENCHMARK_SECTIONS,
    LEADERBOARD_SECTIONS,
    PAPER_SECTIONS,
    SUMMARIES,
    FigureSpec,
    Item,
    SectionSpec,
)
from misd.report.table import Table, quoted_notes
from misd.storage.written import list_as_written, mark_as_written


def write_everything(results: Results, folder: Path) -> None:
    remove_report(folder)
    parts, kind, summary = [], results.about.kind, None
    for section, own in _sections(results):
        shown, files = ([*_write(items, own, folder)] for items in (section.shown, section.files))
        if shown or files or kind == "paper":
            parts.append(Part(section, shown, files))
    if kind == "paper":
        top = Top("a replication", opening.paper_introduction(results))
    else:
        page = leaderboard_page if kind == "leaderboard" else opening
        summary = next(_write([SUMMARIES[kind]], results, folder), None)
        top = Top(
            results.about.name,
            page.setting(results),
            page.findings(results),
            page.scope(results),
            summary,
        )
    write_report(top, parts, folder)
    items = [item for part in parts for item in (*part.items, *part.files)]
    names = (name for item in (*items, summary) if item for name in _files_of(item))
    list_as_written(folder, [*names, *PAGES])
    # Git may ignore this page, and then a pull changes the folder's list but not the page.
    mark_as_written(folder / "report.html")


def _files_of(item: Table | Picture) -> list[str]:
    if isinstance(item, Table):
        return [f"tables/{item.name}.{kind}" for kind in ("md", "tex", "csv")]
    return [f"figures/{item.name}.{kind}" for kind in ("png", "pdf")]


def _sections(results: Results) -> list[tuple[SectionSpec, Results]]:
    """Each with the results that it is about."""
    if (kind := results.about.kind) != "paper":
        sections = LEADERBOARD_SECTIONS if kind == "leaderboard" else BENCHMARK_SECTIONS
        return [(section, results) for section in sections]
    first = results.on_first_backbone()
    return [(each, results if each.every_backbone else first) for each in PAPER_SECTIONS]


def _write(items: Sequence[Item], results: Results, folder: Path) -> Iterator[Table | Picture]:
    """Write and yield the tables and figures that these results have rows for."""
    for item in items:
        if not isinstance(item, FigureSpec):
            for table in item(results):
                table = replace(table, notes=[*table.notes, *quoted_notes(table.data)])
                table.write(folder / "tables")
                yield table
        elif _write_figure(results, item, folder):
            yield Picture(item.name, item.title, item.finding(results), item.caption)


def _write_figure(results: Results, spec: FigureSpec, folder: Path) -> bool:
    png, pdf = (folder / "figures" / f"{spec.name}.{kind}" for kind in ("png", "pdf"))
    with style.themed(spec.in_column):
        if (figure := spec.draw(results)) is None:
            return False
        style.save_figure(figure, png, pdf)
    return True
