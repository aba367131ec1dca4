"""Start from nothing: a page of the first images worth labelling."""

from pathlib import Path

from misd.detector.assessing import assess_blocks
from misd.detector.detector import Detector
from misd.detector.outputs import output
from misd.detector.sources import read_source, stacked
from misd.errors import MisdError
from misd.storage.files import PathLike

_A_CLASS, _FEWEST, _MOST, _ROWS_A_BLOCK = 8, 50, 1000, 1024


def write_first_picks(
    detector: Detector, location: PathLike, page: Path, count: int | None
) -> tuple[int, int]:
    """`detector` is fitted without labels, to suggest them. Returns the images picked, and all."""
    if page.suffix.lower() != ".html":
        raise MisdError(f"{page} must end in .html, since it is a page to label in")
    (source := read_source(location)).unlabel()
    fitted = detector.fit_sources(source).fitted
    classes, view = len(fitted.subject.classes), fitted.sees
    count = count or min(max(_A_CLASS * classes, _FEWEST), _MOST)
    blocks = (
        stacked(source.rows[start:][:_ROWS_A_BLOCK], view.width, view.takes_logits * classes)
        for start in range(0, len(source.rows), _ROWS_A_BLOCK)
    )
    with output(page, fitted, count, first_labels=True) as write:
        for row, seen in zip(source.rows, assess_blocks(fitted, blocks), strict=True):
            write(seen.row._replace(path=row.name), seen.vector)
    return min(count, len(source.rows)), len(source.rows)
