"""Read an image dataset through `datasets`, from the hub or from a folder in the hub's layout."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from misd.errors import MisdError
from misd.inputs.image_set import Split
from misd.storage.checksums import verify_downloads


def read_splits(
    location: str, revision: str | None = None, wanted: Collection[str] | None = None
) -> tuple[dict[str, Split], list[str] | None]:
    """The wanted splits that exist, and the class names if the source has any."""
    import datasets

    files = datasets.load_dataset_builder(location, revision=revision).config.data_files
    needed = {str(name): list(files[name]) for name in files if not wanted or name in wanted}
    if not needed:
        raise MisdError(f"{location} has none of the splits {', '.join(wanted or ())}")
    try:
        loaded = datasets.load_dataset(
            location, revision=revision, data_files=needed, verification_mode="no_checks"
        )
    finally:
        verify_downloads(_cached_files(location))
    features = next(iter(loaded.values())).features
    image = _column(features, datasets.Image, "image", location)
    label = _column(features, datasets.ClassLabel, "label", location)
    names = getattr(features[label], "names", None)
    labels = {name: table.data[label].to_pylist() for name, table in loaded.items()}
    found = {value for values in labels.values() for value in values if value is not None}
    if names is None and any(isinstance(value, str) for value in found):
        names = sorted(found)
        number = {name: index for index, name in enumerate(names)}
        labels = {name: [number.get(value) for value in values] for name, values in labels.items()}
    return {name: _split(loaded[name].data[image], labels[name]) for name in loaded}, names


def _cached_files(repo: str) -> list[Path]:
    from huggingface_hub.constants import HF_HUB_CACHE

    if Path(repo).exists():
        return []
    return list(Path(HF_HUB_CACHE, f"datasets--{repo.replace('/', '--')}").glob("snapshots/**/*"))


def _column(features: Any, kind: type, usual_name: str, location: str) -> str:
    if usual_name in features:
        return usual_name
    of_kind: list[str] = [name for name, feature in features.items() if isinstance(feature, kind)]
    if len(of_kind) != 1:
        raise MisdError(f"{location} needs a column {usual_name!r}; it has: {', '.join(features)}")
    return of_kind[0]


def _split(images: Any, labels: list[int | None]) -> Split:
    def read(rows: Sequence[int]) -> Iterator[bytes]:
        for row in rows:
            image = images[row].as_py()
            yield image["bytes"] or _read_file(image["path"])

    return Split(np.array([-1 if label is None else label for label in labels], np.int64), read)


def _read_file(path: str) -> bytes:
    if Path(path).is_file():
        return Path(path).read_bytes()
    from datasets.utils.file_utils import xopen  # reads inside archives too

    with xopen(path, "rb") as file:
        return bytes(file.read())
