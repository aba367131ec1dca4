"""A user's own images: class folders, a table of path and label, or a hub dataset."""

import os
import re
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from misd.data import hub_source
from misd.data.image_files import entries, find_images, is_image, read_image
from misd.data.image_set import Split
from misd.data.images import warn_of_frames
from misd.data.label_table import has_label_columns, read_label_table
from misd.data.layout import METADATA, held_out_folders, is_unlabelled, splits_among
from misd.data.locations import RowReference as RowReference
from misd.data.locations import row_reference as row_reference
from misd.data.names import NO_CLASS, to_label
from misd.data.splits import is_split, is_test_split
from misd.errors import MisdError, one_line, warn
from misd.storage.files import PathLike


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


def read_collection(source: PathLike, label_column: str | None = None) -> Collection:
    path = Path(source)
    if path.is_file():
        name, items = path.stem, _from_table(path, label_column)
    elif path.is_dir() and not _is_hub_layout(path):
        name, items = path.resolve().name, _from_folders(path, label_column)
        if not any(item.label for item in items):
            _warn_of_tables(path, label_column)
    elif path.is_dir():
        name, items = path.resolve().name, _from_hub(str(path), label_column)
    elif re.fullmatch(r"\w[\w.-]*/[\w.-]+", str(source)) and not path.parent.is_dir():
        name, items = str(source), _from_hub(str(source), label_column)
    else:
        raise MisdError(f"{source}: no such file or folder")
    if not items:
        raise MisdError(f"{source} holds no images")
    return Collection(to_label(name), items)


def file_items(paths: Iterable[Path], label: str | None, is_test: bool = False) -> list[Item]:
    label = label and to_label(label)
    return [Item(str(path), partial(read_image, path), label, is_test) for path in paths]


def warn_of_two_labels(images: Iterable[tuple[Hashable, str, str | None]]) -> None:
    """Each image comes as its content, its name and its label."""
    firsts, clashes = dict[Hashable, tuple[str, str | None]](), dict[Hashable, str]()
    for content, name, label in images:
        other_name, other = firsts.setdefault(content, (name, label))
        if other != label:
            clashes[content] = f"{other_name} as {other!r} and {name} as {label!r}"
    if clashes:
        warn(
            f"{len(clashes):,} image(s) have two labels, such as {min(clashes.values())}; "
            "keep the right one"
        )


def _is_hub_layout(folder: Path) -> bool:
    return any(folder.glob("[!.]*.parquet")) or any(folder.glob("data/[!.]*.parquet"))


def _warn_of_tables(folder: Path, label_column: str | None) -> None:
    for table in entries(folder):
        if table.suffix.lower() in (".csv", ".xlsx") and table.name not in METADATA:
            with suppress(MisdError):  # it is no table
                if has_label_columns(table, label_column):
                    warn(f"the labels in {table} count only if you name that file as a source")


def _from_folders(folder: Path, label_column: str | None, split: str = "") -> list[Item]:
    """Each subfolder is a class. Images beside them are unlabelled."""
    listed, is_test = entries(folder), is_test_split(split)
    folders = [path for path in listed if path.is_dir()]
    items = file_items((p for p in listed if not p.is_dir() and is_image(p)), None, is_test)
    splits = splits_among(folders)
    for path in folders:
        if not splits:
            label = None if split and is_unlabelled(folders) else path.name
            items += _from_class(path, label, label_column, is_test)
        elif path in splits:
            items += _from_folders(path, label_column, split if is_test else splits[path])
        else:
            warn(f"{path} is no split, and is passed over")
    return _with_metadata(folder, items, label_column)


def _from_class(
    folder: Path, label: str | None, label_column: str | None, is_test: bool
) -> list[Item]:
    tests = held_out_folders(folder)
    items = [
        item
        for path in find_images(folder, beside=METADATA)
        for item in file_items([path], label, is_test or any(map(path.is_relative_to, tests)))
    ]
    return _with_metadata(folder, items, label_column)


def _with_metadata(folder: Path, items: list[Item], label_column: str | None) -> list[Item]:
    """A table in the folder, as the hub's `imagefolder` has it, gives the labels."""
    table = next((folder / name for name in METADATA if (folder / name).is_file()), None)
    if not table:
        return items
    has_labels = has_label_columns(table, label_column)
    found = {os.path.abspath(item.name): item for item in items}
    listed = _from_table(table, label_column) if has_labels else []
    rows = [(row, found.get(os.path.abspath(row.name))) for row in listed]
    if not any(item for _, item in rows):
        warn(
            f"{table} is passed over, since it gives no image there a {label_column or 'label'}; "
            "check its file_name column, or name another with --label-column"
        )
        return items
    # Where the table only numbers the class folders, their names say more.
    pairs = {(row.label or "", item and item.label) for row, item in rows}
    numbers, names = {number for number, _ in pairs}, {name for _, name in pairs if name}
    keeps_names = all(map(str.isdecimal, numbers)) and 1 < len(pairs) == len(numbers) == len(names)
    keeps_names |= all(label == name for label, name in pairs)  # or repeats them
    in_table = {item.name for _, item in rows if item}
    return [
        row._replace(
            label=item.label if item and keeps_names else row.label,
            is_test=row.is_test or bool(item and item.is_test),
        )
        for row, item in rows
    ] + [i if keeps_names else i._replace(label=None) for i in items if i.name not in in_table]


def _from_table(table: Path, label_column: str | None) -> list[Item]:
    return [
        Item(name, partial(_read_named, name), label, is_test_split(split), group, audit)
        for name, label, split, group, audit in read_label_table(table, label_column)
    ]


def _read_named(name: str) -> bytes | MisdError:
    if row_reference(name):
        return MisdError("it is a row of an embeddings file, and no image")
    return read_image(Path(name))


def _from_hub(location: str, label_column: str | None) -> list[Item]:
    try:
        splits, names = hub_source.read_splits(location, None, is_split, label_column)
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
            partial(_read_row, location, split, row),
            None if label < 0 else names[label] if names else str(label),
            is_test_split(name),
        )
        for name, split in splits.items()
        for row, label in enumerate(split.labels)
    ]


def _read_row(location: str, split: Split, row: int) -> bytes | MisdError:
    try:
        content = next(split.read([row]))
    except MisdError as error:
        return error
    warn_of_frames(f"{location}, row {row},", content)
    return content
