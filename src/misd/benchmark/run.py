"""The benchmark on any datasets, with no DVC project and no checkout."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from misd.benchmark.about import About, CellInfo, MethodInfo
from misd.benchmark.chance import dataset_mistakes, score_mistakes
from misd.benchmark.evaluation import Tables, metrics_table
from misd.benchmark.fitting import Dataset
from misd.benchmark.foreign import from_other_cells, load_foreign, mixture
from misd.benchmark.measuring import RESULT_TABLES, measure_benchmark
from misd.benchmark.protocols import PROTOCOLS
from misd.benchmark.results import Results, save_results
from misd.benchmark.runner import fit_methods
from misd.benchmark.runs import Run
from misd.benchmark.scores_file import NAME as SCORES_FILE
from misd.benchmark.scores_file import write_scores
from misd.benchmark.shifts import (
    Shift,
    Shifted,
    load_shift,
    with_distinct_names,
    without_training_images,
)
from misd.benchmark.shots import draw_shots, row_tables
from misd.benchmark.sources import distinct_names, expanded
from misd.benchmark.specs import MethodLike, MethodSpec, specs_of
from misd.classifier import Images
from misd.datasets.catalog import shipped
from misd.embeddings import NO_CLASS, Embeddings
from misd.errors import MisdError, unknown, warn, without_folders
from misd.kit.registry import built_in_methods, own_title
from misd.runtime.defaults import DEFAULT_METHODS
from misd.storage.files import PathLike, remove, together
from misd.storage.report_files import earlier_tables_and_figures, report_files
from misd.storage.written import check_all_replaceable, from_earlier_release, listed_in

_RESULT_FILES = ["provenance.json", SCORES_FILE, *(f"{name}.csv" for name in RESULT_TABLES)]
_FORMER_FILES = ("leaderboard.csv", "answering.csv")
"""An earlier release wrote these, and they must not pass for new results."""
_IN_EVERY_REPORT = ("tables/main.tex", "tables/main.md", "tables/main.csv")
ALL_SHOTS = "all"
_RESAMPLES = 1000
_WITHOUT_CLASSIFIER = (
    "nearest-neighbours-classifier",
    "linear-probe-classifier",
    "shot-classifier",
)
Foreign = PathLike | Images
Data = Embeddings | PathLike


def run_benchmark(
    embeddings: Data | Sequence[Data] | Mapping[str, Embeddings],
    out: PathLike | None = None,
    *,
    methods: Sequence[MethodLike] | Mapping[str, MethodLike] | None = None,
    shots: Sequence[int | str] = (16,),
    seeds: int = 5,
    report: bool = True,
    protocol: str = "standard",
    foreign: Sequence[Foreign] | Foreign = (),
    shifted: Sequence[Shifted] | Shifted | Callable[[Embeddings], Sequence[Shifted]] = (),
    corruptions: bool = False,
    refit: bool = False,
    debug: bool = False,
    paths: Mapping[Embeddings, Sequence[str]] | None = None,
) -> pd.DataFrame:
    """Compare methods as `misd benchmark` does, and return the rows of `metrics.csv`.

    A method that fails is named in a warning, and its rows have the status `failed`.

    Args:
        embeddings: Embeddings or their files, or a suite such as "shipped" or "fields:clip-b32".
        out: A folder for `metrics.csv` and the report. It also keeps each finished run.
        methods: Names with any settings in brackets, subclasses of `Method`, or their instances.
            A mapping also gives each a name. The default is that of `misd benchmark`.
        shots: The numbers of labelled images per class, or "all".
        seeds: How many times the shots are drawn.
        report: Whether to write tables, figures and the report to `out`.
        protocol: The evaluation protocol.
        foreign: Out-of-distribution images to add to the test set, as embeddings files. This
            implies the protocol `foreign-images`.
        shifted: More test sets with the same classes, or a function from a dataset to them.
        corruptions: Whether to also test on the dataset's shipped corrupted copies.
        refit: Whether to fit again the runs that `out` holds from an earlier call.
        debug: Whether to run in one process, and raise a method's error.
        paths: For any of the embeddings, the files of its training rows and then its test rows.
            `shots.csv` and `test_images.csv` in `out` then name them.
    """
    files = [foreign] if isinstance(foreign, str | os.PathLike | Images) else list(foreign)
    specs = check_grid(DEFAULT_METHODS if methods is None else methods, shots, seeds)
    protocol = check_protocol(protocol, bool(files), bool(shifted or corruptions))
    if out is not None:
        check_folder(Path(out), report=report)
    sources, loaded = _loaded(embeddings)
    if methods is None:
        specs = specs_of(_default_methods(loaded))
    datasets = [
        Dataset(
            name,
            data,
            dict(enumerate(draw_shots(data, seeds))),
            _foreign_for(data, loaded, files, protocol),
            _shifts_for(data, shifted, corruptions),
        )
        for name, data in zip(distinct_names(loaded, sources), loaded, strict=True)
    ]
    every = max(np.bincount(each.data.train_labels + 1)[1:].max(initial=1) for each in datasets)
    counts = sorted({int(every if count == ALL_SHOTS else count) for count in shots})
    schedule = [(protocol, count) for count in counts]
    work = [(each, replace(spec, debug=debug), schedule) for each in datasets for spec in specs]
    runs = fit_methods(work, None if out is None else Path(out), refit or debug)
    metrics = metrics_table(runs)
    about = _about(datasets, specs, counts, int(every) if ALL_SHOTS in shots else None)
    own = [spec.name for spec in specs if not spec.kind.__module__.startswith("misd.methods.")]
    for dataset in datasets:
        about.likely_mistakes += dataset_mistakes(dataset, metrics)
    about.likely_mistakes += score_mistakes(metrics, own)
    for line in about.likely_mistakes:
        warn(line)
    if out is not None:
        tables = {"metrics": metrics} | row_tables(datasets, schedule, paths or {})
        if report:
            names = {each.cell: each.data.class_names for each in datasets}
            tables |= measure_benchmark(runs, metrics, about, names)
        _write_folder(Path(out), about, tables, runs, report)
    return metrics


def shipped_corruptions(data: Embeddings) -> list[Shifted]:
    """Return the corrupted copies of shipped embeddings, after the same images uncorrupted."""
    with suppress(MisdError):  # there is no folder of shipped embeddings
        cell = f"{data.backbone}-{data.dataset}"
        if (files := shipped.corrupted_files(cell)) and shipped.holds(data):
            whole = Embeddings.load(shipped.cell_file(cell))
            clean = shipped.sample(whole, 1, shipped.CORRUPTED_IMAGES)
            return [replace(clean, dataset="uncorrupted"), *files]
    raise MisdError(
        f"corruptions are made from images, and {data.dataset} comes as embeddings; name its "
        "images, or the shipped clip-b32-eurosat.npz or clip-b32-dtd-part.npz"
    )


def _shifts_for(data: Embeddings, shifted: Any, corruptions: bool) -> list[Shift]:
    given = shifted(data) if callable(shifted) else shifted
    others = [*given] if isinstance(given, list | tuple) else [given]
    others += shipped_corruptions(data) if corruptions else []
    shifts = [without_training_images(load_shift(other, data), data) for other in others]
    return with_distinct_names(shifts)


def _loaded(
    given: Data | Sequence[Data] | Mapping[str, Embeddings],
) -> tuple[Sequence[object], list[Embeddings]]:
    """Return where each dataset came from, and its embeddings."""
    if not given:
        raise MisdError("name at least one dataset")
    if isinstance(given, Mapping):
        return [*given], [*given.values()]
    found = expanded([given] if isinstance(given, Embeddings | str | os.PathLike) else given)
    return found, [
        data if isinstance(data, Embeddings) else Embeddings.load(data) for data in found
    ]


def _default_methods(datasets: Sequence[Embeddings]) -> list[str]:
    methods: list[str] = []
    if any(data.test.has_logits for data in datasets):
        methods += DEFAULT_METHODS
    if not all(data.test.has_logits for data in datasets):
        methods += _WITHOUT_CLASSIFIER
    return methods


def _foreign_for(
    data: Embeddings, every: Sequence[Embeddings], files: Sequence[Foreign], protocol: str
) -> Images | None:
    """Return the foreign images that are named, or else the other datasets' test images."""
    if not PROTOCOLS[protocol].foreign:
        return None
    sets = [each if isinstance(each, Images) else load_foreign(each, data) for each in files]
    found = mixture(data, sets) if files else from_other_cells(data, every)
    if not (found or NO_CLASS in data.test_labels):
        raise MisdError(
            f"{protocol} needs images of no known class for {data.dataset}; name some with "
            "--foreign, or give test rows the label -1"
        )
    return found


