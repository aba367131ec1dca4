"""What a path in a table leads to: an image file, or a row of an embeddings file."""

import re
import unicodedata
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from misd.storage.files import undo_inert

_ROW = re.compile(r"(?P<file>.+\.(?i:npz))(?P<end>(?P<train>#train)?#(?P<row>[0-9]{1,18}))", re.S)
_ESCAPED_BYTE = re.compile(r"\\u(dc[89a-f][0-9a-f])")  # as misd writes a name that is not UTF-8


class RowReference(NamedTuple):
    file: Path
    split: str
    """`train` or `test`."""
    row: int


def row_reference(name: str) -> RowReference | None:
    """The row that `FILE.npz#ROW` or `FILE.npz#train#ROW` names, unless a file has that name."""
    if not (match := _ROW.fullmatch(name)) or _exists(Path(name)):
        return None
    split = "train" if match["train"] else "test"
    return RowReference(Path(match["file"]), split, int(match["row"]))


def locate(location: str, folder: Path) -> str:
    """Look in the table's folder, then in the working one. What is in neither stays in `folder`."""
    if found := _find(location, folder):
        return str(found)
    if (match := _ROW.fullmatch(location)) and (found := _find(match["file"], folder)):
        return f"{found}{match['end']}"
    return str(folder / undo_inert(location))


def _find(location: str, folder: Path) -> Path | None:
    plain = undo_inert(location)
    written = PureWindowsPath(plain)
    unescaped = _ESCAPED_BYTE.sub(lambda byte: chr(int(byte[1], 16)), plain)
    spellings = [location, plain, unescaped, written.as_posix()]
    spellings += [unicodedata.normalize(form, written.as_posix()) for form in ("NFC", "NFD")]
    candidates = [start / name for start in (folder, Path()) for name in dict.fromkeys(spellings)]
    if written.drive:  # written on another machine: its end may still lead to the image from here
        parts = written.parts
        candidates += [folder.joinpath(*parts[first:]) for first in range(1, len(parts))]
    return next(filter(_exists, candidates), None)


def _exists(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # such as a name that is too long
        return False
