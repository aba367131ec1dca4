"""Every kind of source as a list of rows, and the vector of each row."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from misd.arrays import Floats
from misd.data.collection import Item, read_collection
from misd.data.locations import RowReference, row_reference
from misd.data.names import NO_CLASS, to_label
from misd.detector.examples import embedded, list_items, plain_labels
from misd.detector.feature_file import FeatureFile
from misd.embeddings import Embeddings, check_features
from misd.encoders.embedder import Embedder
from misd.errors import MisdError
from misd.storage.files import PathLike


@dataclass(eq=False, slots=True)
class Row:
    name: str
    label: str | None
    group: str | None = None
    audit: bool | None = None
    item: Item | None = None
    """An image, or a reference to a row of an embeddings file."""
    vector: Floats | None = None
    logits: Floats | None = None

    @classmethod
    def of(cls, item: Item) -> "Row":
        return cls(item.name, item.label, item.group, item.audit, item)

    @property
    def reference(self) -> RowReference | None:
        return row_reference(self.name) if self.item else None


@dataclass(eq=False)
class Source:
    name: str
    rows: list[Row]
    embeddings: Embeddings | None = None
    labels: dict[str, Any] = field(default_factory=dict)
    """From Python: each label as it was given, by its text."""

    @property
    def classes(self) -> list[str]:
        return sorted({row.label for row in self.rows if row.label is not None} - {NO_CLASS})

    @property
    def is_folder(self) -> bool:
        return os.path.isdir(self.name)

    @property
    def has_images(self) -> bool:
        return any(row.item and not row.reference for row in self.rows)

    def unlabel(self) -> None:
        for row in self.rows:
            row.label = None


def read_source(
    source: Embeddings | PathLike, to_test: bool = False, label_column: str | None = None
) -> Source:
    """Where a source has splits, it gives the test rows if they are wanted, and else the others."""
    if isinstance(source, Embeddings) or str(source).lower().endswith(".npz"):
        return read_embeddings(source, to_test)
    items = read_collection(source, label_column).items
    wanted = [item for item in items if item.is_test == to_test] or items
    return Source(str(source), [Row.of(item) for item in wanted])


def read_embeddings(source: Embeddings | PathLike, to_test: bool = False) -> Source:
    data = source if isinstance(source, Embeddings) else Embeddings.load(source)
    name = "" if data is source else str(source)
    if len(set(data.class_names)) < len(data.class_names) or "" in data.class_names:
        raise MisdError("class_names must give each class a name of its own")
    images, labels = (data.test, data.test_labels) if to_test else (data.train, data.train_labels)
    names = [*data.class_names, NO_CLASS if to_test else None]
    prefix = f"{name}#" + "train#" * (not to_test) if name else ""
    rows = [
        Row(f"{prefix}{at}", names[label], vector=vector)
        for at, (label, vector) in enumerate(zip(labels.tolist(), images.features, strict=True))
    ]
    groups = None if to_test or data.train_groups is None else data.train_groups.tolist()
    _beside(rows, images.own_logits, groups and [f"{name}#{group}" for group in groups])
    return Source(name or data.dataset, rows, data)


def is_matrix(images: Any) -> bool:
    """Whether it has the shape of features. So has a single grey image, unless it is a list."""
    if isinstance(images, list | tuple):
        first = images[0] if images else None
        is_row = isinstance(first, list | tuple) or getattr(first, "ndim", 0) == 1
        return is_row and np.ndim(first) == 1  # type: ignore[arg-type]
    return getattr(images, "ndim", 0) == 2


def as_array(values: Any) -> Any:
    if hasattr(values, "detach"):
        return values.detach().cpu().double().numpy()
    if hasattr(values, "toarray"):
        return values.toarray()
    return None if values is None else np.asarray(values)


def any_source(
    images: Any,
    labels: Iterable[Any] | None,
    are_features: bool,
    logits: Any = None,
    groups: Iterable[Any] | None = None,
    to_test: bool = False,
    label_column: str | None = None,
) -> Source:
    """As Python gives it: images or features with their labels, or one source alone."""
    if labels is None and isinstance(images, Embeddings | str | os.PathLike):
        source = read_source(images, to_test, label_column)
        _beside(source.rows, as_array(logits), None if groups is None else plain_labels(groups))
        return source
    given = None if labels is None else plain_labels(labels)
    if given and (are_features or logits is not None):
        # As in an embeddings file, -1 is none. But two classes are often called -1 and 1.
        given = [int(label) if isinstance(label, bool) else label for label in given]
        none = NO_CLASS if to_test else None
        given = given if set(given) == {-1, 1} else [none if x == -1 else x for x in given]
    if are_features:
        features = check_features("the features", as_array(images))
        if len(given := [None] * len(features) if given is None else given) != len(features):
            raise MisdError(f"there are {len(features)} rows of features but {len(given)} labels")
        texts = (None if label is None else str(label) for label in given)
        rows = [Row(str(at), text, vector=features[at]) for at, text in enumerate(texts)]
    else:
        rows = [Row.of(item) for item in list_items(images, given)]
    for row in rows:
        row.label = NO_CLASS if row.label and to_label(row.label) == NO_CLASS else row.label
    _beside(rows, as_array(logits), None if groups is None else plain_labels(groups))
    return Source("the images", rows, labels={str(x): x for x in given or () if isinstance(x, int)})


def _beside(rows: list[Row], logits: Floats | None, groups: list[Any] | None) -> None:
    for name, column in (("rows of logits", logits), ("groups", groups)):
        if column is not None and len(column) != len(rows):
            raise MisdError(f"there are {len(rows)} images but {len(column)} {name}")
    for at, row in enumerate(rows):
        row.logits = row.logits if logits is None else logits[at]
        row.group = row.group if groups is None or groups[at] is None else str(groups[at])


def fill_vectors(
    source: Source,
    embedder: Callable[[], Embedder],
    check: Callable[[FeatureFile], None],
    with_logits: bool,
) -> None:
    """Embed the images, fetch the rows that are referred to, and drop what cannot be read."""
    pictures, wanted = list[Row](), defaultdict[tuple[Path, str], list[tuple[int, Row]]](list)
    for row in source.rows:
        if reference := row.reference:
            wanted[reference.file, reference.split].append((reference.row, row))
        elif row.item:
            pictures.append(row)
    for (path, split), rows in wanted.items():
        with (file := FeatureFile(path)).naming_errors():
            check(file)
            _fetch(file, split, rows, with_logits)
    if pictures:
        items = [row.item for row in pictures if row.item]
        if all(isinstance(item.read(), MisdError) for item in items):  # before any model loads
            first = f"{items[0].name}: {items[0].read()!s}"
            raise MisdError(f"none of the {len(items)} images could be read, such as {first}")
        vectors = embedded(items, embedder())
        for row, vector in zip(pictures, vectors, strict=True):
            row.vector = vector
    source.rows = [row for row in source.rows if row.vector is not None]
    if with_logits and any(row.logits is None for row in source.rows):
        raise MisdError(
            f"the detector takes logits, and some are missing from {source.name}; give them in an "
            "embeddings file, or beside the labels in Python"
        )


def _fetch(file: FeatureFile, split: str, rows: list[tuple[int, Row]], with_logits: bool) -> None:
    waiting, start = sorted(rows, key=lambda entry: -entry[0]), 0
    for features, logits in file.blocks(split, with_logits):
        while waiting and waiting[-1][0] < start + len(features):
            number, row = waiting.pop()
            row.vector = features[number - start].astype(np.float32)
            row.logits = None if logits is None else logits[number - start].copy()
        start += len(features)
    if waiting:
        raise MisdError(f"it has {start} {split} rows, so none has the number {waiting[-1][0]}")


def stacked(rows: list[Row], width: int, logit_count: int) -> tuple[Floats, Floats | None]:
    """The features, and the logits if there are to be any."""
    if odd := next((row for row in rows if np.shape(row.vector) != (width,)), None):  # type: ignore[arg-type]
        raise MisdError(
            f"{odd.name} has {np.size(odd.vector)} dimensions, but the others have {width}; "  # type: ignore[arg-type]
            "embed them all with one model"
        )
    features = np.array([row.vector for row in rows], np.float32).reshape(-1, width)
    if not logit_count:
        return features, None
    if len({np.shape(row.logits) for row in rows}) > 1:  # type: ignore[arg-type]
        raise MisdError("the sources' logits differ in their number of classes")
    return features, np.array([row.logits for row in rows]) if rows else np.empty((0, logit_count))
