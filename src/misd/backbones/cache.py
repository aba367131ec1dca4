"""Vectors by content hash. SQLite makes each write atomic and lets several runs share the file."""

import sqlite3
import zlib
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from misd.errors import MisdError, warn
from misd.storage.files import cache_dir
from misd.storage.versions import VERSIONS

Vector = NDArray[np.float32]
_TABLE = "CREATE TABLE IF NOT EXISTS vectors_v1 (key BLOB PRIMARY KEY, vector BLOB, crc INTEGER)"


def cache_file(weights_digest: str, precision: str) -> Path:
    """One for each model, precision and declared version of the encoder."""
    # Users' caches of version 1 have these names.
    first = "53449b8b7269dce2" if precision == "bf16" else "7637ac55e9863b0e"
    version = first if VERSIONS["embed"] == 1 else f"v{VERSIONS['embed']}"
    return cache_dir() / "embeddings" / f"{weights_digest[:24]}-{precision}-{version}.sqlite"


class NoCache:
    def get(self, keys: Iterable[bytes]) -> dict[bytes, Vector]:
        return {}

    def put(self, vectors: Mapping[bytes, Vector]) -> None:
        """Keeps nothing."""


class VectorCache:
    def __init__(self, path: Path) -> None:
        self.path = path

    def get(self, keys: Iterable[bytes]) -> dict[bytes, Vector]:
        """The vectors that are stored and intact. A damaged one counts as absent."""
        rows = self._run("SELECT * FROM vectors_v1 WHERE key = ?", [(key,) for key in keys])
        return {
            key: np.frombuffer(vector, "<f4")
            for key, vector, crc in rows
            if isinstance(vector, bytes) and zlib.crc32(key + vector) == crc
        }

    def put(self, vectors: Mapping[bytes, Vector]) -> None:
        packed = {key: vector.astype("<f4").tobytes() for key, vector in vectors.items()}
        rows = [(key, vector, zlib.crc32(key + vector)) for key, vector in packed.items()]
        self._run("REPLACE INTO vectors_v1 VALUES (?, ?, ?)", rows)

    def _run(self, statement: str, rows: list[Any], may_rebuild: bool = True) -> list[Any]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=120)) as database, database:
                # Waiting for the disk would add up to a tenth to one image. That guards only
                # against a power cut, and what one damages is noticed and made again.
                if len(rows) <= 1:
                    database.execute("PRAGMA synchronous = OFF")
                database.execute(_TABLE)
                return [found for row in rows for found in database.execute(statement, row)]
        except (OSError, sqlite3.DatabaseError) as error:
            damaged = getattr(error, "sqlite_errorname", "") in ("SQLITE_CORRUPT", "SQLITE_NOTADB")
            if not (damaged and may_rebuild):
                raise MisdError(
                    f"cannot use the cache {self.path}: {error}; free some space, "
                    "or set MISD_CACHE to another folder"
                ) from error
        warn(f"the cache {self.path} was damaged and is rebuilt")
        self.path.unlink(missing_ok=True)
        return self._run(statement, rows, may_rebuild=False)
