"""Whether an output would replace something of the user's that misd could not make again."""

import re
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from misd.data.folders import is_image
from misd.detector.labels import Suspect
from misd.detector.operating_points import PLOT_TITLE, OperatingPoint
from misd.detector.prediction import Assessment
from misd.encoders.model_files import WEIGHT_SUFFIXES
from misd.errors import MisdError

_OUR_TABLE, _OUR_REPORT = rb"% Needs \usepackage{booktabs}", b"Misclassification detection: "
_OUR_PAGE = b'<link rel="icon" href="data:,">\n<title>'
_OUR_COLUMNS = (
    Assessment._fields,
    Assessment._fields[:6],  # as the first release wrote them
    Suspect._fields,
    OperatingPoint._fields,
)
_OUR_SUFFIXES = ("", ".csv", ".jsonl", ".html", ".npz", ".misd", ".detector")
_MAYBE_TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".jsonl")
_PLACEHOLDER = re.compile(rb"[\w .]{0,40}\s*")  # as a script leaves to claim the name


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
    """Only what misd knows for its own may go."""
    if arrays := {name[:-4] for name in _entries(path) if name.endswith(".npy")}:
        return _users_arrays(arrays, embeddings)
    with path.open("rb") as file:
        start = file.read(1 << 16)
    suffix = path.suffix.lower()
    if not start or _OUR_PAGE in start or start.startswith(_OUR_TABLE) or _has_our_columns(start):
        return None
    if suffix in (".misd", ".detector"):  # a damaged one
        return None
    if suffix in (".png", ".pdf") and PLOT_TITLE.encode() in start:
        return None
    if is_image(path):
        return "is an image"
    if suffix in WEIGHT_SUFFIXES:
        return "may hold a model's weights"
    if suffix == ".tex":
        return "is no table of misd's"
    from misd.data.label_table import has_label_columns  # pandas is slow to import

    with suppress(MisdError):  # it is no table
        if suffix in _MAYBE_TABLES and has_label_columns(path):
            return "holds labels"
    places = {path.resolve().parent, path.parent.resolve()}
    folders = (f for f in inputs if any(place.is_relative_to(f.resolve()) for place in places))
    if folder := next(folders, None):
        return f"is a file of the input {folder}"
    is_placeholder = suffix in _OUR_SUFFIXES and _PLACEHOLDER.fullmatch(start)
    return None if is_placeholder else "is not as misd wrote it"


def _users_arrays(names: set[str], embeddings: bool) -> str | None:
    if "detector" in names:
        return "is a detector" if embeddings else None
    if not embeddings and not names.isdisjoint({"train_features", "test_features"}):
        return "holds embeddings"
    is_ours = names >= {"format_version", "provenance"} and "test_logits" not in names
    return None if is_ours else "holds arrays that misd did not write"


def _has_our_columns(start: bytes) -> bool:
    """A column that someone has added may hold their labels."""
    line = start.decode("utf-8-sig", "replace").splitlines()[:1] or [""]
    keys = re.findall(r'(?:^{|, )"(\w+)": ', line[0]) or line[0].split(",")
    return tuple(keys) in _OUR_COLUMNS


def _entries(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except zipfile.BadZipFile:
        return []
