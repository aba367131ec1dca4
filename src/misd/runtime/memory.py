"""Refuse at once the work that this machine's memory cannot hold, before the system kills it."""

from contextlib import suppress
from pathlib import Path

import psutil

from misd.errors import MisdError

_CONTAINERS_LIMIT = Path("/sys/fs/cgroup/memory.max")


def memory_limit() -> int:
    """In bytes: the machine's with its swap, or less under a container's or a shell's limit."""
    limits = [psutil.virtual_memory().total + psutil.swap_memory().total]
    with suppress(OSError, ValueError):
        limits.append(int(_CONTAINERS_LIMIT.read_text()))
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)


def require_memory(needed: int, work: str, way_out: str) -> None:
    if needed > (limit := memory_limit()):
        raise MisdError(
            f"{work} takes about {needed / 1e9:,.1f} GB of memory, and there are "
            f"{limit / 1e9:,.1f}; {way_out}"
        )
