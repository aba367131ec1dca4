"""A user's own images as a pool and a test set."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from misd.data.class_list import ClassNames, words_by_class
from misd.data.collection import Item, read_collection, warn_of_two_labels
from misd.data.image_set import OWN_IMAGES, ImageSet, Split
from misd.data.images import decode
from misd.data.names import NO_CLASS
from misd.errors import MisdError, warn
from misd.runtime.messages import progress
from misd.storage.files import PathLike


def read_image_set(
    source: PathLike,
    name: str | None = None,
    class_names: ClassNames | None = None,
    label_column: str | None = None,
) -> ImageSet:
    """Without a test split, every second image of a class is one, in the order of their hashes.

    So the split depends on the images alone: not on their names, their order or the machine.
    A group stays on one side. An image of no known class is a test image with the label -1.
    """
    collection = read_collection(source, label_column)
    words = words_by_class(collection.classes, class_names)
    labelled = [item for item in collection.items if item.label is not None]
    if left_out := len(collection.items) - len(labelled):
        warn(f"{left_out} image(s) of {source} have no label, and are left out")
    readable = _by_content(labelled)
    warn_of_two_labels((digest, item.name, item.label) for digest, item in readable)
    pool = [item for _, item in readable if not item.is_test and item.label != NO_CLASS]
    test = [item for _, item in readable if item.is_test or item.label == NO_CLASS]
    if not (pool and any(item.is_test for item in test)):
        pool, test = _halves(_distinct(readable))
        _check_halves(source, pool, test)
    elif torn := sorted({i.group for i in pool if i.group} & {i.group for i in test if i.is_test}):
        warn(
            f"{len(torn)} group(s), such as {torn[0]!r}, have both training and test images, "
            "which flatters the test; give each group one split"
        )
    number = {label: index for index, label in enumerate(words)} | {NO_CLASS: -1}
    skipped = len(labelled) - len(readable)
    return ImageSet(
        name or collection.name,
        list(words),
        _split(pool, number),
        _split(test, number),
        OWN_IMAGES + f", less {skipped} unreadable" * bool(skipped),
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


def _distinct(readable: list[tuple[bytes, Item]]) -> list[tuple[bytes, Item]]:
    kept: dict[tuple[str | None, bytes], Item] = {}
    for digest, item in readable:
        other = kept.setdefault((item.label, digest), item)
        if item.group and not (other.group and other.group < item.group):
            kept[item.label, digest] = item
    if copies := len(readable) - len(kept):
        warn(f"{copies} image(s) are copies of others, and count once")
    return [(digest, item) for (_, digest), item in kept.items()]


def _halves(distinct: list[tuple[bytes, Item]]) -> tuple[list[Item], list[Item]]:
    """Each group, or image without one, goes whole to the side where its classes have fewer."""
    units = [item.group or row for row, (_, item) in enumerate(distinct)]
    counts: dict[str | int, Counter[str | None]] = {}
    for row in sorted(range(len(distinct)), key=lambda row: distinct[row][0]):
        counts.setdefault(units[row], Counter())[distinct[row][1].label] += 1
    totals = Counter(item.label for _, item in distinct)
    pooled, tested, in_test = Counter[str | None](), Counter[str | None](), {}
    # Groups with an image of no class choose first, since only the test side can keep that image.
    for unit in sorted(counts, key=lambda u: (NO_CLASS not in counts[u], -counts[u].total())):
        known = {label: n for label, n in counts[unit].items() if label != NO_CLASS}
        lacking = sum(n * (pooled[label] - tested[label]) for label, n in known.items()) > 0
        has_room = all(2 * (tested[label] + n) <= totals[label] + 1 for label, n in known.items())
        in_test[unit] = lacking or (NO_CLASS in counts[unit] and has_room)
        (tested if in_test[unit] else pooled).update(known)
    pool, test = (
        [item for unit, (_, item) in zip(units, distinct, strict=True) if in_test[unit] == wanted]
        for wanted in (False, True)
    )
    if stranded := sum(item.label == NO_CLASS for item in pool):
        warn(f"{stranded} image(s) of no class share a group with the pool, and are left out")
    return [item for item in pool if item.label != NO_CLASS], test


def _check_halves(source: PathLike, pool: list[Item], test: list[Item]) -> None:
    pooled, tested = ({str(item.label) for item in half} - {NO_CLASS} for half in (pool, test))
    grouped = {str(item.label) for item in pool + test if item.group}
    if not (pooled and tested):
        apart = " in different groups" * bool(grouped)
        raise MisdError(
            f"{source} needs a class with at least two readable, labelled images{apart}"
        )
    if lopsided := sorted((pooled ^ tested) & grouped):
        warn(
            f"groups are kept whole, so {len(lopsided)} class(es), such as {lopsided[0]!r}, lack "
            "training or test images; add groups, or a split column"
        )


def _split(items: list[Item], number: dict[str, int]) -> Split:
    def read(rows: Sequence[int]) -> Iterator[bytes]:
        return (_content(items[row]) for row in rows)

    labels = np.array([number[item.label or ""] for item in items], np.int64)
    if not any(item.group for item in items):
        return Split(labels, read)
    return Split(labels, read, np.array([i.group or f"#{row}" for row, i in enumerate(items)]))
