"""Read and write what passes between stages. They follow the configured grid, never a glob."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from misd.archive import read_archive, write_archive
from misd.arrays import Ints
from misd.benchmark.fitting import announce
from misd.benchmark.runs import Run, load_runs, save_runs
from misd.embeddings import Embeddings
from misd.messages import say
from misd.parallel import run_all
from misd.pipeline.layout import Layout
from misd.pipeline.stage import Plan
from misd.pipeline.stamps import Stamp
from misd.progress import progress

SHOTS_FORMAT_VERSION = 1
SeedFit = Callable[[Embeddings, Ints, int], list[Run]]


def save_ranks(path: Path, ranks: Ints) -> None:
    write_archive(path, {"ranks": ranks}, SHOTS_FORMAT_VERSION)


def load_ranks(path: Path) -> Ints:
    return read_archive(path, SHOTS_FORMAT_VERSION)["ranks"]


def fitted_runs(plan: Plan, layout: Layout) -> list[Run]:
    paths = (layout.scores(method, cell) for cell in plan["cells"] for method in plan["methods"])
    return [run for path in paths for run in load_runs(path)]


def experiment_runs(experiment: str, cells: Iterable[str], layout: Layout) -> list[Run]:
    return [run for cell in cells for run in load_runs(layout.experiment_scores(experiment, cell))]


def _fit_from_files(fit: SeedFit, embeddings: Path, shots: Path, seed: int) -> list[Run]:
    return fit(Embeddings.load(embeddings), load_ranks(shots)[seed], seed)


def fit_cells(
    fit: SeedFit, plan: Plan, layout: Layout, output: Callable[[str], Path], title: str
) -> None:
    """Call `fit` for each seed of each cell whose scores are not fresh."""
    settings = {key: value for key, value in plan.items() if key != "cells"}
    # Absolute, since a cluster's workers start in other folders.
    inputs = {
        cell: (layout.embeddings(cell).absolute(), layout.shots(cell).absolute())
        for cell in plan["cells"]
    }
    stamps = {cell: Stamp(output(cell), settings, paths) for cell, paths in inputs.items()}
    stale = [cell for cell, stamp in stamps.items() if not stamp.is_fresh()]
    seeds: Sequence[int] = range(plan["seeds"])
    results = run_all([partial(_fit_from_files, fit, *inputs[c], s) for c in stale for s in seeds])
    with progress(len(stale), title, "datasets") as bar:
        for cell in stale:
            runs = [run for of_seed in islice(results, len(seeds)) for run in of_seed]
            save_runs(output(cell), sorted(runs, key=lambda run: run.shots))
            announce(runs)
            if all(run.status != "failed" for run in runs):
                stamps[cell].write()
            elif stage := os.environ.get("DVC_STAGE"):
                say(f"to try the failed fits again: dvc repro --force --single-item {stage}")
            bar.update()
    next(results, None)  # lets the workers close
