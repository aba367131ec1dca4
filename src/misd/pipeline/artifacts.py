"""Read and write what passes between stages. They follow the configured grid, never a glob."""

import os
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path

from misd.arrays import Ints
from misd.benchmark.fitting import announce
from misd.benchmark.foreign import load_foreign
from misd.benchmark.runs import Run, save_runs
from misd.embeddings import FORMAT_VERSION, Embeddings
from misd.pipeline.layout import Layout
from misd.pipeline.stage import Plan
from misd.pipeline.stamps import stale
from misd.runtime.messages import say
from misd.runtime.parallel import run_all
from misd.runtime.progress import progress
from misd.storage.archive import read_archive, write_archive

SHOTS_FORMAT_VERSION = 1
SeedFit = Callable[..., list[Run]]
"""Of embeddings, ranks and a seed. Where its plan says `foreign`, it may be given those too."""


def save_ranks(path: Path, ranks: Ints) -> None:
    write_archive(path, {"ranks": ranks}, SHOTS_FORMAT_VERSION)


def load_ranks(path: Path) -> Ints:
    return read_archive(path, SHOTS_FORMAT_VERSION)["ranks"]


@lru_cache(maxsize=1)
def _loaded(path: Path, _changed: int) -> Embeddings:
    """The seeds of a cell share its logits."""
    return Embeddings.load(path)


def _fit_from_files(
    fit: SeedFit, seed: int, embeddings: Path, shots: Path, foreign: Path | None = None
) -> list[Run]:
    data = _loaded(embeddings, embeddings.stat().st_mtime_ns)
    more = {"foreign": load_foreign(foreign, data)} if foreign else {}
    return fit(data, load_ranks(shots)[seed], seed, **more)


def _class_count(embeddings: Path) -> int:
    return len(read_archive(embeddings, FORMAT_VERSION, ["class_names"])["class_names"])


def fit_cells(
    fit: SeedFit, plan: Plan, layout: Layout, output: Callable[[str], Path], title: str
) -> None:
    """Call `fit` for each seed of each cell whose scores are not fresh."""
    settings = {key: value for key, value in plan.items() if key not in ("profile", "cells")}

    def inputs(cell: str) -> list[Path]:
        paths = layout.absolute()
        joined = bool(plan.get("foreign")) and paths.foreign(cell).exists()
        return [paths.embeddings(cell), paths.shots(cell), *[paths.foreign(cell)] * joined]

    stamps = stale(output, dict.fromkeys(plan["cells"], settings), inputs)
    # The quickest first, since it may run alone. Then the slowest, so no core idles at the end.
    cells, seeds = sorted(stamps, key=lambda c: _class_count(inputs(c)[0])), range(plan["seeds"])
    cells = cells[:1] + cells[:0:-1]
    results = run_all([partial(_fit_from_files, fit, s, *inputs(c)) for c in cells for s in seeds])
    with progress(len(cells), title, "cells") as bar:
        for cell in cells:
            runs = [run for of_seed in islice(results, len(seeds)) for run in of_seed]
            save_runs(output(cell), sorted(runs, key=lambda run: run.shots))
            announce(runs)
            if all(run.status != "failed" for run in runs):
                stamps[cell].write()
            elif stage := os.environ.get("DVC_STAGE"):
                say(f"to try the failed fits again: dvc repro --force --single-item {stage}")
            bar.update()
    next(results, None)  # lets the workers close
