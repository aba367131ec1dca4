"""Read pictures a chunk at a time, and find by content which of them a cache holds."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from misd.data.images import reading_of
from misd.data.pictures import Picture, in_rgb
from misd.encoders.cache import NoCache, Vector, VectorCache
from misd.errors import MisdError

SHARD = 32


@dataclass
class Chunk:
    """Some pictures as one cache sees them. The results of `new` are still to join `found`."""

    keys: list[bytes]
    found: dict[bytes, Vector | MisdError]
    new: dict[bytes, Picture]

    def results(self) -> list[Vector | MisdError]:
        return [self.found[key] for key in self.keys]


def looked_up(
    pictures: Iterable[Picture], caches: Sequence[VectorCache | NoCache], size: int, most_bytes: int
) -> Iterator[list[Chunk]]:
    """Each chunk once for each cache, hashed once for all."""
    remaining = map(in_rgb, pictures)
    while read := _next_shards(remaining, size, most_bytes):
        # Hashing a large picture takes time, and a lone one has nothing to be found in.
        is_alone = len(read) == 1 and all(isinstance(cache, NoCache) for cache in caches)
        keys = [b""] if is_alone else [_content_key(picture) for picture in read]
        by_key = dict(zip(keys, read, strict=True))
        yield [
            Chunk(keys, dict(found), {key: p for key, p in by_key.items() if key not in found})
            for found in (cache.get(by_key) for cache in caches)
        ]


def _next_shards(pictures: Iterator[Picture], size: int, most_bytes: int) -> list[Picture]:
    """Whole shards, so that an image has the same batch however many workers there are."""
    read: list[Picture] = []
    held = 0
    while len(read) < size and held < most_bytes and (shard := list(islice(pictures, SHARD))):
        read += shard
        held += sum(map(_bytes_held, shard))
    return read


def _bytes_held(picture: Picture) -> int:
    if isinstance(picture, MisdError):
        return 0
    return len(picture) if isinstance(picture, bytes) else 4 * picture.width * picture.height


def _content_key(picture: Picture) -> bytes:
    if isinstance(picture, MisdError):
        return f"unreadable: {picture}".encode(errors="replace")
    if isinstance(picture, bytes):
        return hashlib.sha256(picture).digest() + reading_of(picture)
    return hashlib.sha256(b"pixels %d %d:" % picture.size + picture.tobytes()).digest()
