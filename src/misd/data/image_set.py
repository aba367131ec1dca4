"""Labelled images that are read only when asked for, and the files that `download` leaves."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from misd.data.images import AsPublished
from misd.storage.files import atomic, write_json

_ROWS_A_GROUP = 256
OWN_IMAGES = "the user's own images"
"""How the `source` of a set that is not the catalog's starts."""


@dataclass(frozen=True)
class Split:
    labels: NDArray[np.int64]
    read: Callable[[Sequence[int]], Iterator[bytes]]
    """Yields the image files of the given rows, in the given order."""
    groups: NDArray[np.str_] | None = None
    """Rows of one group are not independent."""

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[bytes]:
        return self.read(range(len(self)))

    def take(self, rows: Iterable[int]) -> "Split":
        kept = [int(row) for row in rows]
        return Split(
            self.labels[kept],
            lambda wanted: self.read([kept[row] for row in wanted]),
            None if self.groups is None else self.groups[kept],
        )

    def as_published(self) -> "Split":
        return replace(self, read=lambda rows: map(AsPublished, self.read(rows)))

    @staticmethod
    def of(images: Sequence[bytes], labels: Iterable[int]) -> "Split":
        return Split(np.fromiter(labels, np.int64), lambda rows: (images[row] for row in rows))


@dataclass(frozen=True)
class ImageSet:
    name: str
    class_names: list[str]
    train: Split
    test: Split
    source: str
    words: list[str] | None = None
    """What stands for each class in the prompt, where that is not its name."""

    @property
    def prompt_names(self) -> list[str]:
        return self.words or self.class_names

    def with_pool(self, size: int | None) -> "ImageSet":
        """Keep at most `size` training images, drawn blind to labels, and no byte duplicates."""
        drawn = self.train.take(random_rows(len(self.train), size))
        seen = {hashlib.sha256(image).digest() for image in self.test}
        fresh = []
        for row, image in enumerate(drawn):
            digest = hashlib.sha256(image).digest()
            if digest not in seen:
                seen.add(digest)
                fresh.append(row)
        return replace(self, train=drawn.take(fresh))

    def with_pool_per_class(self, count: int | None) -> "ImageSet":
        """Keep at most `count` random training images of each class."""
        order = np.random.RandomState(0).permutation(len(self.train))
        labels = self.train.labels[order]
        kept = np.concatenate([order[labels == label][:count] for label in np.unique(labels)])
        return replace(self, train=self.train.take(np.sort(kept)))

    def with_test_images(self, count: int | None) -> "ImageSet":
        return replace(self, test=self.test.take(random_rows(len(self.test), count)))

    def digest(self) -> str:
        """Of every file and label, in order."""
        digest = hashlib.sha256()
        for split in (self.train, self.test):
            for label, image in zip(split.labels, split, strict=True):
                digest.update(b"%d %d:" % (label, len(image)) + image)
        return digest.hexdigest()

    def save(self, folder: Path) -> None:
        _write_split(folder / "train.parquet", self.train)
        _write_split(folder / "test.parquet", self.test)
        about = {"name": self.name, "class_names": self.class_names, "source": self.source}
        write_json(folder / "about.json", about | {"words": self.words})

    @staticmethod
    def load(folder: Path) -> "ImageSet":
        about = json.loads((folder / "about.json").read_text(encoding="utf-8"))
        train, test = (_read_split(folder / f"{split}.parquet") for split in ("train", "test"))
        if not about["source"].startswith(OWN_IMAGES):
            train, test = train.as_published(), test.as_published()
        return ImageSet(train=train, test=test, **about)


def random_rows(total: int, count: int | None) -> NDArray[np.int64]:
    """The same rows every time, in order. A smaller draw is part of a larger one."""
    return np.sort(np.random.RandomState(0).permutation(total)[:count])


def _write_split(path: Path, split: Split) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = pa.schema({"image": pa.large_binary(), "label": pa.int64()})
    images = iter(split)
    with atomic(path) as scratch, pq.ParquetWriter(scratch, schema, compression="none") as writer:
        for start in range(0, len(split), _ROWS_A_GROUP):
            columns = [list(islice(images, _ROWS_A_GROUP)), split.labels[start:][:_ROWS_A_GROUP]]
            writer.write_table(pa.table(columns, schema=schema))


def _read_split(path: Path) -> Split:
    import pyarrow.parquet as pq

    def read(rows: Sequence[int]) -> Iterator[bytes]:
        with pq.ParquetFile(path) as file:
            loaded, images = -1, []
            for group, offset in (divmod(row, _ROWS_A_GROUP) for row in rows):
                if group != loaded:
                    loaded, images = group, file.read_row_group(group)["image"].to_pylist()
                yield images[offset]

    return Split(pq.read_table(path, columns=["label"])["label"].to_numpy(), read)
