"""A table of anyone's confidences, and whether each prediction was right."""

import csv
import re
from array import array
from contextlib import suppress
from math import isfinite
from pathlib import Path

import numpy as np

from misd.arrays import Flags, Floats
from misd.data import spreadsheet
from misd.data.spreadsheet import Row, truth
from misd.errors import MisdError

MAX_SCORES = 20_000_000
_COLUMNS = {"confidence": ["score"], "correct": ["iscorrect"]}
_NUMBER = re.compile(r"([+-]?(?:\d+[.,]?\d*|[.,]\d+))(?:[eE]([+-]?\d{1,3}))?\s*(%?)")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}\s*%?")


def read_scores(path: Path) -> tuple[Floats, Flags]:
    return _read_plain(path) or _read_any(path)


def _read_plain(path: Path) -> tuple[Floats, Flags] | None:
    """Fast, for a table as programs write it. Any doubt is left to `_read_any`, which says why."""
    content = spreadsheet.read_content(path)
    head = content[: content.find(b"\n", 0, 1 << 16) + 1].decode(errors="replace")
    rows = content.count(b"\n") - content.endswith(b"\n")
    for delimiter in spreadsheet.DELIMITERS:
        with suppress(csv.Error, ValueError):  # pyarrow's errors are of the second kind
            cells = next(csv.reader([head.lstrip("\ufeff")], delimiter=delimiter))
            if spreadsheet.is_header(cells, _COLUMNS):
                places = spreadsheet.places_of(path, cells, _COLUMNS)
                found = _parsed(content, delimiter, len(cells), places)
                if 0 < len(found[0]) == rows:  # or an open quote has swallowed some
                    break
    else:
        return None
    spreadsheet.check_row_count(path, rows, MAX_SCORES)
    return found


def _parsed(
    content: bytes, delimiter: str, width: int, places: dict[str, int]
) -> tuple[Floats, Flags]:
    import pyarrow as pa
    import pyarrow.csv

    names = [str(place) for place in range(width)]
    score, correct = (names[places[column]] for column in _COLUMNS)
    types = {score: pa.float64(), correct: pa.dictionary(pa.int32(), pa.string())}
    mark = "," if delimiter == ";" and b"." not in content else "."
    batches = pyarrow.csv.open_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(column_names=names, skip_rows=1, use_threads=False),
        pyarrow.csv.ParseOptions(delimiter=delimiter),
        pyarrow.csv.ConvertOptions(
            column_types=types, include_columns=[*types], decimal_point=mark
        ),
    )
    scores, outcomes = array("d"), bytearray()
    for batch in batches:
        values = batch[score].to_numpy()
        truths = [truth(cell.strip()) for cell in batch[correct].dictionary.to_pylist()]
        maybe_thousands = mark == "," and np.abs(values).max() > 1
        if None in truths or maybe_thousands or not np.isfinite(values).all():
            raise ValueError
        scores.frombytes(values.tobytes())
        outcomes += np.array(truths)[batch[correct].indices.to_numpy()].tobytes()
    return np.frombuffer(scores), np.frombuffer(outcomes, bool)


def _read_any(path: Path) -> tuple[Floats, Flags]:
    scores, outcomes, firsts = array("d"), bytearray(), dict[str, Row]()
    for line, cells in spreadsheet.stream_records(path, _COLUMNS, {}, MAX_SCORES):
        row = Row(line, [cells["confidence"], cells["correct"]])
        scores.append(_number(path, row))
        outcomes.append(_outcome(path, row))
        for form in _forms(row.cells[0], scores[-1]):
            firsts.setdefault(form, row)
    _refuse_ambiguous(path, firsts)
    return np.frombuffer(scores), np.frombuffer(outcomes, bool)


def _forms(cell: str, value: float) -> list[str]:
    forms = ["point"] * ("." in cell) + (["percent"] if "%" in cell else ["above 1"] * (value > 1))
    if "," in cell:
        forms.append("unsure comma" if _MAYBE_THOUSANDS.fullmatch(cell) else "decimal comma")
    return forms


def _number(path: Path, row: Row) -> float:
    if match := _NUMBER.fullmatch(row.cells[0].replace("−", "-")):
        digits, exponent, percent = match.groups()
        # Moving the exponent reads 12.3% as exactly 0.123, which dividing would not.
        value = float(f"{digits.replace(',', '.')}e{int(exponent or 0) - 2 * bool(percent)}")
        if isfinite(value):
            return value
    raise MisdError(
        f"{path}, line {row.line}: the confidence {row.cells[0][:40]!r} is not a number such as "
        "0.95 or 95%; mend or remove the row"
    )


def _outcome(path: Path, row: Row) -> bool:
    if (outcome := truth(row.cells[1])) is None:
        raise MisdError(
            f"{path}, line {row.line}: correct is {row.cells[1][:40]!r}; it must be 1 or 0, true "
            "or false, or yes or no"
        )
    return outcome


def _refuse_ambiguous(path: Path, firsts: dict[str, Row]) -> None:
    """`firsts` has the first row in each of the `_forms`."""
    unsure, bare = firsts.get("unsure comma"), firsts.get("above 1")
    if unsure and ("decimal comma" not in firsts or "point" in firsts):
        raise MisdError(
            f"{path}, line {unsure.line}: the comma in {unsure.cells[0]!r} could mark "
            "decimals or thousands; write it with a decimal point and no grouping"
        )
    if bare and "percent" in firsts:
        raise MisdError(
            f"{path}, line {bare.line}: {bare.cells[0]!r} stands among percentages but has "
            "no % sign; add it"
        )
