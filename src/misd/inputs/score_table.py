"""A table of anyone's confidences, and whether each prediction was right."""

import re
from math import isfinite
from pathlib import Path

import numpy as np

from misd.arrays import Flags, Floats
from misd.errors import MisdError
from misd.inputs.spreadsheet import Row, read_table, truth

_COLUMNS = {"confidence": ["score"], "correct": ["iscorrect"]}
_NUMBER = re.compile(r"([+-]?(?:\d+[.,]?\d*|[.,]\d+))(?:[eE]([+-]?\d{1,3}))?\s*(%?)")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}\s*%?")


def read_scores(path: Path) -> tuple[Floats, Flags]:
    rows = read_table(path, _COLUMNS)
    confidence = np.array([_number(path, row) for row in rows])
    _refuse_ambiguous(path, rows, confidence)
    return confidence, np.array([_outcome(path, row) for row in rows])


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


def _refuse_ambiguous(path: Path, rows: list[Row], values: Floats) -> None:
    with_comma = [row for row in rows if "," in row.cells[0]]
    unsure = [row for row in with_comma if _MAYBE_THOUSANDS.fullmatch(row.cells[0])]
    if unsure and (len(unsure) == len(with_comma) or any("." in row.cells[0] for row in rows)):
        raise MisdError(
            f"{path}, line {unsure[0].line}: the comma in {unsure[0].cells[0]!r} could mark "
            "decimals or thousands; write it with a decimal point and no grouping"
        )
    bare = [row for row, v in zip(rows, values, strict=True) if v > 1 and "%" not in row.cells[0]]
    if bare and any("%" in row.cells[0] for row in rows):
        raise MisdError(
            f"{path}, line {bare[0].line}: {bare[0].cells[0]!r} stands among percentages but has "
            "no % sign; add it"
        )
