"""The rows of an embeddings file, a block at a time, so that its size does not matter."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import repeat, zip_longest
from pathlib import Path

import numpy as np

from misd.arrays import Floats
from misd.data.paths import row_reference
from misd.data.table import ImageTable
from misd.embeddings import FORMAT_VERSION, check_features, descriptions
from misd.errors import MisdError, naming_errors
from misd.storage.archive import read_archive, read_rows
from misd.storage.rounding import PARTS, from_bytes

_ROWS_A_BLOCK = 1024  # few enough for the processor's cache


class EmbeddingsFile:
    """It describes itself as `Embeddings` do, and needs no key but the rows that are asked for."""

    def __init__(self, path: Path) -> None:
        only = ("backbone", "provenance", "class_names", "text_features")
        arrays = read_archive(path, FORMAT_VERSION, only)
        about, text = descriptions(arrays), arrays.get("text_features")
        self.path, self.backbone = path, about.get("backbone", "unknown")
        self.provenance, self.class_names = about["provenance"], about["class_names"]
        with naming_errors(path):
            self.text_features = None if text is None else check_features("text_features", text)

    def blocks(self, split: str, with_logits: bool) -> Iterator[tuple[Floats, Floats | None]]:
        key = f"{split}_features"
        if not with_logits:
            yield from zip(self._features(key), repeat(None))
            return
        logits = read_rows(self.path, f"{split}_logits", _ROWS_A_BLOCK)
        for features, own in zip_longest(self._features(key), logits):
            if features is None or own is None or len(features) != len(own):
                raise MisdError(f"{key} and {split}_logits differ in their number of rows")
            yield features, own

    def _features(self, key: str) -> Iterator[Floats]:
        codes, *small = (f"{key}_{part}" for part in PARTS)
        if not (parts := read_archive(self.path, FORMAT_VERSION, small)):
            yield from read_rows(self.path, key, _ROWS_A_BLOCK)
            return
        factors = parts.get(factor := f"{key}_factor", np.empty(0))
        for number, block in enumerate(read_rows(self.path, codes, _ROWS_A_BLOCK)):
            own = factors[number * _ROWS_A_BLOCK :][:_ROWS_A_BLOCK]
            yield from_bytes(parts | {codes: block, factor: own})[key]


def with_referenced_rows(
    table: ImageTable, check: Callable[[EmbeddingsFile], None], with_logits: bool
) -> ImageTable:
    """Fetch the features of the rows whose path is `FILE.npz#ROW`, once `check` passes the file."""
    rows, wanted = list(table.rows), defaultdict[tuple[Path, str], list[tuple[int, int]]](list)
    for place, row in enumerate(rows):
        if row.features is None and not row.read and (reference := row_reference(row.path)):
            wanted[reference.file, reference.split].append((reference.row, place))
    for (path, split), waiting in wanted.items():
        waiting, start = sorted(waiting, reverse=True), 0
        with naming_errors(path):
            check(file := EmbeddingsFile(path))
            for features, logits in file.blocks(split, with_logits):
                while waiting and waiting[-1][0] < start + len(features):
                    number, place = waiting.pop()
                    rows[place] = rows[place]._replace(
                        features=features[number - start].astype(np.float32),
                        logits=None if logits is None else logits[number - start].copy(),
                    )
                start += len(features)
            if waiting:
                missing = waiting[-1][0]
                raise MisdError(f"it has {start} {split} rows, so none has the number {missing}")
    return table.with_rows(rows)
