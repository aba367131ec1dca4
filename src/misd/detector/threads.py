"""Work through a stream on several threads, with only a few of its items in memory at once."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from misd.runtime.parallel import one_blas_thread

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """Yield each item's result in order. Unlike `Executor.map`, it reads only a little ahead."""
    running = deque[Future[Result]]()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        yield from (future.result() for future in running)


def map_on_cores(
    function: Callable[[Item], Result], blocks: Iterable[Item], threads: int
) -> Iterator[Result]:
    """Give each thread whole blocks, which is faster than sharing each matrix product."""
    if threads == 1:
        yield from map(function, blocks)
    else:
        with one_blas_thread():
            yield from map_ahead(function, blocks, threads)
