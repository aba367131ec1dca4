"""Whether an output would replace something of the user's that misd could not make again."""

import zipfile
from pathlib import Path

from misd.errors import MisdError
from misd.storage.written import is_as_written


def refuse_to_replace(path: Path, flag: str, embeddings: bool) -> None:
    """`path` is a file. With `embeddings`, those are what is about to be written."""
    if what := _users_own(path, embeddings):
        raise MisdError(f"{flag} {path} {what}; choose another name, or remove it first")


def _users_own(path: Path, embeddings: bool) -> str | None:
    if arrays := {name[:-4] for name in _entries(path) if name.endswith(".npy")}:
        return _users_arrays(arrays, embeddings)
    if not path.stat().st_size or is_as_written(path):
        return None
    return "has been edited, or was not written by this misd"


def _users_arrays(names: set[str], embeddings: bool) -> str | None:
    if "detector" in names:
        return "is a detector" if embeddings else None
    if not embeddings and not names.isdisjoint({"train_features", "test_features"}):
        return "holds embeddings"
    is_ours = names >= {"format_version", "provenance"} and "test_logits" not in names
    return None if is_ours else "holds arrays that misd did not write"


def _entries(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except zipfile.BadZipFile:
        return []
