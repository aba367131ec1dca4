"""Write predictions as they come, or what a fit found: as CSV, JSON Lines, a page or a plot."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from itertools import chain, takewhile
from json.encoder import encode_basestring
from pathlib import Path
from typing import IO, Any

from misd.detector.labels import LabelReport, Suspect
from misd.detector.model import LazyEmbedder
from misd.detector.operating_points import OperatingPoint, operating_points, plot_operating_points
from misd.detector.prediction import Assessment, Block, FittedDetector, Tally
from misd.detector.review.cards import PageOptions, StreamReview, write_suspects_page
from misd.detector.review.examples import Examples
from misd.detector.review.page import Command
from misd.embeddings import is_embeddings_file
from misd.errors import MisdError, unknown
from misd.inputs.archives import is_archive
from misd.inputs.folders import entries, is_image
from misd.storage.files import atomic, inert, together

ROW_KINDS, POINT_KINDS = (".csv", ".jsonl", ".html"), (".csv", ".jsonl", ".png", ".pdf")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_NEEDS_ESCAPING = re.compile(r'[",\r\n]|\0[=+\-@\t]')  # It also finds the start of a formula.


def kind_of(path: Path, kinds: Sequence[str] = ROW_KINDS) -> str:
    """Return the path's suffix, which must be one of `kinds`."""
    if path.suffix.lower() not in kinds:
        raise unknown("kind of output", path.suffix or path.name, kinds)
    return path.suffix.lower()


def page_options(
    detector: Path,
    fitted: FittedDetector,
    size: int,
    embedder: LazyEmbedder,
    labelled: Sequence[Path] = (),
    batch: Sequence[Path] = (),
    predict_flags: Sequence[str] = (),
) -> PageOptions:
    """Return options whose command refits this detector, on its sources and the saved table.

    A `batch` takes the place of the unlabelled images that the detector was fitted with. A second
    command then predicts it again, with `predict_flags`.
    """
    given = fitted.arguments or (*map(os.path.abspath, labelled),) or ("SOURCES",)
    sources = [*takewhile(lambda word: not word.startswith("--"), given)]
    file = os.path.abspath(detector)
    # Where its sources are not known, the new fit may lack some, so it must not replace this one.
    out = file if fitted.arguments else "-reviewed".join(os.path.splitext(file))
    flags = [*zip(given[len(sources) :: 2], given[len(sources) + 1 :: 2], strict=True)]
    predict = []
    if batch:
        images = [os.path.abspath(path) for path in _as_sources(batch)]
        predict = [out, *images, *predict_flags]
        flags = [flag for flag in flags if flag[0] != "--unlabelled"]
        flags += [("--unlabelled", path) for path in images]
    command = Command(sources, [*chain(*flags), "--like", file, "--out", out], predict)
    return PageOptions(size, Examples(fitted, embedder, labelled), command)


def unused_beside(page: Path, name: str) -> str:
    """Return a path for a page's command to write: this name, with a number if a file has it."""
    path = first = Path(os.path.abspath(page)).with_name(name)
    number = 1
    while os.path.lexists(path) or path.name == page.name:
        number += 1
        path = first.with_stem(f"{first.stem}-{number}")
    return str(path)


def _as_sources(batch: Sequence[Path]) -> list[Path]:
    """Return sources for `fit`. A folder stands for its files, if the batch has all its images."""
    sources = [p for p in batch if p.is_dir() or is_embeddings_file(p) or is_archive(p)]
    files_by_folder = defaultdict[Path, set[Path]](set)
    for file in filter(is_image, {*batch} - {*sources}):
        files_by_folder[file.parent].add(file)
    for folder, files in sorted(files_by_folder.items()):
        has_others = any(p.is_dir() or is_image(p) for p in entries(folder) if p not in files)
        sources += sorted(files) if has_others else [folder]
    return sources


def write_predictions(
    paths: Sequence[Path],
    fitted: FittedDetector,
    blocks: Iterable[Block],
    page: Callable[[], PageOptions],
) -> Tally:
    """Write each file in the format of its suffix. None appears unless the stream ends well."""
    tally, tables, pages = Tally(), [], []
    with together(), ExitStack() as stack:
        for path in paths:
            kind, file = kind_of(path), stack.enter_context(_text_file(path))
            if kind == ".html":
                pages.append((StreamReview(fitted, page()), file))
            else:
                tables.append(_table_writer(file, kind, Assessment._fields))
        for block in blocks:
            tally.add(block)
            for write in tables:
                write([*block.columns.values()])
            for review, _ in pages:
                review.add(block)
        if tally.images == tally.unreadable:
            raise MisdError(f"none of the {tally.images} images could be read")
        for review, file in pages:
            review.write(file, tally)
    return tally


def write_suspects(
    path: Path, fitted: FittedDetector, report: LabelReport, page: Callable[[], PageOptions]
) -> None:
    kind = kind_of(path)
    with _text_file(path) as file:
        if kind == ".html":
            write_suspects_page(file, fitted, report, page())
        else:
            _table_writer(file, kind, Suspect._fields)([*zip(*report.suspects, strict=True)])


def write_operating_points(path: Path, fitted: FittedDetector) -> None:
    kind = kind_of(path, POINT_KINDS)
    if kind in (".png", ".pdf"):
        plot_operating_points(fitted.calibrated, path)
        return
    with _text_file(path) as file:
        _table_writer(file, kind, OperatingPoint._fields)(
            [*zip(*operating_points(fitted.calibrated), strict=True)]
        )


@contextmanager
def _text_file(path: Path) -> Iterator[IO[str]]:
    with (
        atomic(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        yield file


def _table_writer(
    file: IO[str], kind: str, names: Sequence[str]
) -> Callable[[Sequence[Sequence[Any]]], object]:
    """Return a function that takes rows as columns, and appends them to the file.

    It formats each class name once. The csv module would take as long as the model.
    """
    line: Callable[[Sequence[str]], str]
    if kind == ".csv":
        line, format_cell = ",".join, _csv_cell
        file.write(f"{line(names)}\n")
    else:
        template = "{" + ", ".join(f'"{name}": %s' for name in names) + "}"
        line, format_cell = template.__mod__, _json_cell
    cached = {name: lru_cache(maxsize=1 << 14)(format_cell) for name in names}

    def formatted(name: str, cells: Sequence[Any]) -> Iterable[Any]:
        if name == "confidence" and None not in cells:
            return map(repr, cells)
        if (
            name == "path"
            and kind == ".csv"
            and not _NEEDS_ESCAPING.search("\0" + "\0".join(cells))
        ):
            return cells
        return map(format_cell if name == "path" else cached[name], cells)

    def write(columns: Sequence[Sequence[Any]]) -> None:
        rows = zip(*map(formatted, names, columns), strict=True)
        file.write("\n".join([*map(line, rows), ""]))

    return write


def _csv_cell(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return "" if value is None else str(value).lower()
    text = str(inert("|".join(map(str, value)) if isinstance(value, tuple) else value))
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _json_cell(value: Any) -> str:
    return (
        encode_basestring(value)
        if isinstance(value, str)
        else json.dumps(value, ensure_ascii=False)
    )
