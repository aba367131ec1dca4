"""A table of `path` and `label`, with any of `split`, `group` and `audit`."""

import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from misd.errors import MisdError, warn
from misd.inputs.locations import locate
from misd.inputs.names import to_label
from misd.inputs.spreadsheet import Columns, read_records, truth
from misd.storage.files import undo_inert

_COLUMNS = {
    "path": ["filepath", "imagepath", "filename", "file", "image"],
    "label": ["class", "classname", "category"],
}
_OPTIONAL: Columns = {"split": [], "group": [], "audit": []}


class LabelRow(NamedTuple):
    name: str
    label: str | None
    split: str
    """In lower case, and empty where the table has none."""
    group: str | None
    audit: bool | None


def read_label_table(table: Path) -> Iterator[LabelRow]:
    """Paths start at the table's folder. A row without a label is an unlabelled image."""
    spellings: dict[str, str] = {}
    for line, cells in read_records(table, _COLUMNS, _OPTIONAL):
        where = f"{table}, line {line}"
        if not cells["path"]:
            raise MisdError(f"{where}: the path is empty; mend or remove the row")
        label = to_label(_tidy(cells["label"]))
        if (other := spellings.setdefault(label.casefold(), label)) != label:
            clash = f"the labels {label!r} and {other!r} differ only in case"
            if "audit" not in cells:
                raise MisdError(f"{where}: {clash}; spell one class one way")
            # The review page spells the classes as the detector does, which may have both.
            warn(f"{table}: {clash}")
        yield LabelRow(
            locate(cells["path"], table.parent),
            label or None,
            cells.get("split", "").lower(),
            _tidy(cells.get("group", "")) or None,
            _audit(cells["audit"], where) if "audit" in cells else None,
        )


def _tidy(cell: str) -> str:
    return unicodedata.normalize("NFC", " ".join(undo_inert(cell).split()))


def _audit(cell: str, where: str) -> bool:
    if (drawn := truth(cell or "false")) is None:
        raise MisdError(
            f"{where}: audit is {cell[:40]!r}; it must be true for a row that was drawn at random, "
            "and false or empty for any other"
        )
    return drawn
