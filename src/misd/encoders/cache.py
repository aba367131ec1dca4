"""Vectors by content hash. SQLite makes each write atomic and lets several runs share the file."""

import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from misd.errors import one_line, warn
from misd.storage.files import cache_dir

Vector = NDArray[np.float32]
_TABLE = "CREATE TABLE IF NOT EXISTS vectors_v1 (key BLOB PRIMARY KEY, vector BLOB, crc INTEGER)"
_DAMAGED = ("SQLITE_CORRUPT", "SQLITE_NOTADB")
ENCODER_VERSION = 1
"""Raise it when the same image and weights give another vector on purpose, to empty the caches."""
_ROWS_A_STATEMENT = 256  # an old SQLite takes 999 values


def cache_file(weights_digest: str, precision: str) -> Path:
    """One for each model, precision and declared version of the encoder."""
    # Users' caches of version 1 have these names.
    first = "53449b8b7269dce2" if precision == "bf16" else "7637ac55e9863b0e"
    version = first if ENCODER_VERSION == 1 else f"v{ENCODER_VERSION}"
    return cache_dir() / "embeddings" / f"{weights_digest[:24]}-{precision}-{version}.sqlite"


def _in_bulk(statement: str, rows: list[Any]) -> Iterator[tuple[str, list[Any]]]:
    """Many rows a statement: after each one, SQLite must wait for the interpreter's lock."""
    for start in range(0, len(rows), _ROWS_A_STATEMENT):
        some = rows[start : start + _ROWS_A_STATEMENT]
        places = ", ".join([f"({', '.join('?' * len(some[0]))})"] * len(some))
        yield statement.format(places), [value for row in some for value in row]


class NoCache:
    def get(self, keys: Iterable[bytes]) -> dict[bytes, Vector]:
        return {}

    def put(self, vectors: Mapping[bytes, Vector]) -> None:
        """Keeps nothing."""


class VectorCache:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._failed: set[str] = set()

    @property
    def works(self) -> bool:
        """Until a read or a write has failed."""
        return not self._failed

    def get(self, keys: Iterable[bytes]) -> dict[bytes, Vector]:
        """The vectors that are stored and intact. A damaged one counts as absent."""
        rows = self._run("SELECT * FROM vectors_v1 WHERE key IN ({})", [(key,) for key in keys])
        return {
            key: np.frombuffer(vector, "<f4")
            for key, vector, crc in rows
            if isinstance(vector, bytes) and zlib.crc32(key + vector) == crc
        }

    def put(self, vectors: Mapping[bytes, Vector]) -> None:
        packed = {key: vector.astype("<f4").tobytes() for key, vector in vectors.items()}
        rows = [(key, vector, zlib.crc32(key + vector)) for key, vector in packed.items()]
        self._run("REPLACE INTO vectors_v1 VALUES {}", rows)

    def _run(self, statement: str, rows: list[Any]) -> list[Any]:
        """A cache only saves time, so work goes on without it. A full one can still be read."""
        if statement in self._failed:
            return []
        try:
            try:
                return self._execute(statement, rows)
            except sqlite3.DatabaseError as error:
                if getattr(error, "sqlite_errorname", "") not in _DAMAGED:
                    raise
            self.path.unlink(missing_ok=True)
            warn(f"the cache {self.path} was damaged and is rebuilt")
            return self._execute(statement, rows)
        except (OSError, sqlite3.DatabaseError) as error:
            if not self._failed:
                warn(
                    f"going on without the cache {self.path.parent} ({one_line(error)}); free "
                    "some space, or set MISD_CACHE to another folder"
                )
            self._failed.add(statement)
            return []

    def _execute(self, statement: str, rows: list[Any]) -> list[Any]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.path, timeout=120)) as database, database:
            # Waiting for the disk would add up to a tenth to one image. That guards only
            # against a power cut, and what one damages is noticed and made again.
            if len(rows) <= 1:
                database.execute("PRAGMA synchronous = OFF")
            database.execute(_TABLE)
            return [row for many in _in_bulk(statement, rows) for row in database.execute(*many)]
