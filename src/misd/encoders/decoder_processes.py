"""Processes that decode files, free of the interpreter's lock, and hand back bytes over a socket.

`multiprocessing` would run a script again that has no `__main__` guard, refuses a Dask worker, and
cannot fork safely beside CUDA. So one fresh interpreter imports PyTorch, and forks the rest. Each
ends when its socket closes, as it does however the program ends.
"""

import os
import pickle
import socket
import subprocess
import sys
import warnings
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from PIL import Image

from misd.data.pictures import Picture
from misd.encoders.decoding import Rows, decode_row
from misd.encoders.resizing import Bytes
from misd.errors import MisdWarning, one_line, warn

_ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "MKL", "OPENBLAS")}
# Else glibc returns each image's memory to the system, and must fault it in again for the next.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(64 << 20)}


class DecoderProcesses:
    """Nothing waits for them: until they are up, and if they die, `decode` declines."""

    def __init__(self, count: int) -> None:
        self._sockets: list[socket.socket] = []
        self._idle: deque[socket.socket] = deque()
        self._starting: list[socket.socket] = []
        self._first: subprocess.Popen[bytes] | None = None
        try:
            self._start(count)
        except OSError as error:
            warn(f"decoding goes on in threads, since no process starts: {one_line(error)}")

    def _start(self, count: int) -> None:
        far_ends = []
        try:
            for _ in range(count):
                near, far = socket.socketpair()
                self._sockets.append(near)
                far_ends.append(far)
                near.setblocking(True)  # whatever default timeout the program has set
            numbers = [far.fileno() for far in far_ends]
            path = {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
            self._first = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *map(str, numbers)],
                env=os.environ | path | _ONE_THREAD | _KEEP_MEMORY,
                pass_fds=numbers,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            self._starting = list(self._sockets)
        finally:
            for far in far_ends:
                far.close()

    def enlist(self) -> None:
        """Take on those that have come up since the last call."""
        for each in list(self._starting):
            with suppress(BlockingIOError):
                if not each.recv(1, socket.MSG_DONTWAIT):
                    self._starting.clear()
                    warn("decoding goes on in threads, since its processes ended at their start")
                    return
                self._starting.remove(each)
                self._idle.append(each)

    def decode(self, rows: Rows, pictures: Sequence[Picture]) -> Sequence[int]:
        """Gives the rows that are left for the caller, such as those of unreadable files."""
        everything = range(len(pictures))
        if any(isinstance(picture, Image.Image) for picture in pictures):  # too large to send
            return everything
        try:
            worker = self._idle.pop()
        except IndexError:
            return everything
        failed = np.empty(len(pictures), np.uint8)
        try:
            worker.sendall(pickle.dumps((list(rows), pictures)))
            for out in (failed, *rows.values()):
                _receive(worker, out)
        except OSError:
            return everything
        self._idle.append(worker)
        return np.flatnonzero(failed).tolist()

    def close(self) -> None:
        for each in self._sockets:
            with suppress(OSError):  # closing is too little if a fork holds a copy
                each.shutdown(socket.SHUT_RDWR)
            each.close()
        if self._first:
            if len(self._starting) == len(self._sockets):
                self._first.kill()
            self._first.wait()


def _receive(worker: socket.socket, out: Bytes) -> None:
    left = out.data.cast("B")
    while left:
        if not (count := worker.recv_into(left, 0, socket.MSG_WAITALL)):
            raise ConnectionError
        left = left[count:]


def _serve(parent: socket.socket) -> None:
    warnings.simplefilter("error", MisdWarning)  # the caller redoes that row, and so hears it
    parent.setblocking(True)
    parent.sendall(b"1")
    requests = parent.makefile("rb")
    while requests.peek(1):
        resizings, pictures = pickle.load(requests)
        rows = {r: np.empty((len(pictures), r.height, r.width, 3), np.uint8) for r in resizings}
        errors = [decode_row(rows, row, picture) for row, picture in enumerate(pictures)]
        parent.sendall(bytes(error is not None for error in errors))
        for out in rows.values():
            parent.sendall(out.data)


def _fork_and_serve(numbers: list[int]) -> None:
    children = []
    for position, number in enumerate(numbers):
        if not (child := os.fork()):
            try:
                for later in numbers[position + 1 :]:
                    os.close(later)
                _serve(socket.socket(fileno=number))
            finally:
                os._exit(0)
        children.append(child)
        os.close(number)
    for child in children:
        os.waitpid(child, 0)
    os._exit(0)  # unloading PyTorch would keep the program waiting


if __name__ == "__main__":
    _fork_and_serve([int(number) for number in sys.argv[1:]])
