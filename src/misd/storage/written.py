"""Tell whether a file is still as misd wrote it, so that replacing it loses nothing.

An archive ends with its own checksum. Any other file's is kept in the cache and in an extended
attribute. A folder of results also holds a list of them, which travels with it through git.
"""

import hashlib
import json
import os
import sys
import zipfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from misd.errors import MisdError
from misd.storage.cache import read_note, write_note
from misd.storage.checksums import sha256_of

CHECKSUMS = ".checksums.json"
SEAL_LENGTH = 64
_ATTRIBUTE = "user.misd.sha256"
_KIND_BY_ARRAY = {"detector": "is a detector", "test_labels": "holds embeddings"}
_TITLE = b"Misclassification detection: "
_SIGNATURES = {"provenance.json": b'"main_shots"', "report.md": _TITLE, "report.html": _TITLE}
"""These show that a folder's results or its report are misd's, even without checksums."""


def check_replaceable(path: Path, arrays: Collection[str] = ()) -> None:
    """Raise unless the path is free, or holds what misd wrote and nobody has changed.

    `arrays` names those of the new file, since a detector and embeddings never replace each other.
    """
    with suppress(FileNotFoundError):  # Another run may just have removed it.
        if reason := _why_to_keep(path, arrays):
            raise MisdError(f"{path} {reason}; move it, or choose another name for the output")


def check_all_replaceable(paths: Collection[Path]) -> None:
    """Raise now, before long work, if `together` would refuse these files of a folder."""
    with suppress(FileNotFoundError):  # Another run is replacing them.
        set_aside = from_earlier_release(paths)
        for path in paths:
            if path not in set_aside:
                check_replaceable(path)


def _why_to_keep(path: Path, arrays: Collection[str]) -> str | None:
    if path.is_symlink():
        return f"is a link to {path.readlink()}"
    if not path.is_file():
        return "exists and is not a plain file" if path.exists() else None
    for array in arrays_in(path):
        if array in _KIND_BY_ARRAY and array not in arrays:
            return _KIND_BY_ARRAY[array]
    if not path.stat().st_size or is_as_written(path):
        return None
    return "has been edited, or was not written by this version of misd on this machine"


def is_as_written(path: Path) -> bool:
    if _is_sealed(path) or _is_earlier_archive(path):
        return True
    digest = sha256_of(path)
    with suppress(OSError):
        if sys.platform == "linux" and os.getxattr(path, _ATTRIBUTE) == digest.encode():
            return True
    listed = _listed_checksums(path)
    if digest in listed or read_note(f"written/{digest}") is not None:
        return True
    # Git may check a text file out with the line endings of Windows.
    return bool(listed) and _checksum(path.read_bytes().replace(b"\r\n", b"\n")) in listed


def record(path: Path) -> bool:
    """Record the file's checksum, and return whether it could be kept anywhere."""
    if _is_sealed(path):
        return True
    digest = sha256_of(path)
    is_cached = write_note(f"written/{digest}")
    with suppress(OSError):
        if sys.platform == "linux":
            os.setxattr(path, _ATTRIBUTE, digest.encode())
            return True
    return is_cached


def listed_in(folder: Path) -> dict[str, str]:
    """Return the folder's checksums by file name. While a file is replaced, it has two."""
    with suppress(OSError, ValueError, AttributeError):
        listed = json.loads((folder / CHECKSUMS).read_bytes())
        return {name: str(checksums) for name, checksums in listed.items()}
    return {}


def _listed_checksums(path: Path) -> list[str]:
    path = path.absolute()
    found = []
    for folder in path.parents[:2]:
        found += listed_in(folder).get(path.relative_to(folder).as_posix(), "").split()
    return found


def from_earlier_release(paths: Collection[Path]) -> list[Path]:
    """Return the files without checksums, if these paths hold such results or such a report.

    Nothing shows whether they were edited. The files that identify them come last.
    """
    unlisted = [
        path for path in dict.fromkeys(paths) if path.is_file() and not _listed_checksums(path)
    ]
    signed = [
        path
        for path in unlisted
        if path.name in _SIGNATURES and _SIGNATURES[path.name] in path.read_bytes()
    ]
    if all(map(is_as_written, signed)):
        return []
    return [path for path in unlisted if path not in signed] + signed


def arrays_in(path: Path) -> list[str]:
    """Return the names of an archive's arrays, or none for any other file."""
    return [name.removesuffix(".npy") for name in zip_entries(path) if name.endswith(".npy")]


def zip_entries(path: Path) -> list[str]:
    """Return the names in a zip file, or none if it is another kind of file."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return []


def seal_of(archive: Path) -> bytes:
    """Return the checksum of all but the archive's last bytes, which are there to hold it."""
    digest, remaining = hashlib.sha256(), archive.stat().st_size - SEAL_LENGTH
    with archive.open("rb") as file:
        while remaining > 0 and (block := file.read(min(remaining, 1 << 20))):
            digest.update(block)
            remaining -= len(block)
    return digest.hexdigest().encode()


def _is_sealed(path: Path) -> bool:
    if not arrays_in(path):
        return False
    with path.open("rb") as file:
        file.seek(-SEAL_LENGTH, os.SEEK_END)
        return file.read() == seal_of(path)


def _is_earlier_archive(path: Path) -> bool:
    """Recognise an archive from before seals, which began with its version in 64 bits.

    Today's have it in 16 bits, so one that was edited and saved again does not pass for these.
    """
    names = arrays_in(path)
    if names[:1] != ["format_version"] or {"detector", "provenance"}.isdisjoint(names):
        return False
    with zipfile.ZipFile(path) as archive, suppress(zipfile.BadZipFile):
        return b"'<i8'" in archive.read("format_version.npy")
    return False


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
