"""A table, and how it is written as Markdown, LaTeX and CSV. Whatever it holds stays text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from misd.report.latex import Cell, latex_table
from misd.storage.files import write_csv, write_text


class Text(str):
    """A cell that may be bold, and may have a second, smaller line."""

    detail: str
    is_bold: bool

    def __new__(cls, text: str, detail: str = "", is_bold: bool = False) -> "Text":
        cell = super().__new__(cls, text)
        cell.detail, cell.is_bold = detail, is_bold
        return cell


def parts_of(cell: str) -> Cell:
    return Cell(cell, cell.detail, cell.is_bold) if isinstance(cell, Text) else Cell(cell)


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    """A row of one cell is a heading over the rows below it."""
    data: pd.DataFrame
    """The numbers behind the cells, for the CSV file."""
    notes: Sequence[str] = field(default_factory=list)
    finding: str = ""
    """A sentence that says what to see in it."""
    has_total: bool = False
    """Whether LaTeX sets the last row apart with a rule."""
    printed: "Table | None" = None
    """A shorter form, whose rows and caption LaTeX gets instead."""

    @property
    def numeric(self) -> list[bool]:
        """Return which columns hold numbers, and so align to the right."""
        number = re.compile(r"[+-]?[\d.,]+%?($| ?[±\[(†‡§])")
        full = [row for row in self.rows if len(row) == len(self.header)]
        return [any(number.match(row[at]) for row in full) for at in range(len(self.header))]

    def markdown(self) -> str:
        def line(cells: Sequence[str]) -> str:
            if missing := len(self.header) - len(cells):
                cells = [Text(cells[0], is_bold=True), *[""] * missing]
            return f"| {' | '.join(map(_markdown_cell, cells))} |"

        rule = "|" + "".join("--:|" if numeric else ":--|" for numeric in self.numeric)
        grid = "\n".join([line(self.header), rule, *map(line, self.rows)])
        opening = f"**{markdown(self.title)}.** {markdown(self.finding)}".strip()
        blocks = [opening, markdown(self.caption), grid, *map(markdown, self.notes)]
        return "\n\n".join(filter(None, blocks)) + "\n"

    def latex(self, source: str) -> str:
        """Return it as LaTeX. `source` keeps its label apart from those of other results."""
        printed = self.printed or self
        rows = [[*map(parts_of, row)] for row in (self.header, *printed.rows)]
        caption = " ".join([f"{self.title}.", printed.caption, *self.notes])
        label = re.sub(r"[^\w-]+", "-", f"{source}-{self.name}", flags=re.ASCII)
        return latex_table(label, self.title, caption, rows, self.numeric, self.has_total)

    @property
    def files(self) -> list[str]:
        return [f"tables/{self.name}.{kind}" for kind in ("md", "tex", "csv")]

    def write(self, folder: Path, source: str) -> None:
        markdown_file, latex_file, csv_file = (folder / name for name in self.files)
        write_text(markdown_file, self.markdown())
        write_text(latex_file, self.latex(source))
        write_csv(csv_file, self.data)


def stacked(tables: Sequence[Table]) -> Table:
    """Join tables of the same columns into one, which has the first one's name."""
    return replace(
        tables[0],
        rows=[row for table in tables for row in table.rows],
        data=pd.concat([table.data for table in tables], ignore_index=True),
        notes=[*dict.fromkeys(note for table in tables for note in table.notes)],
    )


def _markdown_cell(cell: str) -> str:
    text, detail, is_bold = parts_of(cell)
    text = f"**{markdown(text)}**" if is_bold else markdown(text)
    return f"{text}<br>{markdown(detail)}" if detail else text


def markdown(text: str) -> str:
    return re.sub(r"([\\`*_<>|&$~]|\](?=[(\[:]))", r"\\\1", " ".join(text.split()))


def number(value: float, form: str = ".3f") -> str:
    """Return the value in this format, with no sign if it rounds to zero."""
    text = "" if pd.isna(value) else format(value, form)
    return text if re.search("[1-9a-z]", text) else text.lstrip("+-")


def interval(low: float, high: float, form: str = ".3f") -> str:
    return f"[{number(low, form)}, {number(high, form)}]"


def with_interval(value: float, low: float, high: float, form: str = ".3f") -> str:
    if pd.isna(low) or low == high:
        return number(value, form)
    return f"{number(value, form)} {interval(low, high, form)}"
