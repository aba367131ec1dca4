"""The fits of `misd benchmark`: those that its folder does not hold yet, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

from threadpoolctl import threadpool_limits

from misd.arrays import Ints
from misd.benchmark.fitting import Entrant, fit_seed
from misd.benchmark.protocols import draw_ranks
from misd.benchmark.runs import Run
from misd.classifier import Images
from misd.embeddings import Embeddings
from misd.kit.registry import find_method
from misd.pipeline.code_digest import forget_files
from misd.pipeline.kept_runs import KeptRuns
from misd.runtime.messages import say
from misd.runtime.parallel import run_all
from misd.runtime.progress import progress


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    """In the results. A fit is told the one that the embeddings have."""
    data: Embeddings
    foreign: Images | None


@dataclass(frozen=True)
class Grid:
    entrants: Sequence[Entrant]
    protocol: str
    shots: Sequence[int]
    seeds: int


def fit_all(datasets: Sequence[Dataset], grid: Grid, out: Path | None, refit: bool) -> list[Run]:
    """In the order of the grid. With `out`, each run is kept there as soon as it is done."""
    forget_files()  # they may have been edited since this process last called
    kinds = {entrant.name: find_method(entrant.use) for entrant in grid.entrants}
    runs: dict[tuple[int, str, int, int], Run | None] = {}
    jobs, places = [], []
    for index, dataset in enumerate(datasets):
        data, ranks = dataset.data, draw_ranks(dataset.data, grid.seeds)
        for entrant in grid.entrants:
            cell, name = (data.backbone, dataset.name), entrant.name
            kept = out and KeptRuns(out, cell, name, kinds[name], data, dataset.foreign)
            for seed, shots in product(range(grid.seeds), grid.shots):
                found = kept.find(grid.protocol, shots, seed) if kept and not refit else None
                runs[index, name, seed, shots] = found
            for seed in range(grid.seeds):
                if left := [
                    (grid.protocol, k) for k in grid.shots if not runs[index, name, seed, k]
                ]:
                    jobs.append(partial(_fit, dataset, left, entrant, ranks[seed], seed))
                    places.append((index, kept))
    if done := sum(run is not None for run in runs.values()):
        say(f"{done} of {len(runs)} runs are kept from an earlier call; --refit fits them anew")
    here = any(entrant.debug for entrant in grid.entrants)
    results = map(_here, jobs) if here else run_all(jobs)
    with progress(len(jobs), "fitting", "seeds") as bar:
        for of_seed, (index, kept) in zip(results, places, strict=True):
            for run in of_seed:
                runs[index, run.method, run.seed, run.shots] = run
                if kept:
                    kept.keep(run)
            bar.update()
    return [run for run in runs.values() if run]


def _here(job: partial[list[Run]]) -> list[Run]:
    with threadpool_limits(1):
        return job()


def _fit(
    dataset: Dataset, schedule: list[tuple[str, int]], entrant: Entrant, ranks: Ints, seed: int
) -> list[Run]:
    # On copies, so that what the fit caches is not sent to workers with the next job.
    data, foreign = replace(dataset.data), dataset.foreign and dataset.foreign[:]
    runs = fit_seed(entrant, data, ranks, seed, schedule, foreign)
    return [replace(run, dataset=dataset.name) for run in runs]
