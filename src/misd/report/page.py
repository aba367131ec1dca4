"""The report: one self-contained HTML page, and its Markdown twin."""

import base64
import html
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from misd.report.sections import IN_SIGHT, OPEN, Section
from misd.report.table import Best, Table, markdown
from misd.report.terms import used_in
from misd.storage.files import write_text
from misd.storage.pages import page_template

_TUCKED = ("On the confirmation sets", "The same tables, for datasets not used in our designs.")


class Picture(NamedTuple):
    name: str
    title: str
    finding: str
    caption: str


class Top(NamedTuple):
    """What stands before the sections."""

    name: str
    introduction: str
    findings: Sequence[str] = ()
    scope: Mapping[str, str] = {}
    summary: Table | Picture | None = None
    folds: bool = False
    """Most tables and figures then start folded, with their finding in sight."""

    @property
    def title(self) -> str:
        return f"Misclassification detection: {self.name}"

    def is_open(self, item: Table | Picture) -> bool:
        return not self.folds or Path(file_of(item)).name in OPEN


class Part(NamedTuple):
    section: Section
    items: list[Table | Picture]
    files: list[Table | Picture]
    """Those that the page only links to."""
    terms: Mapping[str, str] = {}

    @property
    def anchor(self) -> str:
        return self.section.title.lower().replace(" ", "-")

    @property
    def intro(self) -> str:
        return self.section.intro if self.items or not self.section.absent else self.section.absent

    @property
    def shown(self) -> list[Table | Picture]:
        return [item for item in self.items if item not in self.tucked_away]

    @property
    def tucked_away(self) -> list[Table | Picture]:
        return [t for t in self.items if "_confirmation" in t.name and t.name not in IN_SIGHT]


def file_of(item: Table | Picture) -> str:
    return f"tables/{item.name}.md" if isinstance(item, Table) else f"figures/{item.name}.png"


def write_report(top: Top, parts: list[Part], folder: Path) -> None:
    """The figures must already be in `folder`/figures."""
    parts = list(_with_terms(top, parts))
    write_text(folder / "report.md", _markdown(top, parts))
    page = page_template("report/report.html.j2").render(
        top=top,
        parts=parts,
        tucked=_TUCKED,
        file_of=file_of,
        is_best=lambda cell: isinstance(cell, Best),
        content=lambda picture: base64.b64encode((folder / file_of(picture)).read_bytes()).decode(),
    )
    write_text(folder / "report.html", page + "\n")


def _with_terms(top: Top, parts: list[Part]) -> Iterator[Part]:
    """Each part with the terms that it brings into sight. A fold's others join its caption."""
    known: dict[str, str] = {}
    for part in parts:
        words = [f"{t.title} {t.finding} {_body(t) * top.is_open(t)}" for t in part.shown]
        known |= (new := used_in(" ".join([part.intro, *words]), known))
        yield part._replace(items=[_with_own_terms(item, known) for item in part.items], terms=new)


def _with_own_terms(item: Table | Picture, known: Mapping[str, str]) -> Table | Picture:
    if isinstance(item, Picture):
        return item
    own = used_in(f"{item.title} {_body(item)}", known).items()
    return replace(item, caption=item.caption + "".join(f" {term}: {text}." for term, text in own))


def _body(item: Table | Picture) -> str:
    rows = [item.header, *item.rows] if isinstance(item, Table) else []
    cells = (f"{cell} {getattr(cell, 'detail', '')}" for row in rows for cell in row)
    return " ".join([item.caption, *cells])


def _markdown(top: Top, parts: list[Part]) -> str:
    blocks = [f"# {markdown(top.title)}", top.introduction]
    blocks.append("\n".join(f"- {markdown(text)}" for text in top.findings))
    blocks += [f"![AUROC by method]({file_of(top.summary)})"] if top.summary else []
    blocks += [f"**{name}:** {markdown(text)}" for name, text in top.scope.items()]
    blocks.append(" · ".join(f"[{part.section.title}](#{part.anchor})" for part in parts))
    for part in parts:
        blocks += [f"## {part.section.title}", markdown(part.intro)]
        terms = "\n".join(f"- *{term}*: {meaning}" for term, meaning in part.terms.items())
        items = [_item(top, item) for item in part.shown]
        blocks += [terms, *items] if top.folds else [*items, terms]
        if tucked := "\n\n".join(_item(top, item) for item in part.tucked_away):
            blocks.append(_fold(*_TUCKED, tucked + "\n"))
        if links := [f"[{markdown(item.title)}]({file_of(item)})" for item in part.files]:
            blocks.append(f"See also: {'; '.join(links)}.")
    return "\n\n".join(filter(None, blocks)) + "\n"


def _item(top: Top, item: Table | Picture) -> str:
    if isinstance(item, Table):
        body = item.markdown(titled=False)
    else:
        body = f"![{item.title}]({file_of(item)})\n\n{item.caption}\n"
    if top.is_open(item):
        return f"**{markdown(item.title)}.** {markdown(item.finding)}\n\n{body.strip()}"
    return _fold(item.title, item.finding, body)


def _fold(title: str, finding: str, body: str) -> str:
    title, finding = (html.escape(" ".join(text.split()), quote=False) for text in (title, finding))
    return f"<details><summary><b>{title}.</b> {finding}</summary>\n\n{body}\n</details>"
