"""Images and their labels, listed and embedded."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from misd.arrays import Floats
from misd.data.collection import Item, read_collection
from misd.data.pictures import ImagesLike, named_pictures
from misd.encoders.embedder import Embedder
from misd.errors import MisdError, warn
from misd.runtime.messages import progress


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


def _itself(picture: Any) -> Any:
    return picture


def plain_labels(labels: Iterable[Any]) -> list[Any]:
    """Python's own numbers and text, with None for a missing label."""
    import pandas as pd

    labels = list(labels)
    if labels and np.prod(getattr(labels[0], "shape", ())) != 1:
        raise MisdError("there must be one label an image; for one-hot labels, take their argmax")
    plain = [label.item() if hasattr(label, "item") else label for label in labels]
    # One missing label turns a column of whole numbers into floats.
    plain = [int(x) if isinstance(x, float) and x.is_integer() else x for x in plain]
    return [None if pd.isna(label) or label == "" else label for label in plain]


def embedded(items: list[Item], embedder: Embedder) -> list[Floats | None]:
    """An unreadable image is named in a warning, and has None."""
    vectors: list[Floats | None] = []
    with progress(len(items), embedder.backbone, "images") as bar:
        results = embedder.stream((item.read() for item in items), bar)
        for item, vector in zip(items, results, strict=True):
            if isinstance(vector, MisdError):
                warn(f"{item.name} is left out: {vector}")
            vectors.append(None if isinstance(vector, MisdError) else vector)
    if items and all(vector is None for vector in vectors):
        raise MisdError(f"none of the {len(items)} images could be read, such as {items[0].name}")
    return vectors


def embed_items(items: list[Item], embedder: Embedder, width: int) -> Examples:
    rows = zip(embedded(items, embedder), items, strict=True)
    return Examples.of(((vector, item.label) for vector, item in rows if vector is not None), width)
