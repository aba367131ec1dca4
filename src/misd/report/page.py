"""The report: one self-contained HTML page, and its Markdown twin."""

import base64
import html
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from misd.benchmark.results import Results
from misd.report import opening
from misd.report.sections import IN_SIGHT, OPEN, SUMMARY, Drawing, Section
from misd.report.table import Best, Table, markdown
from misd.report.terms import used_in
from misd.storage.files import write_text
from misd.storage.pages import page_template

_TUCKED = ("On the confirmation sets", "The same tables, for the datasets that chose nothing.")


class Part(NamedTuple):
    section: Section
    tables: list[Table]
    figures: list[Drawing]

    @property
    def anchor(self) -> str:
        return self.section.title.lower().replace(" ", "-")

    @property
    def tucked_away(self) -> list[Table]:
        return [t for t in self.tables if "_confirmation" in t.name and t.name not in IN_SIGHT]


def _body(table: Table) -> str:
    cells = (f"{cell} {getattr(cell, 'detail', '')}" for row in table.rows for cell in row)
    return " ".join([table.caption, *table.header, *cells])


def _with_terms(parts: list[Part]) -> Iterator[tuple[Part, dict[str, str]]]:
    """Each part with the terms that it brings into sight. A fold's others join its caption."""
    known: dict[str, str] = {}
    for part in parts:
        shown = [table for table in part.tables if table not in part.tucked_away]
        words = [part.section.intro, *(figure.title for figure in part.figures)]
        words += [f"{t.title} {t.finding} {_body(t) * (t.name in OPEN)}" for t in shown]
        known |= (new := used_in(" ".join(words), known))
        tables = []
        for table in part.tables:
            own = used_in(f"{table.title} {_body(table)}", known).items()
            more = "".join(f" {term}: {meaning}." for term, meaning in own)
            tables.append(replace(table, caption=table.caption + more))
        yield part._replace(tables=tables), new


def write_report(results: Results, parts: list[Part], folder: Path, with_summary: bool) -> None:
    """The figures must already be in `folder`/figures."""

    def picture(name: str) -> str:
        return base64.b64encode((folder / "figures" / f"{name}.png").read_bytes()).decode()

    title = f"Misclassification detection: {results.about.profile}"
    pairs = list(_with_terms(parts))
    write_text(folder / "report.md", _markdown(results, title, pairs, with_summary))
    page = page_template("report/report.html.j2").render(
        results=results,
        title=title,
        opening=opening,
        summary=SUMMARY if with_summary else None,
        parts=pairs,
        unfolded=OPEN,
        tucked=_TUCKED,
        is_best=lambda cell: isinstance(cell, Best),
        picture=picture,
    )
    write_text(folder / "report.html", page + "\n")


def _markdown(
    results: Results, title: str, parts: list[tuple[Part, dict[str, str]]], with_summary: bool
) -> str:
    blocks = [f"# {markdown(title)}", opening.setting(results)]
    blocks.append("\n".join(f"- {markdown(text)}" for text in opening.findings(results)))
    blocks += [f"![AUROC by method](figures/{SUMMARY.name}.png)"] * with_summary
    blocks += [f"**{name}:** {markdown(text)}" for name, text in opening.scope(results).items()]
    blocks.append(" · ".join(f"[{part.section.title}](#{part.anchor})" for part, _ in parts))
    for part, terms in parts:
        blocks += [f"## {part.section.title}", markdown(part.section.intro)]
        blocks.append("\n".join(f"- *{term}*: {meaning}" for term, meaning in terms.items()))
        blocks += [_table(table) for table in part.tables if table not in part.tucked_away]
        for name, heading, _, finding, caption in part.figures:
            body = f"![{heading}](figures/{name}.png)\n\n{caption}\n"
            blocks.append(_block(f"{name}.png", heading, finding(results), body))
        if tucked := "\n\n".join(map(_table, part.tucked_away)):
            blocks.append(_block("", *_TUCKED, tucked + "\n"))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _table(table: Table) -> str:
    return _block(table.name, table.title, table.finding, table.markdown(titled=False))


def _block(name: str, title: str, finding: str, body: str) -> str:
    if name in OPEN:
        return f"**{markdown(title)}.** {markdown(finding)}\n\n{body.strip()}"
    title, finding = (html.escape(" ".join(text.split()), quote=False) for text in (title, finding))
    return f"<details><summary><b>{title}.</b> {finding}</summary>\n\n{body}\n</details>"