def _about(
    datasets: Sequence[Dataset],
    specs: Sequence[MethodSpec],
    shots: list[int],
    all_shots: int | None,
) -> About:
    return About(
        name=datasets[0].name if len(datasets) == 1 else f"{len(datasets)} datasets",
        cells=[CellInfo.of(each.data, each.name) for each in datasets],
        methods=_with_distinct_titles([_info(spec) for spec in specs]),
        shots=shots,
        main_shots=16 if 16 in shots else max(shots),
        all_shots=all_shots,
        seeds=len(datasets[0].ranks),
        resamples=_RESAMPLES,
    )


def _info(spec: MethodSpec) -> MethodInfo:
    """Describe a method. The user's own are in the group `added`, which the report is about."""
    is_built_in = spec.use == spec.name and spec.use in built_in_methods()
    info = MethodInfo.of(spec.name, spec.kind, "peer" if is_built_in else "added")
    if title := own_title(spec.kind):
        _, bracket, settings = spec.name.partition("(")
        info.title = f"{title} {bracket}{settings}".strip()
    for key, value in spec.settings.items():
        is_number = isinstance(value, bool | int | float)
        info.settings[key] = value if is_number else without_folders(str(value))
    return info


def _with_distinct_titles(methods: list[MethodInfo]) -> list[MethodInfo]:
    """Show methods that would share a title under their names."""
    titles = [method.title for method in methods]
    for method in methods:
        if titles.count(method.title) > 1:
            method.title = method.name
    return methods


