"""The report: one self-contained HTML page, and its Markdown twin."""

import base64
from pathlib import Path
from typing import NamedTuple

from misd.benchmark.results import Results
from misd.report.sections import Section
from misd.report.table import QUOTED, Best, Table, markdown
from misd.storage.files import write_text
from misd.storage.pages import page_template

_OPEN_UP_TO = 32
"""Rows. Longer tables, and the variants of the leaderboard, start folded."""


class Part(NamedTuple):
    section: Section
    tables: list[Table]
    figures: dict[str, str]
    """The captions of those that were drawn."""


def _folded(table: Table) -> bool:
    secondary = table.name.startswith("leaderboard_") or table.name.endswith("_confirmation")
    secondary &= table.name != "leaderboard_confirmation"
    return secondary or (
        len(table.rows) > _OPEN_UP_TO and table.name not in ("main", "claims_evidence")
    )


def write_report(results: Results, parts: list[Part], folder: Path) -> None:
    """The figures must already be in `folder`/figures."""
    title = f"Misclassification detection: {results.about.profile}"
    cells = ", ".join(f"{dataset} ({backbone})" for backbone, dataset in results.cells)
    summary = f"Run on {cells}. Every number is this run's own unless it is marked as published"
    summary += f", or with {QUOTED} as quoted." if (results.folder / "quoted").is_dir() else "."
    write_text(folder / "report.md", _markdown(title, summary, parts))
    page = page_template("report/report.html.j2").render(
        title=title,
        summary=summary,
        parts=parts,
        folded=_folded,
        is_best=lambda cell: isinstance(cell, Best),
        picture=lambda name: base64.b64encode(_png(folder, name).read_bytes()).decode(),
    )
    write_text(folder / "report.html", page + "\n")


def _png(folder: Path, name: str) -> Path:
    return folder / "figures" / f"{name}.png"


def _markdown(title: str, summary: str, parts: list[Part]) -> str:
    blocks = [f"# {markdown(title)}", markdown(summary)]
    for part in parts:
        blocks += [f"## {part.section.title}", markdown(part.section.intro)]
        for table in part.tables:
            text = table.markdown().strip()
            fold = f"<details><summary>{table.title}</summary>\n\n{text}\n\n</details>"
            blocks.append(fold if _folded(table) else text)
        blocks += [f"![{text}](figures/{n}.png)\n\n*{text}*" for n, text in part.figures.items()]
    return "\n\n".join(filter(None, blocks)) + "\n"
