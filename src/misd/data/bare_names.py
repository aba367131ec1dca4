"""Find the images of a table that gives names without a suffix or a folder, as Kaggle's do."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from misd.data.image_files import entries, has_image_suffix
from misd.data.splits import is_test_split, split_words
from misd.errors import MisdError, warn

Held = dict[Path, set[str]]
"""The wanted names that each folder holds."""


def with_suffixes(paths: Collection[Path]) -> dict[Path, Path]:
    """For each path that names one image but for its suffix, that image."""
    listings = {folder: _images(folder) for folder in {path.parent for path in paths}}
    matches = {path: listings[path.parent].get(path.name, []) for path in paths}
    if twins := next((files for files in matches.values() if len(files) > 1), None):
        raise MisdError(f"a row could mean {twins[0]} or {twins[1]}; give the names their suffixes")
    return {path: files[0] for path, files in matches.items() if files}


def folders_of(names: Collection[str], table: Path, split: str) -> dict[str, Path]:
    """Where near the table each image is, if most are."""
    held = {f: found for f in _below(table.parent, 2) if (found := _images(f).keys() & names)}
    if _overlap(held):  # train/ and test/ often number their images alike
        held = _of_split(held, names, table, split)
    if _overlap(held):
        best, second = sorted(held, key=lambda folder: -len(held[folder]))[:2]
        if len(held[best]) == len(held[second]):
            raise MisdError(
                f"the images of {table} could be those in {best} or in {second}; start each path "
                "with its folder, or move the table there"
            )
        held = {best: held[best]}
    places = {name: folder for folder, found in held.items() for name in found}
    return places if 2 * len(places) > len(names) else {}


def _overlap(held: Held) -> bool:
    return sum(map(len, held.values())) > len(set().union(*held.values()))


def _of_split(held: Held, names: Collection[str], table: Path, split: str) -> Held:
    wanted = split_words(split or table.stem)
    words = {folder: split_words(str(folder.relative_to(table.parent))) for folder in held}
    tests = {folder for folder in held if any(map(is_test_split, words[folder]))}
    for folders in (
        [folder for folder in held if wanted and wanted[0] in words[folder]],
        [f for f in held if words[f] and (f in tests) == any(map(is_test_split, wanted))],
    ):
        if 2 * len(set().union(*(held[folder] for folder in folders))) > len(names):
            if not wanted and tests:
                warn(
                    f"the images of {table} are taken from {folders[0]}, though {min(tests)} has "
                    "such names too; to change that, start each path with its folder"
                )
            return {folder: held[folder] for folder in folders}
    return held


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
