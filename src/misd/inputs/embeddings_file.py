"""Read an embeddings file a block of rows at a time, so that it need not fit in memory."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from misd.arrays import Floats
from misd.datasets.table import ImageRow, ImageTable
from misd.embeddings import (
    FORMAT_VERSION,
    NO_CLASS,
    TEST_VIEW,
    TRAIN_VIEW,
    Embeddings,
    as_logits,
    check_features,
    descriptions,
)
from misd.errors import MisdError, naming_errors
from misd.inputs.paths import row_reference
from misd.storage.archive import keys_of, read_archive, read_rows
from misd.storage.rounding import PARTS, from_bytes
from misd.views import INNER

_ROWS_PER_BLOCK = 1024  # A block fits the processor's cache.


class Vectors(NamedTuple):
    """The arrays that a detector reads, with one row per image."""

    features: Floats
    logits: Floats | None = None
    inner: Floats | None = None


class EmbeddingsFile:
    """A file that is read on demand. It has the same descriptive attributes as `Embeddings`."""

    def __init__(self, path: Path) -> None:
        only = ("backbone", "provenance", "class_names", "text_features")
        arrays = read_archive(path, FORMAT_VERSION, only)
        about, text = descriptions(arrays), arrays.get("text_features")
        self.path, self.backbone = path, about.get("backbone", "unknown")
        self.provenance, self.class_names = about["provenance"], about["class_names"]
        with naming_errors(path):
            self.text_features = None if text is None else check_features("text_features", text)

    def blocks(self, split: str, with_logits: bool, with_inner: bool) -> Iterator[Vectors]:
        """Yield the split's rows in blocks. `with_inner` adds that view only if the file has it."""
        keys = {"features": f"{split}_features"}
        if with_logits:
            keys["logits"] = f"{split}_logits"
        inner = (TEST_VIEW if split == "test" else TRAIN_VIEW) + INNER
        if with_inner and keys_of(self.path) & {inner, f"{inner}_codes"}:
            keys["inner"] = inner
        for parts in zip_longest(*map(self._rows, keys.values()), fillvalue=np.empty(0)):
            if len({len(part) for part in parts}) > 1:
                raise MisdError(f"{' and '.join(keys.values())} differ in their number of rows")
            yield Vectors(**dict(zip(keys, parts, strict=True)))

    def _rows(self, key: str) -> Iterator[Floats]:
        """Yield one matrix in blocks, and restore it if it is stored in one byte per value."""
        codes, *small = (f"{key}_{part}" for part in PARTS)
        if not (parts := read_archive(self.path, FORMAT_VERSION, small)):
            is_logits = key.endswith("logits")
            blocks = read_rows(self.path, key, _ROWS_PER_BLOCK, may_be_flat=is_logits)
            yield from (as_logits(block) if is_logits else block for block in blocks)
            return
        factors = parts.get(factor := f"{key}_factor", np.empty(0))
        for number, block in enumerate(read_rows(self.path, codes, _ROWS_PER_BLOCK)):
            own = factors[number * _ROWS_PER_BLOCK :][:_ROWS_PER_BLOCK]
            yield from_bytes(parts | {codes: block, factor: own})[key]


def lacks_labels(path: Path) -> bool:
    """Tell whether the file lacks a split's labels, as one that is only for predicting may."""
    return not keys_of(path) >= {"train_labels", "test_labels"}


def references_to_test_rows(path: Path) -> ImageTable:
    """Return an unlabelled row for each test image, which `with_referenced_rows` can fetch."""
    blocks = EmbeddingsFile(path).blocks("test", with_logits=False, with_inner=False)
    count = sum(len(block.features) for block in blocks)
    return ImageTable(str(path), [ImageRow(f"{path}#{row}", None, "test") for row in range(count)])


def model_of_file(path: Path) -> Embeddings:
    """Return embeddings with the file's model and classes, even if it has only test rows."""
    if not lacks_labels(path):
        return Embeddings.load(path)
    file, has_logits = EmbeddingsFile(path), "test_logits" in keys_of(path)
    if file.text_features is None and not has_logits and not file.class_names:
        raise MisdError(f"{path} has neither classes nor labels; name a labelled source too")
    scale_and_bias: Any = read_archive(path, FORMAT_VERSION, ("logit_scale", "logit_bias"))
    with naming_errors(path):
        features, logits, inner = next(file.blocks("test", has_logits, with_inner=True))
        return Embeddings(
            train_features=features[:0],
            train_labels=np.empty(0, int),
            train_logits=None if logits is None else logits[:0],
            test_features=features,
            test_labels=np.full(len(features), NO_CLASS),
            test_logits=logits,
            views={} if inner is None else {INNER: (inner[:0], inner)},
            text_features=file.text_features,
            class_names=file.class_names,
            backbone=file.backbone,
            provenance=file.provenance,
            **scale_and_bias,
        )


def with_referenced_rows(
    table: ImageTable, check: Callable[[EmbeddingsFile], None], with_logits: bool
) -> ImageTable:
    """Fetch the features of the rows whose path is `FILE.npz#ROW`, once `check` passes the file."""
    rows, wanted = list(table.rows), defaultdict[tuple[Path, str], list[tuple[int, int]]](list)
    for index, row in enumerate(rows):
        if row.features is None and not row.read and (reference := row_reference(row.path)):
            wanted[reference.file, reference.split].append((reference.row, index))
    for (path, split), requests in wanted.items():
        requests, start = sorted(requests, reverse=True), 0
        with naming_errors(path):
            check(file := EmbeddingsFile(path))
            for features, logits, inner in file.blocks(split, with_logits, with_inner=True):
                while requests and requests[-1][0] < start + len(features):
                    number, index = requests.pop()
                    rows[index] = rows[index]._replace(
                        features=features[number - start].astype(np.float32),
                        logits=None if logits is None else logits[number - start].copy(),
                        inner=None if inner is None else inner[number - start].copy(),
                    )
                start += len(features)
            if requests:
                missing = requests[-1][0]
                raise MisdError(f"it has {start} {split} rows, so none has the number {missing}")
    return table.with_rows(rows)
