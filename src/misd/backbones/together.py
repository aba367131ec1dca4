"""Decode each picture once for several models."""

from collections.abc import Iterable, Sequence

from misd.backbones.cache import VectorCache
from misd.backbones.embedder import Embedder
from misd.inputs.pictures import Picture
from misd.runtime.progress import progress


def fill_caches(
    embedders: Sequence[Embedder], pictures: Iterable[Picture], count: int, name: str
) -> None:
    """Afterwards each embedder finds these pictures in its cache, and reports any unreadable one.

    It reads nothing unless two of them run on a GPU: on a CPU, decoding is a small part of the time.
    """
    by_file = {
        e.cache.path: e for e in embedders if e.overlaps and isinstance(e.cache, VectorCache)
    }
    if len(by_file) < 2:
        return
    from misd.backbones.overlap import through_caches

    with progress(count, f"{len(by_file)} models on {name}", "images") as bar:
        for chunks in through_caches([*by_file.values()], pictures):
            bar.update(len(chunks[0].keys))
