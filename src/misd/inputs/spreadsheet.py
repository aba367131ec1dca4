"""Tables as people save them: CSV in any common encoding and dialect, or xlsx."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from charset_normalizer import from_bytes

from misd.errors import MisdError, one_line

MAX_TABLE_BYTES = 2 << 30
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # rows
_TRUE = "1 1.0 1,0 1.00 1,00 true t yes y wahr vrai verdadero verdadeiro vero waar prawda истина"
_FALSE = "0 0.0 0,0 0.00 0,00 false f no n falsch faux falso onwaar fałsz ложь"
_TRUTHS = dict.fromkeys(_TRUE.split(), True) | dict.fromkeys(_FALSE.split(), False)
Columns = Mapping[str, Sequence[str]]
"""Each wanted column, and the other headings that it may go by."""


class Row(NamedTuple):
    line: int
    cells: list[str]


class Record(NamedTuple):
    line: int
    cells: dict[str, str]
    """By column. An optional column that the table lacks is absent."""


def truth(cell: str) -> bool | None:
    """Yes or no as people and spreadsheets write them, or None for anything else."""
    return _TRUTHS.get(cell.casefold())


def read_text(path: Path) -> str:
    content = _content(path)
    decoded = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1.0).best()
    if decoded is None:
        raise MisdError(f"{path} is not text in a known encoding; save it as CSV in UTF-8")
    return str(decoded).replace("\ufeff", "").rstrip("\x1a\0")


def read_table(path: Path, columns: Columns, optional: Columns | None = None) -> list[Row]:
    """The wanted cells of each row in order, then the optional ones if the table has them all."""
    every = [*columns, *(optional or {})]
    return [
        Row(line, [cells[name] for name in (every if len(cells) == len(every) else columns)])
        for line, cells in read_records(path, columns, optional)
    ]


def read_records(path: Path, columns: Columns, optional: Columns | None = None) -> list[Record]:
    """The wanted cells of each row under the header. Titles and empty rows are passed over."""
    seen: list[str] = []
    for rows in _readings(path):
        with suppress(csv.Error):  # quotes make no sense under the wrong delimiter
            for row in islice(rows, _HEADER_WITHIN):
                if _is_header(row.cells, columns):
                    return _body(path, _whole(path, rows, row.line), row, columns, optional or {})
                seen = max(seen, row.cells, key=len)
    found = f"its widest row starts {one_line(Exception(seen[:6]))}" if seen else "it is empty"
    raise MisdError(f"{path} needs a header with the columns {' and '.join(columns)}; {found}")


def _whole(path: Path, rows: Iterator[Row], line: int) -> Iterator[Row]:
    try:
        for row in rows:
            line = row.line
            yield row
    except csv.Error as error:
        raise MisdError(f"{path}, line {line + 1}: {error}; look for an open quote") from error


def _content(path: Path) -> bytes:
    if not path.exists() or path.is_dir():
        raise MisdError(f"{path}: no such file")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise MisdError(f"{path} is larger than {MAX_TABLE_BYTES >> 30} GiB; split it")
    return path.read_bytes()


def _readings(path: Path) -> Iterator[Iterator[Row]]:
    """The rows of each sheet, or of the text under each delimiter. The header tells which."""
    if path.suffix.lower() in (".xls", ".ods", ".numbers") or _is_zip(path):
        yield from map(iter, _sheets(path))
        return
    text = read_text(path)
    for delimiter in _DELIMITERS:
        yield _delimited(text, delimiter)


def _is_zip(path: Path) -> bool:
    return path.is_file() and zipfile.is_zipfile(path)


def _delimited(text: str, delimiter: str) -> Iterator[Row]:
    """Strictly, or an open quote would swallow the rows after it. Padding may follow a quote."""
    text = re.sub(rf'" +(?=[{delimiter}\r\n]|$)', '"', text)
    reader = csv.reader(
        io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    for cells in reader:
        if any(stripped := [cell.strip() for cell in cells]):
            yield Row(reader.line_num, stripped)


def _sheets(path: Path) -> list[list[Row]]:
    from openpyxl import load_workbook

    content = io.BytesIO(_content(path))
    try:
        with zipfile.ZipFile(content) as archive, warnings.catch_warnings(action="ignore"):
            if sum(entry.file_size for entry in archive.infolist()) > MAX_TABLE_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_TABLE_BYTES >> 30} GiB")
            sheets = load_workbook(content, read_only=True, data_only=True).worksheets
            for sheet in sheets:
                sheet.reset_dimensions()  # some writers state them wrongly
            return [
                [
                    Row(line, cells)
                    for line, values in enumerate(sheet.values, 1)
                    if any(cells := ["" if v is None else str(v).strip() for v in values])
                ]
                for sheet in sheets
            ]
    except Exception as error:  # openpyxl, zipfile and the XML parser each raise their own
        raise MisdError(
            f"cannot read {path} as a workbook ({one_line(error)}); save it as xlsx or CSV"
        ) from error


def _heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


def _is_header(cells: list[str], columns: Columns) -> bool:
    headings = {_heading(cell) for cell in cells}
    return all(headings.intersection((column, *also)) for column, also in columns.items())


def _places(path: Path, cells: list[str], columns: Columns) -> dict[str, int]:
    headings, places = [_heading(cell) for cell in cells], {}
    for column, also in columns.items():
        if name := next((name for name in (column, *also) if name in headings), None):
            if headings.count(name) > 1:
                raise MisdError(f"{path} has two columns named {name}; rename or remove one")
            places[column] = headings.index(name)
    return places


def _body(
    path: Path, rows: Iterator[Row], first: Row, columns: Columns, optional: Columns
) -> list[Record]:
    body, header, every = [], first.cells, {**columns, **optional}
    places = _places(path, header, every)
    headings = {column: _heading(header[places[column]]) for column in columns}
    for line, cells in rows:
        wanted = {name: cells[at] if at < len(cells) else "" for name, at in places.items()}
        # Files that were joined repeat their header, perhaps with other optional columns.
        if all(_heading(wanted[column]) == heading for column, heading in headings.items()):
            header, places = cells, _places(path, cells, every)
        elif any(cells[len(header) :]):
            raise MisdError(
                f"{path}, line {line}: more cells than the header has; quote any value that "
                "holds the separator, such as a decimal comma"
            )
        else:
            body.append(Record(line, wanted))
    if not body:
        raise MisdError(f"{path} has a header but no rows")
    return body
