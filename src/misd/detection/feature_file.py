"""Apply a detector to the test rows of an embeddings file, a block at a time."""

from collections.abc import Iterator
from pathlib import Path

from misd.detection.detector import Assessment, Detector
from misd.embeddings import FORMAT_VERSION, check_features, descriptions
from misd.errors import MisdError
from misd.storage.archive import read_archive, read_rows
from misd.storage.rounding import PARTS, from_bytes

_ROWS_A_BLOCK = 1024
_SMALL = ("backbone", "provenance", "class_names", "text_features")
_ROUNDED = [f"test_features_{part}" for part in PARTS]


def assess_file(detector: Detector, path: Path) -> Iterator[Assessment]:
    """A row's `path` is the file's, then `#` and its number."""
    arrays = from_bytes(read_archive(path, FORMAT_VERSION, only=(*_SMALL, *_ROUNDED)))
    blocks = read_rows(path, "test_features", _ROWS_A_BLOCK)
    if (whole := arrays.get("test_features")) is not None:
        blocks = (whole[start:][:_ROWS_A_BLOCK] for start in range(0, len(whole), _ROWS_A_BLOCK))
    about, text = descriptions(arrays), arrays.get("text_features")
    try:
        detector.require_same_model(
            about.get("backbone", "unknown"),
            about["provenance"],
            about["class_names"],
            None if text is None else check_features("text_features", text),
        )
        for row in detector.assess_features(blocks):
            yield row._replace(path=f"{path}#{row.path}")
    except MisdError as error:
        raise MisdError(f"{path}: " + str(error).removeprefix(f"{path}: ")) from error
