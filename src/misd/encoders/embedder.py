"""Embed images and texts. Each is encoded once, and the model loads only if it is needed."""

import hashlib
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast, get_args

import numpy as np
from PIL import Image

from misd.datasets.classes import fill
from misd.datasets.images import Picture
from misd.encoders.cache import SHARD, Chunk, NoCache, Vector, VectorCache, cache_file, in_chunks
from misd.encoders.weights import find_weights
from misd.errors import MisdError, NotApplicable, one_line, unknown
from misd.runtime import hardware
from misd.runtime.defaults import DEFAULT_BACKBONE
from misd.runtime.messages import progress
from misd.runtime.parallel import run_all, scheduler_address, worker_count
from misd.storage.files import PathLike

if TYPE_CHECKING:
    from tqdm import tqdm

    from misd.encoders.encoder import Encoder
    from misd.encoders.preprocessing import Resizing

Encoded = dict[bytes, Vector | MisdError]
Result = TypeVar("Result")
# On a CPU, a batch is small enough for the processor's cache.
_BATCH_SIZES, _INT16_BATCH_SIZE = {"cuda": 256, "mps": 32, "cpu": 8}, 2
_SHARDS_AT_ONCE, _BATCHES_PER_WORKER, _CHUNK_BYTES = 64, 4, 1 << 30
_CHUNK_AHEAD, _CHUNK_BYTES_AHEAD = 256, 1 << 28
# Loading a model patches PyTorch for the whole process, and a tokeniser keeps state between calls.
_LOADING, _TOKENIZING, _COUNTING = threading.RLock(), threading.Lock(), threading.Lock()


