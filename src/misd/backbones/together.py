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

    It reads nothing unless two of them run on a GPU: on a CPU, decoding is little of the time.
    """
    by_cache = {
        each.cache.path: (each, each.cache)
        for each in embedders
        if each.overlaps and isinstance(each.cache, VectorCache)
    }
    if len(by_cache) < 2:
        return
    from misd.backbones.overlap import through_caches

    models, caches = zip(*by_cache.values(), strict=True)
    with progress(count, f"{len(models)} models on {name}", "images") as bar:
        for chunks in through_caches(models, pictures):
            if not all(cache.works for cache in caches):
                return
            bar.update(len(chunks[0].keys))
