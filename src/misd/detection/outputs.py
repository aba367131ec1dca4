"""Write assessments as they come: CSV, JSON Lines, or a gallery of the most doubtful."""

import base64
import csv
import heapq
import io
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO

from misd.detection.detector import Assessment
from misd.errors import MisdError, unknown
from misd.inputs.image_files import read_image
from misd.inputs.images import decode
from misd.storage.files import atomic, inert
from misd.storage.pages import page_template

GALLERY_SIZE, _THUMBNAIL, _GALLERY = 500, (224, 224), "detection/gallery.html.j2"
Write = Callable[[Assessment], object]


@contextmanager
def _as_csv(file: IO[str]) -> Iterator[Write]:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(Assessment._fields)
    yield lambda row: writer.writerow(
        str(value).lower() if isinstance(value, bool) else inert(value) for value in row
    )


@contextmanager
def _as_json_lines(file: IO[str]) -> Iterator[Write]:
    yield lambda row: file.write(json.dumps(row._asdict(), ensure_ascii=False) + "\n")


@contextmanager
def _as_gallery(file: IO[str]) -> Iterator[Write]:
    lowest: list[tuple[float, int, Assessment]] = []
    totals, order = {"images": 0, "accepted": 0, "unreadable": 0}, count()

    def write(row: Assessment) -> None:
        totals["images"] += 1
        totals["accepted"] += row.accept
        totals["unreadable"] += row.error is not None
        entry = (1.0 if row.confidence is None else -row.confidence, -next(order), row)
        (heapq.heappush if len(lowest) < GALLERY_SIZE else heapq.heappushpop)(lowest, entry)

    yield write
    rows, page = [row for *_, row in sorted(lowest, reverse=True)], page_template(_GALLERY)
    file.writelines(page.generate(rows=rows, thumbnail=_thumbnail, **totals))


def _thumbnail(row: Assessment) -> str:
    if row.error or isinstance(content := read_image(Path(row.path)), MisdError):
        return ""
    image, file = decode(content), io.BytesIO()
    image.thumbnail(_THUMBNAIL)
    image.save(file, "JPEG", quality=80)
    return base64.b64encode(file.getvalue()).decode()


_FORMATS = {".csv": _as_csv, ".jsonl": _as_json_lines, ".html": _as_gallery}


@contextmanager
def output(path: Path) -> Iterator[Write]:
    """The suffix chooses the format. The file appears once the block has ended well."""
    if path.suffix.lower() not in _FORMATS:
        raise unknown("kind of output", path.suffix or path.name, _FORMATS)
    with (
        atomic(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
        _FORMATS[path.suffix.lower()](file) as write,
    ):
        yield write
