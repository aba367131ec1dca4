"""Write predictions as they come, or a fit's suspects: as CSV, JSON Lines or a page to review."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

from misd.detector.labels import LabelReport, Suspect
from misd.detector.prediction import Assessment, Block, FittedDetector, Tally
from misd.errors import MisdError, unknown
from misd.storage.files import atomic, inert

_KINDS = (".csv", ".jsonl", ".html")
_SELDOM_REPEATED = ("path", "confidence", "label_probability")


def kind_of(path: Path) -> str:
    if path.suffix.lower() not in _KINDS:
        raise unknown("kind of output", path.suffix or path.name, _KINDS)
    return path.suffix.lower()


def write_predictions(
    paths: Sequence[Path],
    fitted: FittedDetector,
    blocks: Iterable[Block],
    page_size: int,
    first_labels: bool = False,
) -> Tally:
    """Each suffix chooses a format. The files appear only once the stream has ended well."""
    tally, tables, pages = Tally(), [], []
    with ExitStack() as stack:
        for path in paths:
            kind, file = kind_of(path), stack.enter_context(_text_file(path))
            if kind == ".html":
                from misd.review.cards import StreamReview

                pages.append((StreamReview(fitted, page_size, first_labels), file))
            else:
                tables.append(_table(file, kind, Assessment._fields))
        for block in blocks:
            tally.add(block)
            for write in tables:
                write(block.rows)
            for review, _ in pages:
                review.add(block)
        if tally.images == tally.unreadable:
            raise MisdError(f"none of the {tally.images} images could be read")
        for review, file in pages:
            review.write(file, tally)
    return tally


def write_suspects(path: Path, fitted: FittedDetector, report: LabelReport, page_size: int) -> None:
    from misd.review.cards import write_suspects_page

    kind = kind_of(path)
    with _text_file(path) as file:
        if kind == ".html":
            write_suspects_page(file, fitted, report, page_size)
        else:
            _table(file, kind, Suspect._fields)(report.suspects)


@contextmanager
def _text_file(path: Path) -> Iterator[IO[str]]:
    with (
        atomic(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        yield file


def _table(
    file: IO[str], kind: str, names: Sequence[str]
) -> Callable[[Sequence[tuple[Any, ...]]], object]:
    """Gives the function that adds rows. It goes column by column, and formats each class once."""
    is_csv = kind == ".csv"
    format_cell = _csv_cell if is_csv else json.JSONEncoder(ensure_ascii=False).encode
    remembering = lru_cache(maxsize=1 << 14, typed=True)
    formats = [format_cell if n in _SELDOM_REPEATED else remembering(format_cell) for n in names]
    line = "{" + ", ".join(f'"{name}": %s' for name in names) + "}\n"
    writer = csv.writer(file, lineterminator="\n")
    if is_csv:
        writer.writerow(names)

    def write(rows: Sequence[tuple[Any, ...]]) -> None:
        cells = zip(*map(map, formats, zip(*rows, strict=True)), strict=True)
        if is_csv:
            writer.writerows(cells)
        else:
            file.writelines(line % each for each in cells)

    return write


def _csv_cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return inert("|".join(map(str, value)) if isinstance(value, tuple) else value)
