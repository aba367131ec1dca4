"""The benchmark on one dataset, with no DVC project and no checkout."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from misd.arrays import Ints
from misd.benchmark.evaluation import PROTOCOLS_OF_TABLE, metrics_table
from misd.benchmark.fitting import Entrant, announce, fit_seed
from misd.benchmark.protocols import PROTOCOLS, draw_ranks
from misd.benchmark.results import About, CellInfo, MethodInfo, Results
from misd.benchmark.runs import Run
from misd.embeddings import Embeddings
from misd.errors import MisdError, unknown
from misd.experiments.analyses import ANALYSES, Analysis, Study, analyse
from misd.kit.registry import find_method, short_name
from misd.runtime.defaults import DEFAULT_METHODS
from misd.runtime.parallel import run_all
from misd.runtime.progress import progress
from misd.storage.files import PathLike, write_csv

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
    protocol: str = "standard",
) -> pd.DataFrame:
    """One row a run and subset. With `out`, also write metrics.csv and the report there.

    `open_vocabulary` is short for that protocol. A method that fails is named in a warning, and
    its rows have the status `failed`.
    """
    entrants, protocol = (
        check_grid(methods, shots, seeds),
        check_protocol(protocol, open_vocabulary),
    )
    if out is not None:
        check_folder(Path(out))
    data = embeddings if isinstance(embeddings, Embeddings) else Embeddings.load(embeddings)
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
            methods=[MethodInfo.of(e.name, find_method(e.use), "paper") for e in entrants],
            shots=sorted(set(shots)),
            main_shots=16 if 16 in shots else max(shots),
            seeds=seeds,
            resamples=_RESAMPLES,
        )
        study = Study(about, runs, {(data.backbone, data.dataset): data.class_names})
        _write(Path(out), study, metrics, report)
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


def check_protocol(name: str, open_vocabulary: bool = False) -> str:
    if name not in PROTOCOLS:
        raise unknown("protocol", name, PROTOCOLS)
    if open_vocabulary and name not in ("standard", "open-vocabulary"):
        raise MisdError(f"the protocol is either {name} or open-vocabulary; name one")
    return "open-vocabulary" if open_vocabulary else name


def check_folder(folder: Path) -> None:
    """An earlier benchmark is replaced. Other files of the same names are not ours to replace."""
    with suppress(MisdError):
        about = Results.load(folder).about
        if not (about.versions or about.all_code):  # only the pipeline records its code
            return
    tables = [f"{name}.csv" for name in _files() if name != "metrics"]
    for name in ("provenance.json", "report.html", "report.md", "tables", "figures", *tables):
        if (folder / name).exists():
            raise MisdError(f"{folder / name} is not from misd benchmark; choose another folder")


def _fit(
    entrant: Entrant, data: Embeddings, ranks: Ints, seed: int, schedule: list[tuple[str, int]]
) -> list[Run]:
    # On a copy, so that what the fit caches is not sent to workers with the next job.
    return fit_seed(entrant, replace(data), ranks, seed, schedule)


def _is_possible(analysis: Analysis) -> bool:
    return not (analysis.pipeline_only or analysis.experiment)


def _files() -> list[str]:
    return [name for each in filter(_is_possible, ANALYSES) for name in each.files]


def _write(folder: Path, study: Study, metrics: pd.DataFrame, report: bool) -> None:
    from misd.report.build import remove_report, write_everything

    with suppress(MisdError):  # an earlier run's tables must not pass for this one's
        remove_report(Results.load(folder), folder)
    study.about.save(folder)
    wanted = [a for a in ANALYSES if _is_possible(a) and a.files[0] not in PROTOCOLS_OF_TABLE]
    tables = analyse(study, wanted.__contains__) if report else {}
    tables |= dict.fromkeys(("metrics", PROTOCOLS[study.runs[0].protocol].table), metrics)
    for name in _files():
        if len(tables.get(name, ())):
            write_csv(folder / f"{name}.csv", tables[name])
        else:
            (folder / f"{name}.csv").unlink(missing_ok=True)
    if report:
        write_everything(Results.load(folder), folder)
