"""The cores that decode ahead of a GPU: threads at once, and processes too for a long job."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from misd.data.pictures import Picture
from misd.encoders.decoder_processes import DecoderProcesses
from misd.encoders.decoding import Rows, decode_row
from misd.encoders.threads import take_cores
from misd.errors import MisdError

Errors = list[MisdError | None]
_PICTURES_A_JOB, _MOST_CORES = 16, 48  # more cores would find no job waiting
_WORTH_PROCESSES = 1024  # files
_CAN_FORK = hasattr(os, "fork") and not getattr(sys, "frozen", False)


class Decoders:
    """Each thread hands its job to a process if one is ready, and else does it itself."""

    def __init__(self, cores: int) -> None:
        self._cores, self._files = min(cores, _MOST_CORES), 0
        self._threads = ThreadPoolExecutor(self._cores, initializer=take_cores, initargs=(1,))
        self._processes: DecoderProcesses | None = None

    def start(self, rows: Rows, pictures: Sequence[Picture]) -> Callable[[], Errors]:
        """Gives the function that waits until `rows` are written."""
        self._files += sum(isinstance(picture, bytes) for picture in pictures)
        if self._processes:
            self._processes.enlist()
        elif self._files > _WORTH_PROCESSES and self._cores > 1 and _CAN_FORK:
            self._processes = DecoderProcesses(self._cores)
        size = min(_PICTURES_A_JOB, len(pictures) // self._cores + 1)
        parts = (slice(start, start + size) for start in range(0, len(pictures), size))
        jobs = [
            partial(self._decode, {r: out[part] for r, out in rows.items()}, pictures[part])
            for part in parts
        ]
        waits = [*map(self._on_a_thread, jobs)] if len(jobs) > 1 else jobs
        return lambda: [error for wait in waits for error in wait()]

    def _on_a_thread(self, job: Callable[[], Errors]) -> Callable[[], Errors]:
        try:
            return self._threads.submit(job).result
        except RuntimeError:  # Python refuses once its main thread has ended
            return job

    def _decode(self, rows: Rows, pictures: Sequence[Picture]) -> Errors:
        left = self._processes.decode(rows, pictures) if self._processes else range(len(pictures))
        errors = {row: decode_row(rows, row, pictures[row]) for row in left}
        return [errors.get(row) for row in range(len(pictures))]

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        if self._processes:
            self._processes.close()
