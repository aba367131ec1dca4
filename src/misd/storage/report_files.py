"""Find the files of a folder's last report, which the next one removes or sets aside."""

from collections import Counter
from pathlib import Path

from misd.storage.written import from_earlier_release, listed_in


def report_files(folder: Path) -> list[Path]:
    """Return the report's pages, and the tables and figures that belong to them."""
    pages, listed = [folder / "report.md", folder / "report.html"], listed_in(folder)
    own = [path for path in _held_in(folder) if path.relative_to(folder).as_posix() in listed]
    earlier = earlier_tables_and_figures(folder) if from_earlier_release(pages) else []
    return [*pages, *own, *earlier]


def earlier_tables_and_figures(folder: Path) -> list[Path]:
    """Return the tables and figures that a release without checksums may have written.

    It wrote each in several formats, so a file that stands alone is the user's.
    """
    held = _held_in(folder)
    formats = Counter(path.with_suffix("") for path in held)
    return [path for path in held if formats[path.with_suffix("")] > 1]


def _held_in(folder: Path) -> list[Path]:
    return sorted(filter(Path.is_file, [*folder.glob("tables/*"), *folder.glob("figures/*")]))
