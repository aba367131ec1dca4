"""The benchmark on one dataset, with no DVC project and no checkout."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from misd.arrays import Ints
from misd.benchmark.evaluation import PROTOCOLS_OF_TABLE, metrics_table
from misd.benchmark.fitting import Entrant, announce, fit_seed
from misd.benchmark.foreign import load_foreign, mixture
from misd.benchmark.protocols import PROTOCOLS, draw_ranks
from misd.benchmark.results import About, CellInfo, MethodInfo, Results
from misd.benchmark.runs import Run
from misd.classifier import Images
from misd.embeddings import NO_CLASS, Embeddings
from misd.errors import MisdError, unknown
from misd.experiments.analyses import ANALYSES, Analysis, Study, analyse
from misd.kit.registry import find_method, short_name
from misd.runtime.defaults import DEFAULT_METHODS
from misd.runtime.parallel import run_all
from misd.runtime.progress import progress
from misd.storage.files import PathLike, write_csv

_RESAMPLES = 1000
_WITHOUT_CLASSIFIER = (
    "nearest-neighbours-classifier",
    "linear-probe-classifier",
    "shot-classifier",
)
Foreign = PathLike | Images


def run_benchmark(
    embeddings: Embeddings | PathLike,
    out: PathLike | None = None,
    *,
    methods: Sequence[str] | None = None,
    shots: Sequence[int] = (16,),
    seeds: int = 5,
    open_vocabulary: bool = False,
    report: bool = True,
    protocol: str = "standard",
    foreign: Sequence[Foreign] | Foreign = (),
) -> pd.DataFrame:
    """One row a run and subset. With `out`, also write metrics.csv and the report there.

    `open_vocabulary` is short for that protocol. A method that fails is named in a warning, and
    its rows have the status `failed`. `foreign` names embeddings files whose test images join the
    test set, and implies the protocol `foreign-images`. The default `methods` audit the
    classifier's answers or, where the data have no classifier, give their own.
    """
    files = [foreign] if isinstance(foreign, str | os.PathLike | Images) else list(foreign)
    entrants = check_grid(DEFAULT_METHODS if methods is None else methods, shots, seeds)
    protocol = check_protocol(protocol, open_vocabulary, bool(files))
    if out is not None:
        check_folder(Path(out))
    data = embeddings if isinstance(embeddings, Embeddings) else Embeddings.load(embeddings)
    if methods is None and not data.test.has_logits:
        entrants = check_grid(_WITHOUT_CLASSIFIER, shots, seeds)
    schedule, ranks = [(protocol, k) for k in sorted(set(shots))], draw_ranks(data, seeds)
    sets = [each if isinstance(each, Images) else load_foreign(each, data) for each in files]
    joining = mixture(data, sets)
    if PROTOCOLS[protocol].foreign and not (joining or NO_CLASS in data.test_labels):
        raise MisdError(
            f"{protocol} needs images of no known class; name some with --foreign, or give test "
            "rows the label -1"
        )
    fit = partial(_fit, data, joining, schedule)
    jobs = [partial(fit, each, ranks[seed], seed) for each in entrants for seed in range(seeds)]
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


def check_protocol(name: str, open_vocabulary: bool = False, foreign: bool = False) -> str:
    if name not in PROTOCOLS:
        raise unknown("protocol", name, PROTOCOLS)
    for implied in ["open-vocabulary"] * open_vocabulary + ["foreign-images"] * foreign:
        if name not in ("standard", implied):
            raise MisdError(f"the protocol is either {name} or {implied}; name one")
        name = implied
    return name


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
    data: Embeddings,
    foreign: Images | None,
    schedule: list[tuple[str, int]],
    entrant: Entrant,
    ranks: Ints,
    seed: int,
) -> list[Run]:
    # On copies, so that what the fit caches is not sent to workers with the next job.
    return fit_seed(entrant, replace(data), ranks, seed, schedule, foreign and foreign[:])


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
