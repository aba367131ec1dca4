"""Keep a GPU at work: while it has one chunk, the last is cached and the next are read and decoded.

A GPU runs what it is given in the background, so all but the decoding stays on the caller's thread.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from misd.data.pictures import Picture
from misd.encoders.chunks import Chunk, looked_up
from misd.encoders.decoders import Decoders
from misd.encoders.encoder import Encoder
from misd.encoders.pixels import Decoded, Pixels
from misd.encoders.resizing import Recipe
from misd.runtime.parallel import worker_count

if TYPE_CHECKING:
    from misd.encoders.embedder import Embedder, Encoded

_CHUNK, _CHUNK_BYTES, _CHUNKS_DECODING = 256, 1 << 28, 3


def through_caches(
    embedders: Sequence["Embedder"], pictures: Iterable[Picture]
) -> Iterator[list[Chunk]]:
    """Each chunk as each embedder has finished it. A picture is decoded once for them all."""
    chunks = looked_up(pictures, [each.cache for each in embedders], _CHUNK, _CHUNK_BYTES)
    for finished in _encoded(embedders, chunks, worker_count()):
        for embedder, chunk in zip(embedders, finished, strict=True):
            embedder.keep({key: chunk.found[key] for key in chunk.new})
        yield finished


def past_the_cache(embedder: "Embedder", pictures: dict[bytes, Picture], cores: int) -> "Encoded":
    items = iter(pictures.items())
    parts = iter(lambda: dict(islice(items, _CHUNK)), {})
    finished = _encoded([embedder], ([Chunk([*new], {}, new)] for new in parts), cores)
    return {key: chunk.found[key] for [chunk] in finished for key in chunk.keys}


def _encoded(
    embedders: Sequence["Embedder"], chunks: Iterable[list[Chunk]], cores: int
) -> Iterator[list[Chunk]]:
    with closing(Decoders(cores)) as decoders:
        started = (_Work(embedders, each, decoders) for each in chunks)
        decoding, running = deque(islice(started, _CHUNKS_DECODING)), None
        while decoding:
            work = decoding.popleft()
            decoded = work.decoded()
            finished = running.collect() if running else None
            work.launch(decoded)
            running = work
            decoding.extend(islice(started, 1))
            if finished:
                yield finished
        if running:
            yield running.collect()


class _Work:
    """One chunk, from the start of its decoding until its vectors are back from the device."""

    def __init__(
        self, embedders: Sequence["Embedder"], chunks: list[Chunk], decoders: Decoders
    ) -> None:
        self._chunks = chunks
        # A model that has nothing new is never loaded.
        self._wanting = [
            (embedder, chunk, embedder.recipe())
            for embedder, chunk in zip(embedders, chunks, strict=True)
            if chunk.new
        ]
        self._pixels = Pixels(
            {k: p for _, chunk, recipe in self._wanting if recipe for k, p in chunk.new.items()},
            {recipe.resizing for _, _, recipe in self._wanting if recipe},
            decoders,
            embedders[0].device,
            on_gpu=all(each.decoding == "on the GPU" for each in embedders),
        )
        self._launched: list[tuple[Embedder, Chunk, list[bytes], Tensor]] = []

    def decoded(self) -> list[Decoded]:
        return list(self._pixels.wait())

    def launch(self, decoded: list[Decoded]) -> None:
        for embedder, chunk, recipe in self._wanting:
            if recipe is None:
                chunk.found |= embedder.encode(chunk.new)
                continue
            for part in decoded:
                wanted = [row for row, key in enumerate(part.keys) if key in chunk.new]
                chunk.found |= {part.keys[row]: e for row in wanted if (e := part.errors[row])}
                if good := [row for row in wanted if not part.errors[row]]:
                    rows = part.rows[recipe.resizing]
                    rows = rows if len(good) == len(rows) else rows[good]
                    vectors = embedder.within_memory(
                        partial(_forward, embedder.encoder, recipe, rows)
                    )
                    self._launched.append((embedder, chunk, [part.keys[r] for r in good], vectors))

    def collect(self) -> list[Chunk]:
        for embedder, chunk, keys, on_device in self._launched:
            embedder.check_finite(vectors := on_device.cpu().numpy())
            chunk.found.update(zip(keys, vectors, strict=True))
        return self._chunks


@torch.inference_mode()
def _forward(encoder: Encoder, recipe: Recipe, rows: Tensor, size: int) -> Tensor:
    return torch.cat([encoder.encode_images(recipe.normalise(each)) for each in rows.split(size)])
