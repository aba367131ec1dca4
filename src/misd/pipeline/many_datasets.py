"""The datasets of one `misd benchmark`: what a name stands for, and what results call each."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from misd.datasets import shipped
from misd.embeddings import Embeddings
from misd.inputs.image_files import holds_images

SHIPPED = "shipped"
Source = TypeVar("Source")


def expanded(sources: Iterable[Source]) -> list[Source | str]:
    """The word `shipped` and a folder of embeddings files give those files. Each stands once."""
    found: dict[object, Source | str] = {}
    for source in sources:
        if isinstance(source, str | os.PathLike):
            for each in _files_of(os.fsdecode(source)):
                found.setdefault(Path(each).resolve(), each)
        else:
            found[id(source)] = source
    return [*found.values()]


def _files_of(name: str) -> list[str]:
    folder = Path(name)
    if name == SHIPPED and not folder.exists():
        return [str(shipped.cell_file(cell)) for cell in shipped.cells()]
    files = sorted(folder.glob("[!.]*.npz")) if folder.is_dir() else []
    return [str(file) for file in files] if files and not _has_images(folder) else [name]


def _has_images(folder: Path) -> bool:
    return any(folder.rglob("*.parquet")) or holds_images(folder)


def distinct_names(datasets: Sequence[Embeddings], origins: Sequence[object]) -> list[str]:
    """Two of one name and backbone are told apart by their paths, or else by their places."""
    counts = Counter((data.backbone, data.dataset) for data in datasets)
    return [
        data.dataset
        if counts[data.backbone, data.dataset] == 1
        else f"{data.dataset} ({origin if isinstance(origin, str) else place})"
        for place, (data, origin) in enumerate(zip(datasets, origins, strict=True), 1)
    ]
