"""A table, and how it is written as Markdown, LaTeX and CSV. Whatever it holds stays text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from misd.report.latex import Cell, latex_table
from misd.storage.files import write_csv, write_text


class Best(str):
    """A cell that is set in bold."""


class Detailed(str):
    """A cell with a second, smaller line, unless that is empty."""

    detail: str

    def __new__(cls, text: str, detail: str) -> "Detailed":
        cell = super().__new__(cls, text)
        cell.detail = detail
        return cell


class BestDetailed(Detailed, Best):
    pass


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
    """What to see in it, computed from its numbers."""
    has_total: bool = False
    """In LaTeX, a rule then sets the last row apart."""

    @property
    def numeric(self) -> list[bool]:
        """Which columns hold numbers, and so align to the right."""
        number = re.compile(r"[+-]?[\d.,]+%?($| ?[±\[(†‡])")
        return [any(map(number.match, column)) for column in self.columns]

    @property
    def columns(self) -> list[list[str]]:
        full = [row for row in self.rows if len(row) == len(self.header)]
        return [[row[index] for row in full] for index in range(len(self.header))]

    def markdown(self, titled: bool = True) -> str:
        def line(cells: Sequence[str]) -> str:
            if missing := len(self.header) - len(cells):
                cells = [Best(cells[0]), *[""] * missing]
            return f"| {' | '.join(map(_markdown_cell, cells))} |"

        rule = "|" + "".join("--:|" if numeric else ":--|" for numeric in self.numeric)
        grid = "\n".join([line(self.header), rule, *map(line, self.rows)])
        opening = f"**{markdown(self.title)}.** {markdown(self.finding)}".strip() if titled else ""
        blocks = [opening, markdown(self.caption), grid, *map(markdown, self.notes)]
        return "\n\n".join(filter(None, blocks)) + "\n"

    def latex(self) -> str:
        rows = [
            [Cell(cell, getattr(cell, "detail", ""), isinstance(cell, Best)) for cell in row]
            for row in (self.header, *self.rows)
        ]
        caption = " ".join([f"{self.title}.", self.caption, *self.notes])
        return latex_table(self.name, self.title, caption, rows, self.numeric, self.has_total)

    def write(self, folder: Path) -> None:
        write_text(folder / f"{self.name}.md", self.markdown())
        write_text(folder / f"{self.name}.tex", self.latex())
        write_csv(folder / f"{self.name}.csv", self.data)


def stacked(tables: Sequence[Table]) -> Table:
    """Tables of the same columns as one, which has the first one's name."""
    return replace(
        tables[0],
        rows=[row for table in tables for row in table.rows],
        data=pd.concat([table.data for table in tables], ignore_index=True),
        notes=[*dict.fromkeys(note for table in tables for note in table.notes)],
    )


def _markdown_cell(cell: str) -> str:
    text = f"**{markdown(cell)}**" if isinstance(cell, Best) else markdown(cell)
    return f"{text}<br>{markdown(detail)}" if (detail := getattr(cell, "detail", "")) else text


def markdown(text: str) -> str:
    return re.sub(r"([\\`*_<>|&$~]|\](?=[(\[:]))", r"\\\1", " ".join(text.split()))


def quoted_notes(rows: pd.DataFrame) -> list[str]:
    """Results of version 1 could quote rows from another run's."""
    sources = dict.fromkeys(name for name in rows.get("quoted_from", []) if isinstance(name, str))
    return [f"Some of these numbers are quoted from the results named {name}." for name in sources]


def number(value: float, form: str = ".3f") -> str:
    return "" if pd.isna(value) else format(value, form)


def with_interval(value: float, low: float, high: float, form: str = ".3f") -> str:
    if pd.isna(low) or low == high:
        return number(value, form)
    return f"{value:{form}} [{low:{form}}, {high:{form}}]"
