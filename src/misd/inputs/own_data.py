"""A user's own images as a pool and a test set."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np

from misd.errors import MisdError, warn
from misd.inputs.class_list import ClassNames, words_by_class
from misd.inputs.collection import Item, read_collection
from misd.inputs.image_set import ImageSet, Split
from misd.inputs.images import decode
from misd.runtime.progress import progress
from misd.storage.files import PathLike


def read_image_set(
    source: PathLike, name: str | None = None, class_names: ClassNames | None = None
) -> ImageSet:
    """Without a test split, every second image of a class is one, in the order of their hashes.

    So the split depends on the images alone: not on their names, their order or the machine.
    """
    collection = read_collection(source)
    words = words_by_class(collection.classes, class_names)
    labelled = [item for item in collection.items if item.label is not None]
    if left_out := len(collection.items) - len(labelled):
        warn(f"{left_out} image(s) of {source} have no label, and are left out")
    readable = _by_content(labelled)
    pool, test = ([i for _, i in readable if i.is_test == wanted] for wanted in (False, True))
    if not (pool and test):
        pool, test = _halves(readable)
    if not test:
        raise MisdError(f"{source} needs a class with at least two readable, labelled images")
    number = {label: index for index, label in enumerate(words)}
    skipped = len(labelled) - len(readable)
    return ImageSet(
        name or collection.name,
        list(words),
        _split(pool, number),
        _split(test, number),
        "the user's own images" + f", less {skipped} unreadable" * bool(skipped),
        list(words.values()),
    )


def _content(item: Item) -> bytes:
    if isinstance(content := item.read(), MisdError):
        raise content
    return content


def _by_content(items: list[Item]) -> list[tuple[bytes, Item]]:
    readable = []
    with progress(len(items), "checking", "images") as bar:
        for item in items:
            try:
                decode(content := _content(item))
                readable.append((hashlib.sha256(content).digest(), item))
            except MisdError as error:
                warn(f"{item.name} is left out: {error}")
            bar.update()
    return sorted(readable, key=lambda pair: (pair[1].label or "", pair[0]))


def _halves(readable: list[tuple[bytes, Item]]) -> tuple[list[Item], list[Item]]:
    by_class: dict[str | None, dict[bytes, Item]] = {}
    for digest, item in readable:
        by_class.setdefault(item.label, {}).setdefault(digest, item)
    distinct = [list(items.values()) for items in by_class.values()]
    if copies := len(readable) - sum(map(len, distinct)):
        warn(f"{copies} image(s) are copies of others, and count once")
    pool, test = ([item for items in distinct for item in items[first::2]] for first in (0, 1))
    return pool, test


def _split(items: list[Item], number: dict[str, int]) -> Split:
    def read(rows: Sequence[int]) -> Iterator[bytes]:
        return (_content(items[row]) for row in rows)

    return Split(np.array([number[item.label or ""] for item in items], np.int64), read)
