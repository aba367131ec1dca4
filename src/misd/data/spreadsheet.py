"""Tables as people save them: CSV in any common encoding and dialect, xlsx, or JSON Lines."""

import codecs
import csv
import io
import json
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import chardet

from misd.errors import MisdError, one_line, warn

MAX_TABLE_BYTES = 512 << 20
MAX_RECORDS = 2_000_000
_ENCODINGS = ["utf_8", "utf_8_sig", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # rows
_TRUE = "1 1.0 1,0 1.00 1,00 true t yes y wahr vrai verdadero verdadeiro vero waar prawda истина"
_FALSE = "0 0.0 0,0 0.00 0,00 false f no n falsch faux falso onwaar fałsz ложь"
_TRUTHS = dict.fromkeys(_TRUE.split(), True) | dict.fromkeys(_FALSE.split(), False)
Columns = Mapping[str, Sequence[str]]
"""Each wanted column, and the other headings that it may go by."""


class NoHeaderError(MisdError):
    """No row has the wanted columns."""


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
    content = read_content(path)
    found = chardet.detect(content, max_bytes=MAX_TABLE_BYTES + 1, include_encodings=_ENCODINGS)
    encoding = codecs.lookup(found["encoding"] or "utf-8").name
    try:
        text = content.decode(encoding).replace("\ufeff", "").rstrip("\x1a\0")
    except UnicodeError as error:
        raise MisdError(f"{path} is not text in a known encoding; save it in UTF-8") from error
    if not encoding.startswith("utf") and (odd := re.search(r"[^\0-\x7f]\w*", text)):
        warn(
            f"{path} is not in Unicode, so it is read as Western European ({encoding}); "
            f"if {odd[0][:40]!r} looks wrong, save it in UTF-8"
        )
    return text


def read_table(path: Path, columns: Columns, optional: Columns | None = None) -> list[Row]:
    """The wanted cells of each row in order, then the optional ones if the table has them all."""
    every = [*columns, *(optional or {})]
    return [
        Row(line, [cells[name] for name in (every if len(cells) == len(every) else columns)])
        for line, cells in read_records(path, columns, optional)
    ]


def read_records(path: Path, columns: Columns, optional: Columns | None = None) -> list[Record]:
    """The wanted cells of each row under the header. Titles and empty rows are passed over."""
    return list(stream_records(path, columns, optional or {}, MAX_RECORDS))


def stream_records(path: Path, columns: Columns, optional: Columns, most: int) -> Iterator[Record]:
    header, rows = _header(path, columns)
    count = 0
    for count, record in enumerate(_body(path, rows, header, columns, optional), 1):
        check_row_count(path, count, most)
        yield record
    if not count:
        raise MisdError(f"{path} has a header but no rows")


def check_row_count(path: Path, count: int, most: int) -> None:
    if count > most:
        raise MisdError(f"{path} has more than {most:,} rows; split it, or take a sample")


def has_columns(path: Path, columns: Columns) -> bool:
    try:
        return bool(_header(path, columns))
    except NoHeaderError:
        return False


def _header(path: Path, columns: Columns) -> tuple[Row, Iterator[Row]]:
    """With the rows under it."""
    seen: list[str] = []
    for rows in (readings := _readings(path)):
        with suppress(csv.Error):  # quotes make no sense under the wrong delimiter
            for row in islice(rows, _HEADER_WITHIN):
                if is_header(row.cells, columns):
                    if is_workbook(path):
                        _warn_of_sheets(path, readings, columns)
                    return row, _whole(path, rows, row.line)
                seen = max(seen, row.cells, key=len)
    found = f"its widest row starts {one_line(Exception(seen[:6]))}" if seen else "it is empty"
    raise NoHeaderError(f"{path} needs a header with the columns {' and '.join(columns)}; {found}")


def _warn_of_sheets(path: Path, later: Iterable[Iterator[Row]], columns: Columns) -> None:
    if any(is_header(row.cells, columns) for rows in later for row in islice(rows, _HEADER_WITHIN)):
        warn(f"{path} has several such sheets, and only the first counts; save each as a file")


def _whole(path: Path, rows: Iterator[Row], line: int) -> Iterator[Row]:
    try:
        for row in rows:
            line = row.line
            yield row
    except csv.Error as error:
        raise MisdError(f"{path}, line {line + 1}: {error}; look for an open quote") from error


def read_content(path: Path) -> bytes:
    if not path.exists() or path.is_dir():
        raise MisdError(f"{path}: no such file")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise MisdError(f"{path} is larger than {MAX_TABLE_BYTES >> 20} MiB; split it")
    return path.read_bytes()


def _readings(path: Path) -> Iterator[Iterator[Row]]:
    """The rows of each sheet, or of the text under each delimiter. The header tells which."""
    if is_workbook(path):
        yield from map(iter, read_sheets(path))
        return
    text = read_text(path)
    if path.suffix.lower() == ".jsonl":
        yield _json_lines(path, text)
        return
    for delimiter in DELIMITERS:
        yield _delimited(text, delimiter)


def is_workbook(path: Path) -> bool:
    is_zip = path.is_file() and zipfile.is_zipfile(path)
    return is_zip or path.suffix.lower() in (".xls", ".ods", ".numbers")


def _lines(text: str) -> Iterator[str]:
    """StringIO would take four bytes a letter."""
    return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8")


def _json_lines(path: Path, text: str) -> Iterator[Row]:
    def objects() -> Iterator[tuple[int, dict[str, object]]]:
        for line, content in enumerate(_lines(text), 1):
            try:
                yield line, {**json.loads(content.strip() or "{}")}
            except (ValueError, TypeError, RecursionError) as error:
                raise MisdError(f"{path}, line {line}: no JSON object; mend the line") from error

    keys = list(dict.fromkeys(key for _, values in objects() for key in values))
    yield Row(0, keys)
    yield from (Row(line, _texts(map(values.get, keys))) for line, values in objects() if values)


def _texts(values: Iterable[object]) -> list[str]:
    return ["" if value is None else str(value).strip() for value in values]


def _delimited(text: str, delimiter: str) -> Iterator[Row]:
    """Strictly, or an open quote would swallow the rows after it. Padding may follow a quote."""
    text = re.sub(rf'" +(?=[{delimiter}\r\n]|$)', '"', text)
    reader = csv.reader(_lines(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    for cells in reader:
        if any(stripped := [cell.strip() for cell in cells]):
            yield Row(reader.line_num, stripped)


def read_sheets(path: Path) -> list[list[Row]]:
    from openpyxl import load_workbook

    content = io.BytesIO(read_content(path))
    try:
        with zipfile.ZipFile(content) as archive, warnings.catch_warnings(action="ignore"):
            if sum(entry.file_size for entry in archive.infolist()) > MAX_TABLE_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_TABLE_BYTES >> 20} MiB")
            sheets = load_workbook(content, read_only=True, data_only=True).worksheets
            for sheet in sheets:
                sheet.reset_dimensions()  # some writers state them wrongly
            return [
                [
                    Row(line, cells)
                    for line, values in enumerate(sheet.values, 1)
                    if any(cells := _texts(values))
                ]
                for sheet in sheets
            ]
    except Exception as error:  # openpyxl, zipfile and the XML parser each raise their own
        raise MisdError(
            f"cannot read {path} as a workbook ({one_line(error)}); save it as xlsx or CSV"
        ) from error


@lru_cache(1024)
def heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


def is_header(cells: list[str], columns: Columns) -> bool:
    headings = {heading(cell) for cell in cells}
    return all(headings.intersection((column, *also)) for column, also in columns.items())


def places_of(path: Path, cells: list[str], columns: Columns) -> dict[str, int]:
    headings, places = [heading(cell) for cell in cells], {}
    for column, also in columns.items():
        if name := next((name for name in (column, *also) if name in headings), None):
            if headings.count(name) > 1:
                raise MisdError(f"{path} has two columns named {name}; rename or remove one")
            places[column] = headings.index(name)
    return places


def _body(
    path: Path, rows: Iterator[Row], first: Row, columns: Columns, optional: Columns
) -> Iterator[Record]:
    header, every = first.cells, {**columns, **optional}
    places = places_of(path, header, every)
    headings = {column: heading(header[places[column]]) for column in columns}
    for line, cells in rows:
        wanted = {name: cells[at] if at < len(cells) else "" for name, at in places.items()}
        # Files that were joined repeat their header, perhaps with other optional columns.
        if all(heading(wanted[column]) == name for column, name in headings.items()):
            header, places = cells, places_of(path, cells, every)
        elif any(cells[len(header) :]):
            raise MisdError(
                f"{path}, line {line}: more cells than the header has; quote any value that "
                "holds the separator, such as a decimal comma"
            )
        else:
            yield Record(line, wanted)
