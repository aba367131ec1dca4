"""Which folders are splits and which are classes, as public datasets lay them out."""

import re
from itertools import permutations
from pathlib import Path

from misd.data.image_files import entries
from misd.data.splits import are_twin_splits, is_split, is_test_split, split_words

METADATA = ("metadata.csv", "metadata.jsonl")
_MOST_SPLITS = 10
_NO_CLASS_FOLDER = re.compile(r"images?|imgs?|unknown|unlabell?ed", re.I)


def splits_among(folders: list[Path]) -> dict[Path, str]:
    """Empty where the folders are classes."""
    named = {path: path.name for path in folders if is_split(path.name)}
    hinted = [path for path in folders if path not in named and split_words(path.name)]
    for pool, test in permutations(hinted[:_MOST_SPLITS], 2):
        if are_twin_splits(pool.name, test.name):
            named |= {pool: "train", test: "test"}
    # A lone `train` among other folders is a class of vehicles, unless it holds classes itself.
    return named if len(named) == len(folders) or any(map(_holds_classes, named)) else {}


def _holds_classes(folder: Path) -> bool:
    listed = entries(folder)
    if listed == [folder / folder.name] and listed[0].is_dir():  # as archives unpack
        listed = entries(listed[0])
    return sum(path.is_dir() for path in listed) > 1 or any(p.name in METADATA for p in listed)


def is_unlabelled(folders: list[Path]) -> bool:
    """Of those in a split. Loaders that need a class get one such as `test/unknown`."""
    return len(folders) == 1 and bool(_NO_CLASS_FOLDER.fullmatch(folders[0].name))


def held_out_folders(folder: Path) -> list[Path]:
    """A class may hold its own `train/` and `test/`."""
    inside = [path for path in entries(folder) if is_split(path.name) and path.is_dir()]
    return [path for path in inside if len(inside) > 1 and is_test_split(path.name)]
