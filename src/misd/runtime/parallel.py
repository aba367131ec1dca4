"""Run independent jobs on all cores, or on a Dask cluster.

Each job uses one thread, so its result does not depend on where it ran or beside what.
"""

import os
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from joblib import Parallel, cpu_count, delayed
from threadpoolctl import ThreadpoolController, threadpool_limits

from misd.errors import MisdError, one_line
from misd.runtime.messages import say

Result = TypeVar("Result")
_WORTH_STARTING_WORKERS = 3.0  # They must save this many seconds, since each imports PyTorch.
_CONNECT_SECONDS = 10
# Thread limits and caught warnings belong to the process, and a Dask worker may have many threads.
_ONE_JOB_A_PROCESS = threading.RLock()
_LIMITING_BLAS, _thread_pools = threading.RLock(), cache(ThreadpoolController)
_blas_limits: list[Any] = []


def worker_count() -> int:
    chosen = os.environ.get("MISD_JOBS", "")
    if chosen and not (chosen.isdecimal() and int(chosen) > 0):
        raise MisdError(f"MISD_JOBS is {chosen!r}; it must be a whole number from 1")
    return int(chosen or cpu_count())


def scheduler_address() -> str:
    return os.environ.get("MISD_SCHEDULER", "")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS to one thread until the last of any overlapping uses has ended."""
    with _LIMITING_BLAS:
        _blas_limits.append(_thread_pools().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _LIMITING_BLAS:
            _blas_limits.pop().restore_original_limits()


@contextmanager
def one_thread_for_scipy() -> Iterator[None]:
    """Leave the cores to NumPy. SciPy's wheel has its own BLAS, whose idle threads would spin."""
    import scipy.linalg

    wheel, pools = str(Path(scipy.__file__).resolve().parent), ThreadpoolController()
    own = [pool.filepath for pool in pools.lib_controllers if pool.filepath.startswith(wheel)]
    with pools.select(filepath=own).limit(limits=1):
        yield


def on_one_thread(job: Callable[[], Result]) -> Result:
    import scipy.linalg  # noqa: F401  It has its own BLAS, and the limit skips what loads later.

    with _ONE_JOB_A_PROCESS, threadpool_limits(1):
        return job()


@contextmanager
def starting_workers(warm_up: Callable[[], object]) -> Iterator[None]:
    """Start the workers now, so that they import what they need while this process loads data."""
    count = 1 if scheduler_address() else worker_count()
    jobs = [delayed(warm_up)()] * count if count > 1 else []
    warming = Parallel(count, return_as="generator")(jobs)
    try:
        yield
    finally:
        with suppress(Exception):  # The real jobs report the same fault in full.
            list(warming)


def run_all(jobs: Sequence[Callable[[], Result]]) -> Iterator[Result]:
    """Yield the results in order. Work starts here, and moves to workers if it proves long."""
    if jobs and (address := scheduler_address()):
        yield from _on_cluster(jobs, address)
        return
    workers, spent = worker_count(), 0.0
    for done, job in enumerate(jobs):
        left = spent / max(done, 1) * (len(jobs) - done)
        is_worth_it = left - left / workers > _WORTH_STARTING_WORKERS
        if workers > 1 and is_worth_it and done < len(jobs) - 1:
            # joblib replaces a worker that has grown, as by importing torch. No job is lost.
            warnings.filterwarnings("ignore", "A worker stopped while some jobs")
            pool = Parallel(min(workers, len(jobs) - done), return_as="generator")
            try:
                yield from pool(delayed(on_one_thread)(job) for job in jobs[done:])
            except BrokenExecutor as error:
                raise MisdError(
                    "a worker was killed, most likely for lack of memory; run it again with fewer "
                    "--jobs, which keeps the finished work"
                ) from error
            return
        start = time.perf_counter()
        result = on_one_thread(job)
        spent += time.perf_counter() - start
        yield result


def _on_cluster(jobs: Sequence[Callable[[], Result]], address: str) -> Iterator[Result]:
    """The scheduler hands a dead worker's jobs to the others."""
    try:
        import asyncio

        from distributed import Client, KilledWorker
        from distributed.comm import CommClosedError
    except ImportError as error:
        raise MisdError("a scheduler needs Dask: pip install 'misd-bench[cluster]'") from error
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise MisdError(
            f"no Dask scheduler answers at {address} ({one_line(error)}); start one, or unset "
            "MISD_SCHEDULER to work on this machine"
        ) from error
    with client:
        if not client.nthreads():
            say(f"the scheduler at {address} has no workers yet; waiting for one")
        waiting = [client.submit(on_one_thread, job, pure=False) for job in jobs]
        while waiting:
            try:
                yield waiting.pop(0).result()
            except KilledWorker as error:
                raise MisdError("a job killed several workers; give them more memory") from error
            except (CancelledError, asyncio.CancelledError, CommClosedError) as error:
                raise MisdError(
                    f"the Dask scheduler at {address} was lost; start it again, and run the same "
                    "command, which keeps the finished work"
                ) from error
