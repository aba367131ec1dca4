"""A table of `path` and `label`, with any of `split`, `group` and `audit`."""

import os
import re
import unicodedata
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from misd.data.bare_names import folders_of, with_suffixes
from misd.data.locations import locate, row_reference
from misd.data.names import to_label
from misd.data.splits import is_split
from misd.data.spreadsheet import (
    Columns,
    NoHeaderError,
    Record,
    has_columns,
    heading,
    read_records,
    truth,
)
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


class LabelRow(NamedTuple):
    name: str
    label: str | None
    split: str
    """In lower case, and empty where the table has none."""
    group: str | None
    audit: bool | None


def has_label_columns(table: Path, label_column: str | None = None) -> bool:
    with warnings.catch_warnings(action="ignore"):  # reading it will name the encoding
        return has_columns(table, _columns(label_column))


def _columns(label_column: str | None) -> Columns:
    return {"path": _COLUMNS["path"], heading(label_column): []} if label_column else _COLUMNS


def read_label_table(table: Path, label_column: str | None = None) -> Iterator[LabelRow]:
    """Paths start at the table's folder. A row without a label is an unlabelled image."""
    # The review page's table may stand beside a source with other columns.
    if label_column and has_columns(table, {**_COLUMNS, "audit": []}):
        label_column = label_column if has_label_columns(table, label_column) else None
    try:
        records = read_records(table, _columns(label_column), _OPTIONAL)
    except NoHeaderError as error:
        raise MisdError(f"{error}; --label-column names another for the labels") from error
    for _, cells in records:
        cells.setdefault("split", _implied_split(cells))
    splits = {cells["split"].lower() for _, cells in records} - {""}
    if others := sorted(split for split in splits if not is_split(split)):
        warn(
            f"{table}: rows of the split {others[0]!r} count as training; "
            "if they are not, write test"
        )
    spellings: dict[str, str] = {}
    for (line, cells), name in zip(records, _locations(table, records), strict=True):
        where = f"{table}, line {line}"
        label = to_label(_tidy(cells[heading(label_column or "label")]))
        if label.casefold() not in spellings:
            _check_label(label, where)
        if (other := spellings.setdefault(label.casefold(), label)) != label:
            clash = f"the labels {label!r} and {other!r} differ only in case"
            if "audit" not in cells:
                raise MisdError(f"{where}: {clash}; spell one class one way")
            # The review page spells the classes as the detector does, which may have both.
            warn(f"{table}: {clash}")
        yield LabelRow(
            name,
            label or None,
            cells["split"].lower(),
            _tidy(cells.get("group", "")) or None,
            _audit(cells["audit"], where) if "audit" in cells else None,
        )


def _implied_split(cells: dict[str, str]) -> str:
    """A column with another name than `split` counts only where it says what a split would."""
    if truth(cells.get("istest", "")) or truth(cells.get("istrain", "")) is False:
        return "test"
    return subset if (subset := cells.get("subset")) and is_split(subset) else ""


def _check_label(label: str, where: str) -> None:
    if _LIST.fullmatch(label):
        raise MisdError(f"{where}: the label {label[:40]} is a list; give each image one label")
    if label in _MAYBE_MISSING:
        warn(f"{where}: {label!r} counts as a class; if it means no label, empty those cells")


def _locations(table: Path, records: list[Record]) -> list[str]:
    if line := next((line for line, cells in records if not cells["path"]), None):
        raise MisdError(f"{table}, line {line}: the path is empty; mend or remove the row")
    names = [locate(cells["path"], table.parent) for _, cells in records]
    splits: dict[str, list[int]] = {}
    for row, (_, cells) in enumerate(records):
        splits.setdefault(cells["split"], []).append(row)
    for split, rows in splits.items():
        lost = {row: Path(names[row]) for row in rows if not _is_there(names[row])}
        found = with_suffixes(lost.values())
        # Only where no row is found: one image that is gone must not be taken for its namesake.
        if not found and len(lost) == len(rows):
            bare = {row: path.name for row, path in lost.items() if path.parent == table.parent}
            if bare and (folders := folders_of(set(bare.values()), table, split)):
                lost = {row: folders[name] / name for row, name in bare.items() if name in folders}
                found = with_suffixes(lost.values())
        for row, path in lost.items():
            names[row] = str(found.get(path, names[row]))
    return names


def _is_there(name: str) -> bool:
    return os.path.isfile(name) or bool(row_reference(name))


def _tidy(cell: str) -> str:
    return unicodedata.normalize("NFC", " ".join(undo_inert(cell).split()))


def _audit(cell: str, where: str) -> bool:
    if (drawn := truth(cell or "false")) is None:
        raise MisdError(
            f"{where}: audit is {cell[:40]!r}; it must be true for a row that was drawn at random, "
            "and false or empty for any other"
        )
    return drawn