class Embedder:
    """A model with a cache of its vectors. It is safe to call from several threads.

    With `cache=False` it never touches misd's cache. With `inner=True`, an image's vector is its
    final vector followed by its inner vector (see inner.py).
    """

    def __init__(
        self,
        backbone: str = DEFAULT_BACKBONE,
        weights: PathLike | None = None,
        precision: hardware.Precision = "auto",
        cache: bool = True,
        inner: bool = False,
    ) -> None:
        if precision not in get_args(hardware.Precision):
            raise unknown("precision", precision, get_args(hardware.Precision))
        hardware.check_precision(precision)
        self.backbone, self.inner = backbone, inner
        self.weights = find_weights(backbone, weights, cache)
        self._folder = Path(weights).absolute() if weights else None
        self.digest = self.weights.digest
        self.device = hardware.device_for(precision)
        self.precision = hardware.best_precision(self.device) if precision == "auto" else precision
        self.batch_size = _BATCH_SIZES.get(self.device, _BATCH_SIZES["cpu"])
        self.images_encoded = 0
        self._inner_width = None if inner else 0
        self.decodes_ahead = hardware.decodes_ahead(self.device)
        file = cache_file(self.digest, f"{self.variant}_inner" if inner else self.variant)
        self.cache = VectorCache(file) if cache else NoCache()

    def with_inner(self) -> "Embedder":
        """Return an embedder that adds the inner vector, or this one if the model has none."""
        both = Embedder(self.backbone, self._folder, self.precision, self.weights.cache, inner=True)
        if both.inner_width():
            return both
        if "encoder" in vars(both):
            vars(self).update(encoder=both.encoder, batch_size=both.batch_size)
        return self

    def split(self, vectors: Vector) -> tuple[Vector, Vector | None]:
        """Separate the final and the inner part of one image's vector, or of a matrix of them."""
        width = self.inner_width()
        return (vectors[..., :-width], vectors[..., -width:]) if width else (vectors, None)

    @property
    def variant(self) -> str:
        """Name the settings that change the vectors: the precision, and `Resizing.quickly`."""
        quickly_resized = self.decodes_ahead and self.weights.spec.library == "open_clip"
        return f"{self.precision}_quick" if quickly_resized else self.precision

    def __getstate__(self) -> dict[str, object]:
        """Leave the model out, since the hooks of bf16 cannot be pickled. A copy loads it again."""
        return {name: value for name, value in vars(self).items() if name != "encoder"}

    @cached_property
    def encoder(self) -> "Encoder":
        with _LOADING:
            if "encoder" not in vars(self):
                vars(self)["encoder"] = self._load()
        return cast("Encoder", vars(self)["encoder"])

    def warm_up(self) -> None:
        """Load the model and run it once, so that the first image waits for neither."""
        Image.init()
        self.encode({b"": Image.new("RGB", (64, 64))})

    def _load(self) -> "Encoder":
        encoder: Encoder
        try:
            if self.weights.spec.library == "open_clip":
                from misd.encoders.open_clip_encoder import OpenClipEncoder

                encoder = OpenClipEncoder(self.weights)
            else:
                from misd.encoders.transformers_encoder import TransformersEncoder

                encoder = TransformersEncoder(self.weights.path)
        except MisdError:
            raise
        except Exception as error:  # Each file format fails in its own way.
            raise MisdError(
                f"cannot load {self.backbone} from {self.weights.path}: {one_line(error)}"
            ) from error
        encoder.place(self.device, self.precision)
        if self.precision == "int16" and not encoder.has_large_patches:
            self.batch_size = _INT16_BATCH_SIZE
        if self.inner:
            from misd.encoders.inner import InnerBlocks

            with suppress(NotApplicable):
                encoder.inner = InnerBlocks(encoder.image_tower)
        return encoder

    def stream(
        self, pictures: Iterable[Picture], bar: "tqdm[None] | None" = None
    ) -> Iterator[Vector | MisdError]:
        """Yield a vector or an error for each picture, in order. Each chunk is cached when done."""
        max_bytes = _CHUNK_BYTES_AHEAD if self.decodes_ahead else _CHUNK_BYTES
        for chunk in self._encode_chunks(
            in_chunks(pictures, self.cache, self._chunk_size(), max_bytes)
        ):
            # Updating once per picture would make the bar misjudge the speed.
            if bar is not None:
                bar.update(len(chunk.keys))
            yield from chunk.results()

    def _encode_chunks(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            if chunk.new and (resizing := self._resizing_for_workers(chunk)):
                yield from self._encode_while_decoding(chain([chunk], chunks), resizing)
                return
            for encoded in self._encode_shards(chunk.new) if chunk.new else ():
                self._store(chunk, encoded)
            yield chunk

    def _resizing_for_workers(self, chunk: Chunk) -> "Resizing | None":
        """Return how worker processes should resize from this chunk on, or None to use none."""
        if not self.decodes_ahead or scheduler_address() or chunk.is_last:
            return None
        from misd.encoders.batches import can_start_workers

        preprocessing = self._within_memory(lambda encoder, _: encoder.preprocessing)
        return preprocessing.resizing if preprocessing and can_start_workers() else None

    def _encode_while_decoding(
        self, chunks: Iterable[Chunk], resizing: "Resizing"
    ) -> Iterator[Chunk]:
        """Encode each chunk on the GPU while the previous is cached and the next are decoded."""
        from misd.encoders.batches import resized_by_workers, start_on_gpu

        waiting = deque[Chunk]()

        def new_pictures() -> Iterator[list[Picture]]:
            for chunk in chunks:
                waiting.append(chunk)
                yield [*chunk.new.values()]

        def finish_oldest(results: list[Vector | MisdError]) -> Chunk:
            chunk = waiting.popleft()
            self._store(chunk, self._require_finite(chunk.new, results))
            return chunk

        running = None
        for resized in resized_by_workers(resizing, new_pictures(), worker_count()):
            finished = running() if running else None
            running = self._within_memory(partial(start_on_gpu, resized))
            if finished is not None:
                yield finish_oldest(finished)
        if running:
            yield finish_oldest(running())

    def _store(self, chunk: Chunk, encoded: Encoded) -> None:
        chunk.found |= encoded
        if made := {key: v for key, v in encoded.items() if not isinstance(v, MisdError)}:
            self.cache.put(made)
        with _COUNTING:
            self.images_encoded += len(made)

    def images(self, pictures: Iterable[Picture], count: int, name: str) -> Vector:
        """Return one row for each of the `count` pictures, all of which must be readable."""
        return np.stack([*self.stream_readable(pictures, count, name)])

    def stream_readable(
        self, pictures: Iterable[Picture], count: int, name: str
    ) -> Iterator[Vector]:
        """Yield each picture's vector under a progress bar, and raise at an unreadable one."""
        with progress(count, f"{self.backbone} on {name}", "images") as bar:
            for row, result in enumerate(self.stream(pictures, bar)):
                if isinstance(result, MisdError):
                    raise MisdError(f"{name}, image {row}: {result}")
                yield result

    def texts(self, texts: Sequence[str]) -> Vector:
        keys = {text: hashlib.sha256(b"text:" + text.encode()).digest() for text in texts}
        known = self.cache.get(keys.values())
        new = [text for text, key in keys.items() if key not in known]
        if new and not self.encoder.reads_text:
            raise MisdError(f"{self.backbone} reads no text; use a CLIP or SigLIP model")
        for start in range(0, len(new), 16):
            batch = new[start : start + 16]
            with _TOKENIZING:
                tokens = self.encoder.tokenize(batch)
            vectors = self.encoder.encode_tokens(tokens).cpu().numpy()
            made = dict(zip((keys[text] for text in batch), vectors, strict=True))
            self.cache.put(made)
            known |= made
        return np.stack([known[keys[text]] for text in texts])

    def classes(self, class_names: Sequence[str], templates: Sequence[str]) -> Vector:
        """Return the mean direction of each class's prompts, scaled to their mean length."""
        prompts = np.stack([self.texts([fill(t, name) for name in class_names]) for t in templates])
        lengths = np.linalg.norm(prompts, axis=-1, keepdims=True)
        mean = (prompts / lengths).mean(0)
        return np.asarray(mean / np.linalg.norm(mean, axis=-1, keepdims=True) * lengths.mean(0))

    def logit_scale_and_bias(self) -> tuple[float, float]:
        scale, bias = self._from_model(b"logits", lambda e: [e.logit_scale, e.logit_bias])
        return float(scale), float(bias)

    def _from_model(self, key: bytes, read: Callable[["Encoder"], list[float]]) -> Vector:
        """Return numbers that describe the model, and cache them so that it need not load again."""
        stored = self.cache.get([key]).get(key)
        if stored is None:
            stored = np.array(read(self.encoder), np.float32)
            self.cache.put({key: stored})
        return stored

    def width(self) -> int:
        """Return the number of dimensions of an image's final vector."""
        [vector] = self.images([Image.new("RGB", (64, 64))], 1, "a blank image")
        return len(vector) - self.inner_width()

    def inner_width(self) -> int:
        """Return how many of the last values of an image's vector are its inner vector."""
        if self._inner_width is None:
            [width] = self._from_model(b"inner width", lambda e: [e.inner.width if e.inner else 0])
            self._inner_width = int(width)
        return self._inner_width

    def _chunk_size(self) -> int:
        if scheduler_address():
            return SHARD * _SHARDS_AT_ONCE
        if self.decodes_ahead:
            return _CHUNK_AHEAD
        return worker_count() * _BATCHES_PER_WORKER * self.batch_size

    def _encode_shards(self, pictures: dict[bytes, Picture]) -> Iterable[Encoded]:
        if not scheduler_address():
            return [self.encode(pictures)]
        items = list(pictures.items())
        model = (self.backbone, self._folder, self.precision, self.weights.cache, self.inner)
        shards = (dict(items[start : start + SHARD]) for start in range(0, len(items), SHARD))
        return run_all([partial(_encode_on_worker, model, self.digest, shard) for shard in shards])

    def encode(self, pictures: dict[bytes, Picture], cores: int | None = None) -> Encoded:
        """Encode the pictures in this process, bypassing the cache. By default, use every core."""
        from misd.encoders.batches import encode_on_cpu, encode_on_gpu, usable_cores

        encode = encode_on_gpu if self.decodes_ahead else encode_on_cpu
        cores = cores or (worker_count() if self.decodes_ahead else usable_cores())
        given = [*pictures.values()]
        results = self._within_memory(lambda model, size: encode(model, given, size, cores))
        return self._require_finite(pictures, results)

    def _require_finite(self, keys: Iterable[bytes], results: list[Vector | MisdError]) -> Encoded:
        if not all(isinstance(each, MisdError) or np.isfinite(each).all() for each in results):
            raise MisdError(f"{self.backbone} overflowed in {self.precision}; use fp32")
        return dict(zip(keys, results, strict=True))

    def _within_memory(self, work: Callable[["Encoder", int], Result]) -> Result:
        """Call `work(encoder, batch_size)`, and halve the batch size for good until it fits."""
        import torch

        size = 1  # If the model itself does not fit, there is no batch to halve.
        try:
            encoder = self.encoder
            size = self.batch_size  # Loading may have changed it, and another thread may halve it.
            return work(encoder, size)
        except RuntimeError as error:
            # Apple's GPUs raise no OutOfMemoryError.
            if not isinstance(error, torch.OutOfMemoryError) and "out of memory" not in str(error):
                raise
            if size == 1:
                raise MisdError(f"{self.backbone} does not fit the device's memory") from error
        # Retry outside the handler, whose traceback holds on to the failed batch's memory.
        self.batch_size = min(self.batch_size, size // 2)
        return self._within_memory(work)


_worker_embedder = cache(Embedder)


def _encode_on_worker(
    model: tuple[str, Path | None, hardware.Precision, bool, bool],
    digest: str,
    pictures: dict[bytes, Picture],
) -> Encoded:
    embedder = _worker_embedder(*model)
    if embedder.digest != digest:
        raise MisdError(f"a worker has other weights for {model[0]}; give all the same copy")
    return embedder.encode(pictures, cores=1 if embedder.device == "cpu" else None)
