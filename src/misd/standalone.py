"""The benchmark on one dataset, with no DVC project and no checkout."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from misd.arrays import Ints
from misd.benchmark.evaluation import metrics_table
from misd.benchmark.fitting import Entrant, announce, fit_seed
from misd.benchmark.protocols import draw_ranks
from misd.benchmark.runs import Run
from misd.defaults import DEFAULT_METHODS
from misd.embeddings import Embeddings
from misd.errors import MisdError
from misd.experiments.analyses import ANALYSES, Study, analyse
from misd.files import PathLike, write_csv
from misd.parallel import run_all
from misd.progress import progress
from misd.registry import find_method, short_name
from misd.results import About, CellInfo, MethodInfo, Results

_ANALYSED = [name for analysis in ANALYSES if analysis.standalone for name in analysis.files]
_CSV_FILES = [f"{name}.csv" for name in ("open_vocabulary", *_ANALYSED)]
_RESAMPLES = 1000


def run_benchmark(
    embeddings: Embeddings | PathLike,
    out: PathLike | None = None,
    *,
    methods: Sequence[str] = DEFAULT_METHODS,
    shots: Sequence[int] = (16,),
    seeds: int = 5,
    open_vocabulary: bool = False,
    report: bool = True,
) -> pd.DataFrame:
    """One row a run and subset. With `out`, also write metrics.csv and the report there.

    A method that fails is named in a warning, and its rows have the status `failed`.
    """
    entrants = check_grid(methods, shots, seeds)
    if out is not None:
        check_folder(Path(out))
    data = embeddings if isinstance(embeddings, Embeddings) else Embeddings.load(embeddings)
    protocol = "open-vocabulary" if open_vocabulary else "standard"
    schedule, ranks = [(protocol, k) for k in sorted(set(shots))], draw_ranks(data, seeds)
    jobs = [partial(_fit, e, data, ranks[s], s, schedule) for e in entrants for s in range(seeds)]
    runs: list[Run] = []
    with progress(len(jobs), "fitting", "seeds") as bar:
        for of_seed in run_all(jobs):
            runs += of_seed
            bar.update()
    announce(runs)
    metrics = metrics_table(runs)
    if out is not None:
        about = About(
            profile=data.dataset,
            cells=[CellInfo.of(data)],
            methods=[_method_info(entrant) for entrant in entrants],
            shots=sorted(set(shots)),
            main_shots=16 if 16 in shots else max(shots),
            seeds=seeds,
            resamples=_RESAMPLES,
        )
        tables = {"metrics": metrics, "open_vocabulary": metrics if open_vocabulary else None}
        _write(Path(out), about, tables, runs, data, report)
    return metrics


def check_grid(methods: Sequence[str], shots: Sequence[int], seeds: int) -> list[Entrant]:
    if not shots or min(shots) < 1 or seeds < 1:
        raise MisdError("shots and seeds must be whole numbers from 1")
    if not methods:
        raise MisdError("name at least one method, such as zero-shot")
    entrants = [Entrant(short_name(name), name) for name in dict.fromkeys(methods)]
    for index, entrant in enumerate(entrants):
        find_method(entrant.use)
        if entrant.name in [other.name for other in entrants[:index]]:
            raise MisdError(f"two methods would both be called {entrant.name}; rename one's file")
    return entrants


def check_folder(folder: Path) -> None:
    """An earlier benchmark is replaced. Other files of the same names are not ours to replace."""
    with suppress(MisdError):
        about = Results.load(folder).about
        if not (about.versions or about.all_code):  # only the pipeline records its code
            return
    for name in ("provenance.json", "report.html", "report.md", "tables", "figures", *_CSV_FILES):
        if (folder / name).exists():
            raise MisdError(f"{folder / name} is not from misd benchmark; choose another folder")


def _fit(
    entrant: Entrant, data: Embeddings, ranks: Ints, seed: int, schedule: list[tuple[str, int]]
) -> list[Run]:
    # On a copy, so that what the fit caches is not sent to workers with the next job.
    return fit_seed(entrant, replace(data), ranks, seed, schedule)


def _method_info(entrant: Entrant) -> MethodInfo:
    return MethodInfo.of(entrant.name, find_method(entrant.use), group="paper")


def _write(
    folder: Path,
    about: About,
    tables: dict[str, pd.DataFrame | None],
    runs: list[Run],
    data: Embeddings,
    report: bool,
) -> None:
    from misd.report.build import remove_report, write_everything

    with suppress(MisdError):  # an earlier run's tables must not pass for this one's
        remove_report(Results.load(folder), folder)
    about.save(folder)
    study = Study(about, runs if report else [], {(data.backbone, data.dataset): data.class_names})
    for name, table in (tables | analyse(study, lambda analysis: analysis.standalone)).items():
        _replace(folder / f"{name}.csv", table)
    if report:
        write_everything(Results.load(folder), folder)


def _replace(path: Path, table: pd.DataFrame | None) -> None:
    if table is None or table.empty:
        path.unlink(missing_ok=True)
    else:
        write_csv(path, table)
