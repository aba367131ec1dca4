"""A user's own images: class folders, a table of path and label, or a hub dataset."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from misd.errors import MisdError, one_line, warn
from misd.inputs import hub_source
from misd.inputs.image_files import entries, find_images, is_image, read_image
from misd.inputs.image_set import Split
from misd.inputs.spreadsheet import read_table
from misd.storage.files import PathLike

_COLUMNS = {
    "path": ["filepath", "imagepath", "filename", "file", "image"],
    "label": ["class", "classname", "category"],
}
_POOL_SPLITS = ("train", "training", "val", "valid", "validation")
_TEST_SPLITS = ("test", "testing")


class Item(NamedTuple):
    name: str
    read: Callable[[], bytes | MisdError]
    label: str | None
    is_test: bool = False


@dataclass(frozen=True)
class Collection:
    name: str
    items: list[Item]

    @property
    def classes(self) -> list[str]:
        return sorted({item.label for item in self.items if item.label is not None})


def read_collection(source: PathLike) -> Collection:
    path = Path(source)
    if path.is_file():
        name, items = path.stem, _from_table(path)
    elif path.is_dir() and not _is_hub_layout(path):
        name, items = path.resolve().name, _from_folders(path)
    elif path.is_dir():
        name, items = path.resolve().name, _from_hub(str(path))
    elif re.fullmatch(r"\w[\w.-]*/[\w.-]+", str(source)) and not path.parent.is_dir():
        name, items = str(source), _from_hub(str(source))
    else:
        raise MisdError(f"{source}: no such file or folder")
    if not items:
        raise MisdError(f"{source} holds no images")
    return Collection(name, items)


def file_items(paths: Iterable[Path], label: str | None, is_test: bool = False) -> list[Item]:
    # macOS stores accents as separate marks, and one class must not become two.
    label = label and unicodedata.normalize("NFC", label)
    return [Item(str(path), partial(read_image, path), label, is_test) for path in paths]


def _is_hub_layout(folder: Path) -> bool:
    return any(folder.glob("[!.]*.parquet")) or any(folder.glob("data/[!.]*.parquet"))


def _from_folders(folder: Path, is_test: bool = False) -> list[Item]:
    """Each subfolder is a class. Images beside them are unlabelled."""
    listed = entries(folder)
    folders = [path for path in listed if path.is_dir()]
    items = file_items((p for p in listed if not p.is_dir() and is_image(p)), None, is_test)
    splits = [path for path in folders if path.name.lower() in (*_POOL_SPLITS, *_TEST_SPLITS)]
    # A lone `train` among other folders is a class of vehicles, unless it holds class folders.
    are_splits = splits == folders or any(sum(p.is_dir() for p in entries(s)) > 1 for s in splits)
    for path in folders:
        if not are_splits:
            items += file_items(find_images(path), path.name, is_test)
        elif path in splits:
            items += _from_folders(path, path.name.lower() in _TEST_SPLITS)
        else:
            warn(f"{path} is no split, and is passed over")
    return items


def _from_table(table: Path) -> list[Item]:
    """Paths start at the table's folder. A row without a label is an unlabelled image."""
    items: list[Item] = []
    spellings: dict[str, str] = {}
    for line, (location, label, *split) in read_table(table, _COLUMNS, {"split": []}):
        if not location:
            raise MisdError(f"{table}, line {line}: the path is empty; mend or remove the row")
        label = " ".join(label.split())
        if (other := spellings.setdefault(label.casefold(), label)) != label:
            raise MisdError(
                f"{table}, line {line}: the labels {label!r} and {other!r} differ only in case; "
                "spell one class one way"
            )
        is_test = "".join(split).lower() in _TEST_SPLITS
        items += file_items([_locate(location, table.parent)], label or None, is_test)
    return items


def _locate(location: str, folder: Path) -> Path:
    written = PureWindowsPath(location)
    spellings = [location, written.as_posix()]
    spellings += [unicodedata.normalize(form, spellings[1]) for form in ("NFC", "NFD")]
    candidates = [start / spelling for start in (folder, Path()) for spelling in spellings]
    if written.drive:  # written on another machine: its end may still lead to the image from here
        parts = written.parts
        candidates += [folder.joinpath(*parts[first:]) for first in range(1, len(parts))]
    return next((path for path in candidates if _exists(path)), candidates[0])


def _exists(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # such as a name that is too long
        return False


def _from_hub(location: str) -> list[Item]:
    try:
        splits, names = hub_source.read_splits(location, wanted=(*_POOL_SPLITS, *_TEST_SPLITS))
    except MisdError:
        raise
    except Exception as error:  # the hub client and pyarrow each raise their own kinds
        raise MisdError(
            f"{location} is no file, class folder or readable hub dataset ({one_line(error)})"
        ) from error
    return [
        Item(
            f"{location}, {name} row {row}",
            partial(_read_row, split, row),
            None if label < 0 else names[label] if names else str(label),
            name in _TEST_SPLITS,
        )
        for name, split in splits.items()
        for row, label in enumerate(split.labels)
    ]


def _read_row(split: Split, row: int) -> bytes:
    return next(split.read([row]))
