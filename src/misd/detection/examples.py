"""The images that a fit learns from, embedded."""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from misd.arrays import Floats
from misd.backbones.embedder import Embedder
from misd.errors import MisdError, unknown, warn
from misd.inputs.class_list import ClassNames, words_by_class
from misd.inputs.collection import Item, read_collection
from misd.inputs.names import match_key
from misd.inputs.pictures import ImagesLike, named_pictures
from misd.runtime.progress import progress
from misd.storage.files import PathLike


@dataclass(frozen=True, eq=False)
class Examples:
    """Distinct rows, in an order that depends on their content alone."""

    features: Floats
    labels: list[str]
    unlabelled: Floats

    @classmethod
    def of(cls, rows: Iterable[tuple[Floats, str | None]], width: int) -> "Examples":
        # A copy in another fold would make cross-validation look better than it is.
        distinct = {(label or "", row.tobytes()): row for row, label in rows}
        ordered = sorted(distinct)
        labelled, unlabelled = (
            np.array([distinct[key] for key in ordered if bool(key[0]) == wanted], np.float32)
            for wanted in (True, False)
        )
        labels = [label for label, _ in ordered if label]
        return cls(labelled.reshape(-1, width), labels, unlabelled.reshape(-1, width))


def list_items(images: ImagesLike, labels: Iterable[Any] | None) -> list[Item]:
    """Without `labels`, a path may be class folders, a table or a hub dataset."""
    if labels is None and isinstance(images, str | os.PathLike):
        items = read_collection(images).items
        return [item for item in items if not item.is_test] or items
    pictures = list(named_pictures(images))
    given = [None] * len(pictures) if labels is None else plain_labels(labels)
    if len(given) != len(pictures):
        raise MisdError(f"there are {len(pictures)} images but {len(given)} labels")
    return [
        Item(name, partial(_itself, picture), None if label is None else str(label))
        for (name, picture), label in zip(pictures, given, strict=True)
    ]


def read_items(
    images: ImagesLike, labels: list[Any] | None, names: ClassNames | None, label_free: bool
) -> tuple[list[Item], dict[str, str]]:
    """The images, and each class's words."""
    items = list_items(images, labels)
    found = sorted({item.label for item in items if item.label is not None})
    named = {match_key(str(name)) for name in names or ()}
    # Folders such as DCIM, or 2024 and 2025, may hold unlabelled images.
    if named and named.isdisjoint(map(match_key, found)) and (len(found) < 2 or label_free):
        items, found = [item._replace(label=None) for item in items], []
    return items, words_by_class(found, names)


def read_calibration(
    source: PathLike | tuple[ImagesLike, Iterable[Any]], classes: Collection[str]
) -> list[Item]:
    pair = source if isinstance(source, tuple) else (source, None)
    items = [item for item in list_items(*pair) if item.label is not None]
    if strange := sorted({str(item.label) for item in items} - set(classes)):
        raise unknown("class among the calibration images", strange[0], classes)
    if not items:
        raise MisdError("the calibration images need labels")
    return items


def _itself(picture: Any) -> Any:
    return picture


def plain_labels(labels: Iterable[Any]) -> list[Any]:
    """Python's own numbers and text, with None for a missing label."""
    import pandas as pd

    plain = [label.item() if hasattr(label, "item") else label for label in labels]
    # One missing label turns a column of whole numbers into floats.
    plain = [int(x) if isinstance(x, float) and x.is_integer() else x for x in plain]
    return [None if pd.isna(label) or label == "" else label for label in plain]


def embed_items(items: list[Item], embedder: Embedder, width: int) -> Examples:
    """An unreadable image is named in a warning, and left out."""
    rows = []
    with progress(len(items), embedder.backbone, "images") as bar:
        for item, vector in zip(items, embedder.stream(i.read() for i in items), strict=True):
            if isinstance(vector, MisdError):
                warn(f"{item.name} is left out: {vector}")
            else:
                rows.append((vector, item.label))
            bar.update()
    if items and not rows:
        raise MisdError(f"none of the {len(items)} images could be read, such as {items[0].name}")
    return Examples.of(rows, width)
