"""Pictures through an encoder, in batches that keep every core, or the GPU, at work."""

import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import islice

import torch
from torch import Tensor

from misd.backbones.cache import Vector
from misd.backbones.encoder import Encoder
from misd.data.images import decode, to_rgb
from misd.data.pictures import Picture
from misd.errors import MisdError
from misd.parallel import worker_count

Result = Vector | MisdError
# A second caller would only oversubscribe the cores, and disturb the settings borrowed below.
_ONE_CALLER = threading.Lock()


def usable_cores() -> int:
    """PyTorch knows of hyperthreads and OMP_NUM_THREADS, but not of a container's CPU quota."""
    return min(worker_count(), torch.get_num_threads())


def encode_pictures(
    encoder: Encoder, pictures: Sequence[Picture], batch_size: int, cores: int
) -> list[Result]:
    """One result a picture, in order."""
    if encoder.device != "cpu":
        with _pool(cores, 1) as pool:  # it decodes the next batches while the GPU has this one
            prepared = pool.map(partial(_prepare, encoder), pictures)
            batches = iter(lambda: list(islice(prepared, batch_size)), [])
            return [result for batch in batches for result in _forward(encoder, batch)]

    # A core with a batch of its own never waits for another, nor for decoding. Only when there
    # are fewer batches than cores do several share one.
    def whole_batch(start: int) -> list[Result]:
        batch = pictures[start : start + batch_size]
        return _forward(encoder, (_prepare(encoder, picture) for picture in batch))

    starts = range(0, len(pictures), batch_size)
    workers = max(1, min(cores, len(starts)))
    with _pool(workers, cores // workers) as pool:
        return [result for batch in pool.map(whole_batch, starts) for result in batch]


@contextmanager
def _pool(workers: int, threads_each: int) -> Iterator[ThreadPoolExecutor]:
    # Decoding swaps the process's warning filters, which threads would put back out of order.
    with _ONE_CALLER, warnings.catch_warnings(action="ignore"):
        callers_threads = torch.get_num_threads()
        pool = ThreadPoolExecutor(workers, initializer=_use_threads, initargs=(threads_each,))
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)
            # PyTorch gives new threads the last number set. Setting it back from this thread
            # would pin MKL to that number here, beyond the reach of `parallel`'s limit.
            with ThreadPoolExecutor(1) as aside:
                aside.submit(_use_threads, callers_threads)


def _use_threads(count: int) -> None:
    torch.get_num_threads()  # a thread's first call resets its number
    torch.set_num_threads(count)


def _prepare(encoder: Encoder, picture: Picture) -> Tensor | MisdError:
    if isinstance(picture, MisdError):
        return picture
    try:
        image = decode(picture) if isinstance(picture, bytes) else to_rgb(picture)
    except MisdError as error:
        return error
    return encoder.preprocess(image)


def _forward(encoder: Encoder, batch: Iterable[Tensor | MisdError]) -> list[Result]:
    prepared = list(batch)
    pixels = [each for each in prepared if not isinstance(each, MisdError)]
    with torch.inference_mode():
        vectors = iter(encoder.encode_images(torch.stack(pixels)).cpu().numpy() if pixels else ())
    return [each if isinstance(each, MisdError) else next(vectors) for each in prepared]
