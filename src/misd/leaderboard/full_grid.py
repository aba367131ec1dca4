"""`misd leaderboard`: every method under every protocol, as a folder's grid.yaml lists them."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from misd.benchmark.foreign import from_other_cells
from misd.benchmark.grid import Grid, load
from misd.benchmark.results import About, CellInfo
from misd.benchmark.runner import Dataset, fit_methods
from misd.data.catalog import catalog, ready_made_cells, shipped
from misd.data.catalog.ready_made import ready_made
from misd.data.sampling import draw_ranks
from misd.embeddings import Embeddings
from misd.errors import unknown
from misd.leaderboard.datasets import distinct_names
from misd.leaderboard.run import check_folder, write_folder
from misd.storage.files import local_copy


class LeaderboardGrid(Grid):
    embeddings: Annotated[list[str], Field(min_length=1)]


def run_leaderboard(folder: Path, refit: bool = False) -> None:
    grid = load(LeaderboardGrid, folder / "grid.yaml")
    check_folder(folder)
    specs = [grid.spec(name) for name in grid.methods]
    cells = [_embeddings(name) for name in grid.embeddings]
    datasets = [
        Dataset(name, data, draw_ranks(data, grid.seeds), from_other_cells(data, cells))
        for name, data in zip(distinct_names(cells, grid.embeddings), cells, strict=True)
    ]
    work = [(each, spec, grid.schedule(spec.name)) for each in datasets for spec in specs]
    runs = fit_methods(work, folder, refit)
    infos = [CellInfo.of(each.data, each.name) for each in datasets]
    write_folder(folder, About(name="leaderboard", cells=infos, **grid.about()), datasets, runs)


def _embeddings(name: str) -> Embeddings:
    if name.endswith(".npz"):
        return Embeddings.load(name)
    if name in ready_made_cells():
        backbone, dataset = ready_made_cells()[name]
        has_one_backbone = len(catalog()[dataset].ready_made) == 1
        copy = local_copy(name) or (local_copy(dataset) if has_one_backbone else None)
        return ready_made(backbone, dataset, copy)
    if name not in shipped.cells():
        raise unknown("embeddings", name, [*shipped.cells(), *ready_made_cells(), "FILE.npz"])
    return Embeddings.load(shipped.cell_file(name))
