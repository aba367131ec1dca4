"""Images of other datasets, which join a test set and can only be classified wrongly."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import ceil

import numpy as np

from misd.classifier import Images, joined_images
from misd.datasets.catalog import family_of
from misd.datasets.sampling import UNKNOWN_SHARE, ranks_within_class
from misd.embeddings import (
    FORMAT_VERSION,
    TEST_VIEW,
    TRAIN_VIEW,
    Embeddings,
    check_features,
    check_logits,
    check_view,
    descriptions,
    pop_views,
)
from misd.errors import MisdError, naming_errors
from misd.storage.archive import read_archive
from misd.storage.files import PathLike
from misd.storage.rounding import from_bytes
from misd.views import SECOND_ENCODER


def from_other_cells(data: Embeddings, cells: Iterable[Embeddings]) -> Images | None:
    """Return images from the backbone's unrelated datasets, without any class that `data` has."""
    if data.test_logits is not None or data.backbone == Embeddings.backbone:
        return None  # nothing says that another cell went through the same network
    known = {_plain(name) for name in data.class_names if not name.isdecimal()}
    sets = []
    for other in cells:
        alike = other.test_features.shape[1] == data.test_features.shape[1]
        if alike and other.backbone == data.backbone and _family(other) != _family(data):
            shared = [k for k, name in enumerate(other.class_names) if _plain(name) in known]
            images = other.test[~np.isin(other.test_labels, shared)]
            sets.append(replace(images, classifier=data.classifier, own_logits=None))
    # A method must not tell the foreign images by a view that they lack.
    complete = [images for images in sets if all(map(images.has_view, data.test.views or ()))]
    return mixture(data, complete or sets)


def mixture(data: Embeddings, sets: Sequence[Images]) -> Images | None:
    """Draw evenly from each set, until they would be a fifth of all the test images."""
    source = np.repeat(np.arange(len(sets)), [len(images) for images in sets])
    if not len(source):
        return None
    wanted = ceil(len(data.test_labels) * UNKNOWN_SHARE / (1 - UNKNOWN_SHARE))
    kept = np.zeros(len(source), bool)
    kept[np.argsort(ranks_within_class(source, 0), kind="stable")[:wanted]] = True
    drawn = [images[kept[source == at]] for at, images in enumerate(sets)]
    return joined_images(drawn, data.test.views or ())


def load_foreign(path: PathLike, data: Embeddings) -> Images:
    """Return a file's test images as `data`'s classifier sees them. No label is read."""
    arrays = read_test_arrays(path)
    with naming_errors(path):
        return images_in(arrays, data)


def read_test_arrays(path: PathLike) -> dict[str, np.ndarray]:
    return from_bytes(read_archive(path, FORMAT_VERSION, mapped=(TRAIN_VIEW, TEST_VIEW)))


def images_in(arrays: dict[str, np.ndarray], data: Embeddings) -> Images:
    """Return the test images among a file's arrays, which must come from `data`'s model."""
    if "test_features" not in arrays:
        raise MisdError("it lacks test_features, which hold the images")
    backbone = descriptions(arrays).get("backbone", data.backbone)
    if len({backbone, data.backbone} - {Embeddings.backbone}) > 1:
        raise MisdError(f"it is from {backbone}; embed its images with {data.backbone}")
    features, logits = check_features("test_features", arrays["test_features"]), None
    if features.shape[1] != (width := data.test_features.shape[1]) or not len(features):
        raise MisdError(f"test_features has shape {features.shape}, not rows of width {width}")
    if data.test_logits is not None:
        if "test_logits" not in arrays:
            raise MisdError("it lacks test_logits; add those of the network that is benchmarked")
        classes = data.classifier.class_count
        logits = check_logits("test_logits", arrays["test_logits"], len(features), classes)
    if "test_second_features" in arrays:
        arrays[TEST_VIEW + SECOND_ENCODER] = arrays["test_second_features"]
    known = data.test.views or {}
    views = {
        name: check_view(TEST_VIEW + name, view, len(features), known[name])
        for name, view in pop_views(arrays, TEST_VIEW).items()
        if name in known
    }
    return data.classifier.see(features, logits=logits, views=views)


def _family(data: Embeddings) -> str:
    return family_of(data.dataset) or data.dataset


def _plain(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())
