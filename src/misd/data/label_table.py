"""A table of `path` and `label`, with any of `split`, `group` and `audit`."""

import re
import unicodedata
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd

from misd.data.classes import to_label
from misd.data.folders import is_split, read_image, split_of
from misd.data.paths import locate_all, row_reference
from misd.data.spreadsheet import Columns, NoHeaderError, has_columns, heading, read_columns, truth
from misd.data.table import ImageRow
from misd.errors import MisdError, warn
from misd.storage.files import undo_inert

_PATHS = "filepath imagepath filename file image imagefile imagename imageid img imgpath id"
_PATHS += " paths filepaths imagepaths filenames files images fname"
_COLUMNS = {"path": _PATHS.split(), "label": ["class", "classname", "category", "labels", "target"]}
_OPTIONAL: Columns = {
    "split": [],
    "subset": ["set", "dataset", "usage", "partition", "phase"],
    "istest": [],
    "istrain": ["istraining", "istrainingimage"],
    "group": [],
    "audit": [],
}
_MAYBE_MISSING = {"NA", "N/A", "#N/A", "<NA>", "nan", "NaN", "NULL", "null", "None"}
_LIST = re.compile(r"""\[(['"].*['"]|\d+(, ?\d+)*)\]""")
_GARBLED = re.compile(r"\b[À-ÖØ-öø-ÿ]{5,}\b")  # how Cyrillic or Greek looks in cp1252


def read_label_table(file: Path, label_column: str | None = None) -> list[ImageRow]:
    """Paths start at the table's folder. A row without a label is an unlabelled image."""
    # The review page's table may stand beside a source with other columns.
    if label_column and has_columns(file, {**_COLUMNS, "audit": []}):
        label_column = label_column if has_label_columns(file, label_column) else None
    try:
        table = read_columns(file, _columns(label_column), _OPTIONAL)
    except NoHeaderError as error:
        raise MisdError(f"{error}; --label-column names another for the labels") from error
    if (is_empty := table["path"] == "").any():
        line = is_empty.idxmax()
        raise MisdError(f"{file}, line {line}: the path is empty; mend or remove the row")
    splits = _split_names(file, table)
    columns = zip(
        locate_all(table["path"].tolist(), splits, file),
        _labels(file, table[heading(label_column or "label")], "audit" in table),
        map(split_of, splits),
        [_tidy(cell) or None for cell in _optional(table, "group")],
        _audits(file, table),
        strict=True,
    )
    return [
        ImageRow(path, label, split, group, audit, _reader(path))
        for path, label, split, group, audit in columns
    ]


def _reader(path: str) -> Callable[[], bytes | MisdError] | None:
    return None if row_reference(path) else partial(read_image, Path(path))


def has_label_columns(file: Path, label_column: str | None = None) -> bool:
    with warnings.catch_warnings(action="ignore"):  # reading it will name the encoding
        return has_columns(file, _columns(label_column))


def _columns(label_column: str | None) -> Columns:
    return {"path": _COLUMNS["path"], heading(label_column): []} if label_column else _COLUMNS


def _optional(table: pd.DataFrame, column: str) -> list[str]:
    return table[column].fillna("").tolist() if column in table else [""] * len(table)


def _split_names(file: Path, table: pd.DataFrame) -> list[str]:
    """A column with another name than `split` counts only where it says what a split would."""
    hints = zip(*(_optional(table, name) for name in ("istest", "istrain", "subset")), strict=True)
    implied = [
        "test" if truth(is_test) or truth(is_train) is False else subset if is_split(subset) else ""
        for is_test, is_train, subset in hints
    ]
    names = pd.Series(implied, table.index)
    names = table["split"].fillna(names) if "split" in table else names
    if others := sorted(name.lower() for name in names.unique() if name and not is_split(name)):
        warn(f"{file}: rows of the split {others[0]!r} count as training; if not, write test")
    return list(names.tolist())


def _labels(file: Path, cells: pd.Series, is_from_review: bool) -> list[str | None]:
    labels, spellings = dict[str, str](), dict[str, str]()
    for line, cell in cells.drop_duplicates().items():
        label = labels[cell] = to_label(_tidy(cell))
        if label.casefold() not in spellings:
            _check_label(label, f"{file}, line {line}")
        if (other := spellings.setdefault(label.casefold(), label)) != label:
            clash = f"the labels {label!r} and {other!r} differ only in case"
            if not is_from_review:
                raise MisdError(f"{file}, line {line}: {clash}; spell one class one way")
            # The review page spells the classes as the detector does, which may have both.
            warn(f"{file}: {clash}")
    return [labels[cell] or None for cell in cells.tolist()]


def _check_label(label: str, where: str) -> None:
    if _LIST.fullmatch(label):
        raise MisdError(f"{where}: the label {label[:40]} is a list; give each image one label")
    if _GARBLED.search(label):
        raise MisdError(f"{where}: the label {label[:40]!r} is garbled; save the table in UTF-8")
    if label in _MAYBE_MISSING:
        warn(f"{where}: {label!r} counts as a class; if it means no label, empty those cells")


def _audits(file: Path, table: pd.DataFrame) -> list[bool | None]:
    if "audit" not in table:
        return [None] * len(table)
    for line, cell in table["audit"].dropna().drop_duplicates().items():
        if truth(cell or "false") is None:
            raise MisdError(
                f"{file}, line {line}: audit is {cell[:40]!r}; it must be true for a row that was "
                "drawn at random, and false or empty for any other"
            )
    return [None if pd.isna(cell) else bool(truth(cell)) for cell in table["audit"].tolist()]


def _tidy(cell: str) -> str:
    return unicodedata.normalize("NFC", " ".join(undo_inert(cell).split()))
