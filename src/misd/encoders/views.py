"""Make the views that methods ask for. Each goes through the cache, so it is made once."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
from PIL import Image

from misd.arrays import Floats
from misd.data.images import decode
from misd.data.pictures import Picture
from misd.encoders.augmentations import random_crops, slightly_changed
from misd.encoders.embedder import Embedder
from misd.encoders.patches import PatchEmbedder
from misd.errors import MisdError, NotApplicable, warn
from misd.runtime.messages import progress
from misd.views import AUGMENTED, INNER, PATCHES, can_be_made, copies_of, encoder_of


def make_views(
    names: Iterable[str], embedder: Embedder, files: Iterable[bytes], count: int, width: int
) -> dict[str, Floats]:
    """`files` is read once a view. One that this model cannot give is left out, with a warning."""
    views = {}
    for name in filter(can_be_made, names):
        try:
            views[name] = _make(name, embedder, files, count, width)
        except NotApplicable as error:
            warn(f"{embedder.backbone} gives no view {name!r}: {error}")
    return views


def other_encoder(name: str, embedder: Embedder) -> Embedder:
    return Embedder(encoder_of(name), None, embedder.precision, embedder.weights.cache)


def _make(name: str, embedder: Embedder, files: Iterable[bytes], count: int, width: int) -> Floats:
    if encoder_of(name):
        return other_encoder(name, embedder).images(files, count, name)
    if name == INNER:
        both = embedder.with_inner()
        return both.images(files, count, name)[:, -both.inner_width() :]
    if name == PATCHES:
        flat = _in_half_precision(PatchEmbedder(embedder), files, count, name)
    else:
        copies = chain.from_iterable(_copies(name, decode(file)) for file in files)
        flat = _in_half_precision(embedder, copies, count * copies_of(name), name)
    return flat.reshape(count, -1, width)


def _copies(name: str, image: Image.Image) -> Iterator[Image.Image]:
    return slightly_changed(image) if name == AUGMENTED else random_crops(image, copies_of(name))


def _in_half_precision(
    embedder: Embedder, pictures: Iterable[Picture], count: int, name: str
) -> Floats:
    """Row by row, since patches take 200 times the room of one vector an image."""
    rows = np.empty((0, 0), np.float16)
    with progress(count, f"{embedder.backbone}, {name}", "images") as bar:
        for row, vector in enumerate(embedder.stream(pictures, bar)):
            if isinstance(vector, MisdError):
                raise MisdError(f"{name}, image {row}: {vector}")
            rows = rows if row else np.empty((count, len(vector)), np.float16)
            rows[row] = vector
    return rows
