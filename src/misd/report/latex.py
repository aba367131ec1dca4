"""A table as LaTeX that fits a page in legible type: cells wrap, and a large table is split."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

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
_LATEX["§"] = r"\S{}"
_PAGE_POINTS, _PAGE_LINES, _CAPTION_LETTERS_A_LINE = 345, 49, 62
"""These are for the class `article`, which has the narrowest text block of the usual ones."""
_POINTS_A_LETTER = {r"\small": 4.7, r"\footnotesize": 4.3, r"\scriptsize": 3.95}
_GAP, _FIRST_LETTERS, _MOST_LETTERS = 6, 24, 34


class Cell(NamedTuple):
    text: str
    detail: str = ""
    is_bold: bool = False


Row = Sequence[Cell]
Rows = Sequence[Row]
"""A row of one cell is a heading."""


def latex(text: str) -> str:
    """Escape the text. pdfLaTeX stops at letters beyond Latin, so those become code points."""
    return "".join(
        _LATEX.get(c) or (c if ord(c) < 0x180 else f"{{[}}U+{ord(c):04X}]")
        for c in " ".join(text.split())
    )


def latex_table(
    label: str, title: str, caption: str, rows: Rows, numeric: Sequence[bool], has_total: bool
) -> str:
    """Return one float or several, each of which repeats the first row as its header."""
    header, *body = rows
    widths = _widths(header, body, numeric, stacked=False)
    if _points(widths, r"\scriptsize") > _PAGE_POINTS:
        widths = _widths(header, body, numeric, stacked=True)
    size = next((s for s in _POINTS_A_LETTER if _points(widths, s) <= _PAGE_POINTS), r"\scriptsize")
    floats: list[list[str]] = [[]]
    room = _PAGE_LINES - 1.3 * len(caption) / _CAPTION_LETTERS_A_LINE
    for columns in _column_groups(widths, size):
        layout = _Layout(columns, widths, numeric)
        left = [*body]
        while True:
            room -= layout.height(header) + 3
            if floats[-1] and room < min(sum(map(layout.height, left)), _PAGE_LINES / 2):
                floats.append([])
                room = _PAGE_LINES - layout.height(header) - 3
            part: list[Row] = []
            while left and (not part or layout.height(left[0]) + (len(left[0]) == 1) <= room):
                room -= layout.height(left[0])
                part.append(left.pop(0))
            if left and len(left[0]) == len(header):
                part, left = _cut_between_blocks(part, left)
            floats[-1] += layout.tabular(header, part, has_total and not left)
            if not left:
                break
            room = 0
    lines = [r"% Needs \usepackage{booktabs}. With graphicx, it also shrinks to a narrow column."]
    for place, content in enumerate(floats):
        opening = rf"\caption{{{latex(caption)}}}\label{{tab:{label}}}"
        if place:
            opening = rf"\caption{{{latex(title)}, continued.}}\label{{tab:{label}-{place + 1}}}"
        lines += [r"\begin{table}[tp]", r"\centering", opening]
        lines += [rf"{size}\setlength{{\tabcolsep}}{{{_GAP // 2}pt}}", *content, r"\end{table}"]
    return "\n".join(lines) + "\n"


def _cut_between_blocks(part: list[Row], left: list[Row]) -> tuple[list[Row], list[Row]]:
    """Move an unfinished block to the next float, or repeat its heading there if it fills this."""
    headings = [at for at, row in enumerate(part) if len(row) < len(left[0])]
    if not headings or len(part) == 1:
        return part, left
    start = headings[-1]
    return (part[:start], part[start:] + left) if start else (part, [part[0], *left])


def _widths(
    header: Sequence[Cell], body: Rows, numeric: Sequence[bool], stacked: bool
) -> list[int]:
    """Return each column's width in letters. `stacked` puts an interval under its number."""
    widths = []
    for at, name in enumerate(header):
        texts = [text for row in body if len(row) == len(header) for text in row[at][:2]]
        if numeric[at] and stacked:
            texts = [part for text in texts for part in _stack(text)]
        words = f"{name.text} {name.detail}".replace("-", "- ").split()
        most = _MOST_LETTERS if at or not stacked else _FIRST_LETTERS
        widths.append(min(max(map(len, [*texts, *words, " "])), most))
    return widths


def _stack(text: str) -> list[str]:
    return text.replace(" ± ", "\n± ").replace(" [", "\n[").replace("; ", "\n").splitlines()


def _points(widths: Sequence[int], size: str) -> float:
    return sum(widths) * _POINTS_A_LETTER[size] + _GAP * len(widths)


def _column_groups(widths: Sequence[int], size: str) -> Iterator[list[int]]:
    """Yield groups of columns that fit a page, each after the column that names the rows."""
    group = [0]
    for at in range(1, len(widths)):
        if len(group) > 1 and _points([widths[c] for c in (*group, at)], size) > _PAGE_POINTS:
            yield group
            group = [0]
        group.append(at)
    yield group


class _Layout(NamedTuple):
    columns: Sequence[int]
    widths: Sequence[int]
    numeric: Sequence[bool]

    def height(self, row: Sequence[Cell]) -> int:
        if len(row) < len(self.widths):
            return 1
        return max(1, *(sum(map(len, self._lines(row[at], at))) for at in self.columns))

    def tabular(self, header: Sequence[Cell], rows: Rows, has_total: bool) -> list[str]:
        sides = "".join(map(self._side, self.columns))
        return [
            rf"\sbox0{{\begin{{tabular}}{{{sides}}}",
            r"\toprule",
            self._row(header),
            r"\midrule",
            *map(self._row, rows[:-1]),
            *[r"\midrule"] * has_total,
            *map(self._row, rows[-1:]),
            r"\bottomrule",
            r"\end{tabular}}%",
            r"\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi",
            r"\usebox0\par\medskip",
        ]

    def _side(self, column: int) -> str:
        return "r" if self.numeric[column] else "l"

    def _lines(self, cell: Cell, column: int) -> list[list[str]]:
        """Return the lines of a cell's text, and those of its detail."""
        width = self.widths[column]

        def wrapped(text: str) -> list[str]:
            parts = _stack(text) if self.numeric[column] and len(text) > width else [text]
            return [line for part in parts for line in textwrap.wrap(part, width)]

        return [wrapped(cell.text), wrapped(cell.detail)]

    def _row(self, row: Sequence[Cell]) -> str:
        if len(row) < len(self.widths):
            return rf"\multicolumn{{{len(self.columns)}}}{{l}}{{\emph{{{latex(row[0].text)}}}}} \\"
        return " & ".join(self._cell(row[at], at) for at in self.columns) + r" \\"

    def _cell(self, cell: Cell, column: int) -> str:
        main, detail = ([*map(latex, lines)] for lines in self._lines(cell, column))
        lines = [rf"\textbf{{{line}}}" if cell.is_bold else line for line in main] + detail
        if len(lines) < 2:
            return "".join(lines)
        inside = r"\\".join(lines)
        return rf"\begin{{tabular}}[t]{{@{{}}{self._side(column)}@{{}}}}{inside}\end{{tabular}}"
