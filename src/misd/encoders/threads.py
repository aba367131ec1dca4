"""Threads that each have their own share of PyTorch's cores."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeVar

import torch

from misd.runtime.parallel import worker_count

Item = TypeVar("Item")
Result = TypeVar("Result")
_CHANGING_THE_DEFAULT = threading.Lock()


def usable_cores() -> int:
    """PyTorch knows of hyperthreads and OMP_NUM_THREADS, but not of a container's CPU quota."""
    with _CHANGING_THE_DEFAULT:
        return min(worker_count(), torch.get_num_threads())


@contextmanager
def on_threads(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int, cores_each: int = 1
) -> Iterator[Iterator[Result]]:
    """The results in order. No work outlasts the block.

    ThreadPoolExecutor would refuse a caller whose thread outlives the main one.
    """
    waiting: deque[tuple[Item, Future[Result]]] = deque((item, Future()) for item in items)
    promised = deque(future for _, future in waiting)

    def serve() -> None:
        take_cores(cores_each)
        while True:
            try:
                item, future = waiting.popleft()
            except IndexError:
                return
            try:
                future.set_result(work(item))
            except BaseException as error:
                future.set_exception(error)

    started = []
    try:
        for _ in range(min(workers, len(promised))):
            (thread := threading.Thread(target=serve)).start()
            started.append(thread)
        yield (promised.popleft().result() for _ in range(len(promised)))
    finally:
        waiting.clear()
        for thread in started:
            thread.join()


def take_cores(count: int) -> None:
    """For this new thread alone. PyTorch also makes it the default, which another sets back."""
    with _CHANGING_THE_DEFAULT:
        if (default := torch.get_num_threads()) != count:
            torch.set_num_threads(count)
            (aside := threading.Thread(target=torch.set_num_threads, args=[default])).start()
            aside.join()
