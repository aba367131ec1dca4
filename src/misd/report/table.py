"""A table, and how it is written as Markdown, LaTeX and CSV. Whatever it holds stays text."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from misd.storage.files import write_csv, write_text

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "–": "--",
    "“": "``",
    "”": "''",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
}
_LATEX_MATH = {"±": "pm", "↑": "uparrow", "↓": "downarrow", "λ": "lambda", "β": "beta", "τ": "tau"}
_LATEX_MATH |= {"ε": "varepsilon", "δ": "delta", "Ψ": "Psi", "×": "times"}
_LATEX |= {symbol: f"$\\{name}$" for symbol, name in _LATEX_MATH.items()}
_WRAP_FROM = 34


class Best(str):
    """A cell that is set in bold."""


class Detailed(str):
    """A cell with a second, smaller line, unless that is empty."""

    detail: str

    def __new__(cls, text: str, detail: str) -> "Detailed":
        cell = super().__new__(cls, text)
        cell.detail = detail
        return cell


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
            return f"| {' | '.join(_typeset(c, markdown, '**%s**', '<br>') for c in cells)} |"

        rule = "|" + "".join("--:|" if numeric else ":--|" for numeric in self.numeric)
        grid = "\n".join([line(self.header), rule, *map(line, self.rows)])
        opening = f"**{markdown(self.title)}.** {markdown(self.finding)}".strip() if titled else ""
        blocks = [opening, markdown(self.caption), grid, *map(markdown, self.notes)]
        return "\n\n".join(filter(None, blocks)) + "\n"

    def latex(self) -> str:
        def line(cells: Sequence[str]) -> str:
            if len(cells) < (width := len(self.header)):
                return rf"\multicolumn{{{width}}}{{l}}{{\emph{{{latex(cells[0])}}}}} \\"
            return " & ".join(_typeset(c, latex, r"\textbf{%s}", "; ") for c in cells) + r" \\"

        longest = [max(map(len, column)) for column in self.columns]
        columns = "".join(
            "p{6cm}" if length > _WRAP_FROM else "r" if numeric else "l"
            for length, numeric in zip(longest, self.numeric, strict=True)
        )
        caption = latex(" ".join([f"{self.title}.", self.caption, *self.notes]))
        lines = [
            r"% Needs \usepackage{booktabs}. With graphicx, it also shrinks to fit the page.",
            r"\begin{table}",
            r"\centering\small",
            rf"\caption{{{caption}}}",
            rf"\sbox0{{\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            line(self.header),
            r"\midrule",
            *map(line, self.rows[:-1]),
            *([r"\midrule"] if self.has_total else []),
            *map(line, self.rows[-1:]),
            r"\bottomrule",
            r"\end{tabular}}%",
            r"\ifdefined\resizebox",
            r"\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi",
            r"\ifdim\dimexpr\ht0+\dp0>.8\textheight\sbox0{\resizebox*{!}{.8\textheight}{\usebox0}}\fi",
            r"\fi\usebox0",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"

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


def _typeset(cell: str, escape: Callable[[str], str], bold: str, line_break: str) -> str:
    text = bold % escape(cell) if isinstance(cell, Best) else escape(cell)
    return text + line_break + escape(detail) if (detail := getattr(cell, "detail", "")) else text


def markdown(text: str) -> str:
    return re.sub(r"([\\`*_<>|&$~]|\](?=[(\[:]))", r"\\\1", " ".join(text.split()))


def latex(text: str) -> str:
    """pdfLaTeX stops at letters beyond its Latin ones, so those are written as code points."""
    return "".join(
        _LATEX.get(c) or (c if ord(c) < 0x180 else f"{{[}}U+{ord(c):04X}]")
        for c in " ".join(text.split())
    )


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
