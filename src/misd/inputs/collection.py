"""A user's own images: class folders, a table of path and label, or a hub dataset."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from misd.errors import MisdError, one_line, warn
from misd.inputs import hub_source
from misd.inputs.image_files import entries, find_images, is_image, read_image
from misd.inputs.image_set import Split
from misd.inputs.label_table import read_label_table
from misd.inputs.locations import RowReference as RowReference
from misd.inputs.locations import row_reference as row_reference
from misd.inputs.names import NO_CLASS, to_label
from misd.storage.files import PathLike

_POOL_SPLITS = ("train", "training", "val", "valid", "validation")
_TEST_SPLITS = ("test", "testing")


class Item(NamedTuple):
    name: str
    read: Callable[[], bytes | MisdError]
    label: str | None
    is_test: bool = False
    group: str | None = None
    """Images of one group, such as the frames of a video, are not independent."""
    audit: bool | None = None
    """Whether the row was drawn at random. None where the source does not say."""


@dataclass(frozen=True)
class Collection:
    name: str
    items: list[Item]

    @property
    def classes(self) -> list[str]:
        return sorted({item.label for item in self.items if item.label is not None} - {NO_CLASS})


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
    label = label and to_label(label)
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
    return [
        Item(name, partial(_read_named, name), label, split in _TEST_SPLITS, group, audit)
        for name, label, split, group, audit in read_label_table(table)
    ]


def _read_named(name: str) -> bytes | MisdError:
    if row_reference(name):
        return MisdError("it is a row of an embeddings file, and no image")
    return read_image(Path(name))


def _from_hub(location: str) -> list[Item]:
    try:
        splits, names = hub_source.read_splits(location, wanted=(*_POOL_SPLITS, *_TEST_SPLITS))
    except MisdError:
        raise
    except Exception as error:  # the hub client and pyarrow each raise their own kinds
        raise MisdError(
            f"{location} is no file, class folder or readable hub dataset ({one_line(error)})"
        ) from error
    names = names and [NO_CLASS if to_label(name) == NO_CLASS else name for name in names]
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
