"""The rows of an embeddings file, a block at a time, so that its size does not matter."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import repeat, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

from misd.arrays import Floats
from misd.detector.assessing import Assessment, Seen, assess_blocks, watched
from misd.detector.fitted import Fitted
from misd.detector.subject import subject_of
from misd.embeddings import FORMAT_VERSION, check_features, descriptions
from misd.errors import MisdError
from misd.storage.archive import read_archive, read_rows
from misd.storage.rounding import PARTS, from_bytes

if TYPE_CHECKING:
    from misd.detector.detector import Detector

_ROWS_A_BLOCK = 1024
_SMALL = ("backbone", "provenance", "class_names", "text_features")


class FeatureFile:
    """It needs no key but the features that are asked for."""

    def __init__(self, path: Path) -> None:
        arrays = read_archive(path, FORMAT_VERSION, only=_SMALL)
        about, text = descriptions(arrays), arrays.get("text_features")
        backbone = about.get("backbone", "unknown")
        self.path = path
        self.subject = subject_of(backbone, about["provenance"], about["class_names"])
        with self.naming_errors():
            self.text = None if text is None else check_features("text_features", text)

    def blocks(self, split: str, with_logits: bool) -> Iterator[tuple[Floats, Floats | None]]:
        key = f"{split}_features"
        rounded = [f"{key}_{part}" for part in PARTS]
        blocks = read_rows(self.path, key, _ROWS_A_BLOCK)
        if arrays := from_bytes(read_archive(self.path, FORMAT_VERSION, only=rounded)):
            starts = range(0, len(arrays.get(key, ())), _ROWS_A_BLOCK)
            blocks = (arrays[key][at:][:_ROWS_A_BLOCK] for at in starts) if starts else blocks
        if not with_logits:
            yield from zip(blocks, repeat(None))
            return
        logits = read_rows(self.path, f"{split}_logits", _ROWS_A_BLOCK)
        for features, own in zip_longest(blocks, logits):
            if features is None or own is None or len(features) != len(own):
                raise MisdError(f"{key} and {split}_logits differ in their number of rows")
            yield features, own

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        try:
            yield
        except MisdError as error:
            name = f"{self.path}: "
            raise MisdError(name + str(error).removeprefix(name)) from error


def see_file(fitted: Fitted, path: Path) -> Iterator[Seen]:
    file = FeatureFile(path)
    with file.naming_errors():
        fitted.refuse_other(file.subject, file.text)
        yield from assess_blocks(fitted, file.blocks("test", fitted.sees.takes_logits), f"{path}#")


def assess_file(detector: "Detector", path: Path) -> Iterator[Assessment]:
    """Of its test rows. A row's `path` is the file's, then `#` and its number."""
    return (seen.row for seen in watched(detector.fitted, see_file(detector.fitted, path)))
