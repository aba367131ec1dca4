"""Find the images of a table that gives names without a suffix or a folder, as Kaggle's do."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from misd.errors import MisdError
from misd.inputs.image_files import entries, has_image_suffix
from misd.inputs.splits import is_split, is_test_split


def with_suffixes(paths: Collection[Path]) -> dict[Path, Path]:
    """For each path that names one image but for its suffix, that image."""
    listings = {folder: _images(folder) for folder in {path.parent for path in paths}}
    matches = {path: listings[path.parent].get(path.name, []) for path in paths}
    if twins := next((files for files in matches.values() if len(files) > 1), None):
        raise MisdError(f"a row could mean {twins[0]} or {twins[1]}; give the names their suffixes")
    return {path: files[0] for path, files in matches.items() if files}


def folder_of(names: Collection[str], table: Path, split: str) -> Path | None:
    """The one folder near the table that holds most of these images."""
    counts = {folder: len(_images(folder).keys() & names) for folder in _below(table.parent, 2)}
    most = max(counts.values(), default=0)
    best = [folder for folder, count in counts.items() if count == most and 2 * most > len(names)]
    if len(best) > 1:  # train/ and test/ often number their images alike
        wants_test = is_test_split(split) if split else "test" in table.stem.lower()
        best = [f for f in best if _is_of_split(f.relative_to(table.parent), wants_test)] or best
    if len(best) > 1:
        raise MisdError(
            f"the images of {table} could be those in {best[0]} or in {best[1]}; start each path "
            "with its folder, or move the table there"
        )
    return best[0] if best else None


def _is_of_split(folder: Path, test: bool) -> bool:
    return any(is_split(part) and is_test_split(part) == test for part in folder.parts)


def _images(folder: Path) -> dict[str, list[Path]]:
    """By name, and by name less the suffix."""
    found: dict[str, list[Path]] = {}
    for path in filter(has_image_suffix, _listed(folder)):
        for name in (path.name, path.stem):
            found.setdefault(name, []).append(path)
    return found


def _below(folder: Path, depth: int) -> Iterator[Path]:
    for path in _listed(folder) if depth else ():
        if not has_image_suffix(path) and path.is_dir():
            yield path
            yield from _below(path, depth - 1)


def _listed(folder: Path) -> list[Path]:
    with suppress(OSError, ValueError):  # a row can name anything
        return entries(folder)
    return []
