"""Bring a dataset of the catalog, and check that it is the one that is expected."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Literal

import numpy as np

from misd.data import hub_source
from misd.data.catalog import Entry, catalog, classes_of, git_source, mlxtend_source
from misd.data.image_set import ImageSet, Split
from misd.data.images import decode
from misd.data.names import match_key
from misd.errors import MisdError, one_line
from misd.storage.checksums import blob_id
from misd.storage.files import local_copy

Splits = dict[str, Split]


def download(
    dataset: str, prefer: Literal["hub", "git"] = "hub", path: Path | None = None
) -> ImageSet:
    """Every image that the dataset offers. `path` is a local copy that replaces its source."""
    entry = catalog()[dataset]
    if path is not None and not path.is_dir():
        raise MisdError(f"{dataset}: the local copy {path} is not a folder")
    splits, source = _read(dataset, entry, prefer, path or local_copy(dataset))
    _check_sizes(dataset, entry, splits)
    train = _join([splits[name] for name in entry.sizes if name != "test"])
    train = train.take(range(entry.first_train_rows or len(train)))
    train, test = train.as_published(), splits["test"].as_published()
    images = ImageSet(dataset, classes_of(dataset).names, train, test, source)
    _check_labels(images, entry)
    if entry.pixel_sha256 and pixel_digest(images) != entry.pixel_sha256:
        raise MisdError(f"{dataset}: the images or their order differ from the published dataset")
    return images


def unreachable(dataset: str, source: str, error: Exception, suffix: str = "") -> MisdError:
    return MisdError(
        f"cannot get the dataset {dataset} from {source} ({one_line(error)}); put a copy in "
        f"local_copies/{dataset}{suffix}, or give its path under `sources` in params.yaml"
    )


def _read(dataset: str, entry: Entry, prefer: str, copy: Path | None) -> tuple[Splits, str]:
    if entry.packaged:
        return mlxtend_source.read_splits(entry.sizes), "the mlxtend package"
    is_clone = copy is not None and git_source.is_clone(copy) and not any(copy.rglob("*.parquet"))
    from_git = bool(entry.git) and (prefer == "git" or entry.hub is None or is_clone)
    origins = entry.git if from_git or entry.hub is None else [entry.hub]
    host = "github.com" if from_git else "huggingface.co/datasets"
    source = " and ".join(f"{host}/{each.repo}@{each.revision or 'main'}" for each in origins)
    try:
        if from_git and (copy is None or is_clone):
            manifest = git_source.read_manifest(dataset)
            blobs = [blob for rows in manifest.values() for blob, _ in rows]
            return git_source.read_splits(dataset, copy or git_source.fetch(origins, blobs)), source
        location = (str(copy), None) if copy else (origins[0].repo, origins[0].revision)
        splits, names = hub_source.read_splits(*location, wanted=entry.sizes)
    except MisdError:
        raise
    except Exception as error:  # the hub client, pyarrow and git each raise their own kinds
        raise unreachable(dataset, str(copy or source), error) from error
    if names:
        order = _label_order(dataset, names)
        splits = {name: replace(s, labels=order[s.labels]) for name, s in splits.items()}
    if from_git:
        return _in_manifest_order(dataset, splits), source
    checked = copy is None or entry.pixel_sha256
    return splits, source if checked else "a local copy, checked by its sizes and classes only"


def _label_order(dataset: str, source_names: list[str]) -> np.ndarray:
    """Our label for each of the source's. An extra last entry keeps -1, no label, as it is."""
    classes = classes_of(dataset)
    if len(source_names) != len(classes.names):
        raise MisdError(f"{dataset}: {len(source_names)} classes, expected {len(classes.names)}")
    if all(name.isdecimal() for name in source_names):
        numbers = [int(name) for name in source_names]
        return np.array([*(number - min(numbers) for number in numbers), -1])
    label = {match_key(name): index for index, name in enumerate(classes.names)}
    label |= {match_key(alias): label[match_key(name)] for alias, name in classes.aliases.items()}
    for name in source_names:
        if match_key(name) not in label:
            raise MisdError(f"{dataset}: the source's class {name!r} is not one of this dataset's")
    return np.array([*(label[match_key(name)] for name in source_names), -1])


def _in_manifest_order(dataset: str, splits: Splits) -> Splits:
    ordered = {}
    for name, listed in git_source.read_manifest(dataset).items():
        if name not in splits:
            continue
        split = splits[name]
        found = zip(map(blob_id, split), split.labels, strict=True)
        row_of = {image: row for row, image in enumerate(found)}
        if absent := [image for image in listed if image not in row_of]:
            raise MisdError(
                f"{dataset}: {len(absent)} of the {len(listed)} {name} images are missing from the "
                "local copy, altered or labelled otherwise; it must hold the original files"
            )
        ordered[name] = split.take(row_of[image] for image in listed)
    return ordered


def _check_sizes(dataset: str, entry: Entry, splits: Splits) -> None:
    for name, expected in entry.sizes.items():
        found = len(splits[name]) if name in splits else 0
        if found != expected and (name, found) != ("train", entry.first_train_rows):
            raise MisdError(f"{dataset}: the {name} split has {found} images, expected {expected}")


def _check_labels(images: ImageSet, entry: Entry) -> None:
    expected = np.arange(len(images.class_names))
    found = np.union1d(images.train.labels, images.test.labels)
    if not np.array_equal(found, expected):
        raise MisdError(
            f"{images.name}: found {len(found)} labels from {found[0]} to {found[-1]}, "
            f"expected {len(expected)} from 0"
        )
    # Where a source has no class names, the sizes of the classes still give their order away.
    if entry.git:
        listed = [label for _, label in git_source.read_manifest(images.name)["test"]]
        if not np.array_equal(np.bincount(listed), np.bincount(images.test.labels)):
            raise MisdError(f"{images.name}: the classes' sizes show another class order or split")


def _join(parts: list[Split]) -> Split:
    places = [(index, row) for index, part in enumerate(parts) for row in range(len(part))]

    def read(rows: Sequence[int]) -> Iterator[bytes]:
        for index, run in groupby((places[row] for row in rows), key=lambda place: place[0]):
            yield from parts[index].read([row for _, row in run])

    return Split(np.concatenate([part.labels for part in parts]), read)


def pixel_digest(images: ImageSet) -> str:
    """A checksum of labels and pixels that does not depend on how the files were compressed."""
    digest = hashlib.sha256()
    for split in (images.train, images.test):
        for label, image in zip(split.labels, split, strict=True):
            digest.update(b"%d:" % label + decode(image).tobytes())
    return digest.hexdigest()
