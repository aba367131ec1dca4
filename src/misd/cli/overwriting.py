"""Whether an output would replace something of the user's that misd could not make again."""

import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from misd.backbones.model_files import WEIGHT_SUFFIXES
from misd.errors import MisdError
from misd.inputs.image_files import is_image
from misd.inputs.label_table import has_label_columns

_OUR_STARTS = (b"path,prediction,", b"path,label,suggested,", b'{"path": ', b"<!doctype html")
_OUR_TABLE, _OUR_REPORT = rb"% Needs \usepackage{booktabs}", b"Misclassification detection: "
_MAYBE_TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".jsonl")


def refuse_to_replace(path: Path, inputs: Iterable[Path], flag: str, embeddings: bool) -> None:
    """`path` is a file. With `embeddings`, those are what is about to be written."""
    if what := _users_own(path, inputs, embeddings):
        raise MisdError(f"{flag} {path} {what}; choose another name, or remove it first")


def refuse_to_replace_report(folder: Path) -> None:
    for path in filter(Path.is_file, (folder / "report.md", folder / "report.html")):
        with path.open("rb") as file:
            if _OUR_REPORT not in file.read(1024):
                raise MisdError(f"{path} is not misd's report; choose another --out, or move it")


def _users_own(path: Path, inputs: Iterable[Path], embeddings: bool) -> str | None:
    arrays = _entries(path)
    if "test_features.npy" in arrays or "train_features.npy" in arrays:
        return None if embeddings else "holds embeddings"
    if "detector.npy" in arrays or not path.stat().st_size:
        return None
    if any(name.endswith(".npy") for name in arrays):
        return "holds arrays that misd did not write"
    if is_image(path):
        return "is an image"
    if path.suffix.lower() in WEIGHT_SUFFIXES:
        return "may hold a model's weights"
    with path.open("rb") as file:
        start = file.readline(1 << 16)
    if path.suffix.lower() == ".tex" and not start.startswith(_OUR_TABLE):
        return "is no table of misd's"
    is_ours = start.lower().startswith(_OUR_STARTS)
    is_untouched = is_ours and (b"suggested" in start or b"label" not in start.lower())
    if path.suffix.lower() in _MAYBE_TABLES and not is_untouched:
        with suppress(MisdError):  # it is no table
            if has_label_columns(path):
                return "holds labels"
    places = {path.resolve().parent, path.parent.resolve()}
    folder = next((f for f in inputs if any(p.is_relative_to(f.resolve()) for p in places)), None)
    return f"is a file of the input {folder}" if folder and not is_ours else None


def _entries(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except zipfile.BadZipFile:
        return []
