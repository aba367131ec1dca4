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
Columns = Mapping[str, Sequence[str]]
"""Each wanted column, and the other headings that it may go by."""


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_text(path: Path) -> str:
    content = _content(path)
    decoded = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1.0).best()
    if decoded is None:
        raise MisdError(f"{path} is not text in a known encoding; save it as CSV in UTF-8")
    return str(decoded).replace("\ufeff", "").rstrip("\x1a\0")


def read_table(path: Path, columns: Columns, optional: Columns | None = None) -> list[Row]:
    """The wanted cells of each row under the header. Titles and empty rows are passed over."""
    seen: list[str] = []
    for rows in _readings(path):
        with suppress(csv.Error):  # quotes make no sense under the wrong delimiter
            for row in islice(rows, _HEADER_WITHIN):
                if places := _places(path, row.cells, columns):
                    places += _places(path, row.cells, optional or {})
                    return _body(path, _whole(path, rows, row.line), row, places)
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


def _places(path: Path, cells: list[str], columns: Columns) -> list[int]:
    headings = [_heading(cell) for cell in cells]
    names = [next((n for n in (c, *also) if n in headings), None) for c, also in columns.items()]
    if None in names:
        return []
    if twice := [name for name in names if headings.count(name or "") > 1]:
        raise MisdError(f"{path} has two columns named {twice[0]}; rename or remove one")
    return [headings.index(name or "") for name in names]


def _body(path: Path, rows: Iterator[Row], header: Row, places: list[int]) -> list[Row]:
    body, headings = [], [_heading(header.cells[place]) for place in places]
    for line, cells in rows:
        if any(cells[len(header.cells) :]):
            raise MisdError(
                f"{path}, line {line}: more cells than the header has; quote any value that "
                "holds the separator, such as a decimal comma"
            )
        wanted = [cells[place] if place < len(cells) else "" for place in places]
        # Files that were joined repeat their header.
        if wanted[0][:1].isdigit() or [_heading(cell) for cell in wanted] != headings:
            body.append(Row(line, wanted))
    if not body:
        raise MisdError(f"{path} has a header but no rows")
    return body
