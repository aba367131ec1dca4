"""Run pictures through an encoder, in batches that keep every core, or the GPU, busy."""

import multiprocessing
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import islice
from math import ceil
from types import FrameType
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from misd.datasets.images import Picture, decoded
from misd.encoders.cache import Vector
from misd.encoders.encoder import Encoder, to_device
from misd.encoders.preprocessing import Bytes, Resizing
from misd.errors import MisdError, one_line
from misd.runtime.parallel import worker_count

Result = Vector | MisdError
Resized = list[Bytes | MisdError]
Given = TypeVar("Given")
Made = TypeVar("Made")
_PICTURES_PER_JOB, _JOBS_AHEAD, _MAX_WORKERS = 16, 32, 32
_CHANGING_THE_DEFAULT = threading.Lock()


def encode_on_cpu(
    encoder: Encoder, pictures: Sequence[Picture], size: int, cores: int
) -> list[Result]:
    """Give each core its own batch, so that it waits neither for the others nor for decoding.

    The batches that are left after the last full round share the cores evenly.
    """

    def encode(batch: Sequence[Picture]) -> list[Result]:
        return _forward(encoder, [_preprocess(encoder, picture) for picture in batch])

    if len(pictures) == 1 and torch.get_num_threads() == cores:
        return encode(pictures)  # A new thread would have to start PyTorch's own threads anew.
    results: list[Result] = []
    while pictures:
        full = max(1, len(pictures) // size)
        workers = max(n for n in range(1, min(full, cores) + 1) if cores % n == 0)
        end = full // workers * workers * size
        batches = [pictures[start : start + size] for start in range(0, end, size)]
        for batch in on_threads(encode, batches, workers, cores // workers):
            results += batch
        pictures = pictures[end:]
    return results


def encode_on_gpu(
    encoder: Encoder, pictures: Sequence[Picture], size: int, cores: int
) -> list[Result]:
    """Decode all the pictures on threads, and then encode them. This suits a short job."""
    if preprocessing := encoder.preprocessing:
        resized = on_threads(preprocessing.resizing.decode, pictures, cores)
        return start_on_gpu(resized, encoder, size)()
    pixels = on_threads(partial(_preprocess, encoder), pictures, cores)
    batches = (pixels[start : start + size] for start in range(0, len(pixels), size))
    return [result for batch in batches for result in _forward(encoder, batch)]


@torch.inference_mode()
def start_on_gpu(resized: Resized, encoder: Encoder, size: int) -> Callable[[], list[Result]]:
    """Queue the work on the GPU, and return a function that waits for the results."""
    assert encoder.preprocessing is not None
    readable = [each for each in resized if not isinstance(each, MisdError)]
    batches = (np.stack(readable[at : at + size]) for at in range(0, len(readable), size))
    normalise = encoder.preprocessing.normalise
    running = [encoder.encode_images(normalise(to_device(b, encoder.device))) for b in batches]
    return lambda: _with_errors_in_place(
        resized, (row for each in running for row in each.cpu().numpy())
    )


def can_start_workers() -> bool:
    """Return whether we can fork. Spawning would rerun a script that has no `__main__` guard."""
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


def resized_by_workers(
    resizing: Resizing, chunks: Iterable[Sequence[Picture]], cores: int
) -> Iterator[Resized]:
    """Yield each chunk as resized pixels, while worker processes decode the next ones."""
    job_counts, workers = deque[int](), min(cores, _MAX_WORKERS)

    def jobs() -> Iterator[Sequence[Picture]]:
        for chunk in chunks:
            starts = range(0, len(chunk) or 1, _PICTURES_PER_JOB)
            job_counts.append(len(starts))
            yield from (chunk[start : start + _PICTURES_PER_JOB] for start in starts)

    # Arrays come back through a pipe. Tensors would need more shared memory than a container has.
    loader = DataLoader(
        _Decoder(resizing),
        batch_size=None,
        sampler=jobs(),
        num_workers=workers,
        collate_fn=list,
        prefetch_factor=max(2, ceil(_JOBS_AHEAD / workers)),
        multiprocessing_context="fork",
        generator=torch.Generator(),  # This leaves the caller's random state alone.
    )
    try:
        done = iter(loader)
        with _reporting_dead_workers():
            for first in done:
                jobs_done = (first, *islice(done, job_counts.popleft() - 1))
                yield [image for job in jobs_done for image in job]
    except RuntimeError as error:
        raise _decoding_stopped(error) from error


def _decoding_stopped(error: RuntimeError) -> MisdError:
    return MisdError(f"decoding stopped ({one_line(error)}); try fewer --jobs")


@contextmanager
def _reporting_dead_workers() -> Iterator[None]:
    """Reword PyTorch's error for a dead worker, which a signal raises in any code that runs."""
    pytorchs = signal.getsignal(signal.SIGCHLD)
    if not callable(pytorchs) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def handler(number: int, frame: FrameType | None) -> None:
        try:
            pytorchs(number, frame)
        except RuntimeError as error:
            raise _decoding_stopped(error) from error

    signal.signal(signal.SIGCHLD, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGCHLD, pytorchs)


class _Decoder(Dataset[Resized]):
    """A dataset that is indexed by the pictures themselves, so that it can serve any stream."""

    def __init__(self, resizing: Resizing) -> None:
        self.resizing = resizing

    def __getitem__(self, pictures: Sequence[Picture]) -> Resized:
        return [self.resizing.decode(picture) for picture in pictures]


def usable_cores() -> int:
    """Return the lower of our core count, which knows a container's quota, and PyTorch's."""
    with _CHANGING_THE_DEFAULT:
        return min(worker_count(), torch.get_num_threads())


def on_threads(
    work: Callable[[Given], Made], items: Sequence[Given], workers: int, cores_each: int = 1
) -> list[Made]:
    """Map `work` over the items in order, on threads that each get `cores_each` PyTorch threads."""
    # Once the main thread has ended, as a service's may, Python starts no more pools.
    if not threading.main_thread().is_alive():
        return [*map(work, items)]
    with ThreadPoolExecutor(workers, initializer=_set_thread_count, initargs=(cores_each,)) as pool:
        return [*pool.map(work, items)]


def _set_thread_count(count: int) -> None:
    """Set PyTorch's thread count for the calling thread alone.

    `set_num_threads` also changes the default for new threads, so another thread restores that.
    """
    with _CHANGING_THE_DEFAULT:
        if (default := torch.get_num_threads()) != count:
            torch.set_num_threads(count)
            restore = threading.Thread(target=torch.set_num_threads, args=[default])
            restore.start()
            restore.join()


def _preprocess(encoder: Encoder, picture: Picture) -> Tensor | MisdError:
    image = decoded(picture)
    return image if isinstance(image, MisdError) else encoder.preprocess(image)


@torch.inference_mode()
def _forward(encoder: Encoder, batch: Sequence[Tensor | MisdError]) -> list[Result]:
    pixels = [each for each in batch if not isinstance(each, MisdError)]
    vectors: Iterable[Vector] = (
        encoder.encode_images(torch.stack(pixels)).cpu().numpy() if pixels else []
    )
    return _with_errors_in_place(batch, iter(vectors))


def _with_errors_in_place(inputs: Iterable[object], vectors: Iterator[Vector]) -> list[Result]:
    """Replace each input by the next vector, and keep the errors where they are."""
    return [each if isinstance(each, MisdError) else next(vectors) for each in inputs]