def check_grid(
    methods: Sequence[MethodLike] | Mapping[str, MethodLike], shots: Sequence[int | str], seeds: int
) -> list[MethodSpec]:
    numbers = [count for count in shots if count != ALL_SHOTS]
    if not shots or seeds < 1 or any(isinstance(count, str) or count < 1 for count in numbers):
        raise MisdError("shots and seeds must be whole numbers from 1, and shots may be all")
    return specs_of(methods)


def check_protocol(name: str, has_foreign_images: bool, has_shifts: bool = False) -> str:
    if name not in PROTOCOLS:
        raise unknown("protocol", name, PROTOCOLS)
    if has_foreign_images and name not in ("standard", "foreign-images"):
        raise MisdError(f"the protocol is either {name} or foreign-images; name one")
    name = "foreign-images" if has_foreign_images else name
    if has_shifts and name != "standard":
        raise MisdError(f"shifted images go with the standard protocol; run {name} apart")
    return name


def check_folder(folder: Path, kind: str = "benchmark", report: bool = False) -> None:
    """Refuse, before any fit, a folder with another command's results or with edited files."""
    found = kind
    with suppress(MisdError):  # it holds no results yet
        results = Results.load(folder)
        found = results.about.kind if results["claims"].empty else "paper"
    if found != kind:
        raise MisdError(f"{folder} is not from misd {kind}; choose another folder")
    check_all_replaceable(_earlier_files(folder, report))


def _earlier_files(folder: Path, report: bool) -> list[Path]:
    """Return the files that must make way for new results, and for a report if there is one."""
    names = [*_RESULT_FILES, *(_IN_EVERY_REPORT if report else ())]
    files = [*(folder / name for name in names), *report_files(folder)]
    if from_earlier_release([folder / "provenance.json"]):
        former = [folder / name for name in _FORMER_FILES]
        return [*files, *former, *earlier_tables_and_figures(folder)]
    return [*files, *(folder / name for name in _FORMER_FILES if name in listed_in(folder))]


def _write_folder(
    folder: Path, about: About, tables: Tables, runs: list[Run], report: bool
) -> None:
    with together(folder):
        # provenance.json goes first and comes last, so a mixture of two calls never loads.
        for path in _earlier_files(folder, report):
            remove(path)
        write_scores(folder, runs)
        save_results(folder, about, tables)
    if report:
        from misd.report.benchmark_report import benchmark_report  # the libraries are slow to load

        with together(folder):  # another run must not change the results while they are read
            benchmark_report(Results.load(folder)).write(folder)
