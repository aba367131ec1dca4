"""Write assessments as they come, or a fit's suspects: CSV, JSON Lines, or a page to review."""

import csv
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Protocol

from misd.arrays import Floats
from misd.detector.assessment import COLUMNS, Assessment, Suspect
from misd.detector.fitted import Fitted
from misd.detector.fitting import Findings
from misd.detector.reviewing import PAGE_SIZE, StreamReview, write_suspects
from misd.errors import unknown
from misd.storage.files import atomic, inert

GALLERY_SIZE = PAGE_SIZE
_KINDS = (".csv", ".jsonl", ".html")


class Write(Protocol):
    def __call__(self, row: Assessment, vector: Floats | None = None) -> object:
        """With its vector, the page can spread its images and show their neighbours."""


def kind_of(path: Path) -> str:
    if path.suffix.lower() not in _KINDS:
        raise unknown("kind of output", path.suffix or path.name, _KINDS)
    return path.suffix.lower()


@contextmanager
def output(
    path: Path, fitted: Fitted | None = None, size: int = PAGE_SIZE, first_labels: bool = False
) -> Iterator[Write]:
    """The suffix chooses the format. The file appears once the block has ended well."""
    kind = kind_of(path)
    with _text_file(path) as file:
        if kind == ".html":
            review = StreamReview(fitted, size, first_labels)
            yield review.add
            review.write(file)
        else:
            write = _table(file, kind, COLUMNS)
            yield lambda row, vector=None: write(row.as_dict())


def save_suspects(path: Path, fitted: Fitted, findings: Findings, size: int = PAGE_SIZE) -> None:
    kind = kind_of(path)
    with _text_file(path) as file:
        if kind == ".html":
            write_suspects(file, fitted, findings, size)
        else:
            write = _table(file, kind, Suspect._fields)
            for entry in findings.suspects:
                write(entry._asdict())


@contextmanager
def _text_file(path: Path) -> Iterator[IO[str]]:
    with (
        atomic(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        yield file


def _table(
    file: IO[str], kind: str, columns: Sequence[str]
) -> Callable[[Mapping[str, Any]], object]:
    if kind == ".jsonl":
        return lambda row: file.write(json.dumps(row, ensure_ascii=False) + "\n")
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(columns)
    return lambda row: writer.writerow(map(_cell, row.values()))


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return inert("|".join(map(str, value)) if isinstance(value, tuple) else value)
