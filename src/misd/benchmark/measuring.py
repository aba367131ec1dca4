"""Measure runs cell by cell, side by side, and keep the measurements."""

import io
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from misd.benchmark.about import About
from misd.benchmark.comparison import Estimate
from misd.benchmark.confidence_tables import confidence_tables, histograms_table
from misd.benchmark.estimates import Arm, Estimates, from_runs
from misd.benchmark.evaluation import (
    AT_THRESHOLD,
    Tables,
    read_table,
    timings_table,
)
from misd.benchmark.rankings import benchmark_tables
from misd.benchmark.runs import Cell, Run
from misd.runtime.messages import progress
from misd.runtime.parallel import run_all
from misd.storage.archive import read_archive, write_archive

RESULT_TABLES = (
    *("metrics", "timings", "calibration", "reliability", "per_class", "thresholds"),
    *("risk_coverage", "histograms", "intervals", "rankings", "head_to_head"),
    *("shots", "test_images"),
)
"""The tables that `misd benchmark` writes."""
_FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Measurements:
    """All that later steps need of some runs, so that none reads the per-image scores again."""

    tables: Tables = field(default_factory=dict)
    estimates: Estimates = field(default_factory=dict)

    @classmethod
    def joined(cls, parts: Iterable["Measurements"]) -> "Measurements":
        tables: dict[str, list[pd.DataFrame]] = defaultdict(list)
        estimates: Estimates = {}
        for part in parts:
            for name, table in part.tables.items():
                tables[name] += [table] if len(table) else []
            for key, by_cell in part.estimates.items():
                estimates.setdefault(key, {}).update(by_cell)
        whole = {name: pd.concat(each, ignore_index=True) for name, each in tables.items() if each}
        return cls(whole, estimates)

    def save(self, path: Path) -> None:
        index, resamples = [], []
        for (arm, metric), by_cell in self.estimates.items():
            for cell, each in by_cell.items():
                index.append([arm, metric, cell, each.value, each.seeds.tolist(), each.weight])
                resamples.append(each.resamples)
        tables = {name: table.to_csv(index=False) for name, table in self.tables.items()}
        text = json.dumps({"tables": tables, "estimates": index}).encode()
        arrays = {"index": np.frombuffer(text, np.uint8), "resamples": np.array(resamples)}
        write_archive(path, arrays, _FORMAT_VERSION)

    @classmethod
    def load(cls, path: Path) -> "Measurements":
        arrays = read_archive(path, _FORMAT_VERSION)
        index = json.loads(arrays["index"].tobytes())
        estimates: Estimates = defaultdict(dict)
        for entry, resamples in zip(index["estimates"], arrays["resamples"], strict=True):
            arm, metric, (backbone, dataset), value, seeds, weight = entry
            estimate = Estimate(value, np.array(seeds), resamples, weight)
            estimates[Arm(*arm), metric][backbone, dataset] = estimate
        texts = index["tables"].items()
        return cls({name: read_table(io.BytesIO(text.encode())) for name, text in texts}, estimates)


def measure_each_cell(
    measure: Callable[[list[Run]], Measurements], runs: Iterable[Run]
) -> Measurements:
    by_cell: dict[Cell, list[Run]] = defaultdict(list)
    for run in runs:
        by_cell[run.cell].append(run)
    parts = []
    with progress(len(by_cell), "measuring", "cells") as bar:
        for part in run_all([partial(measure, own) for own in by_cell.values()]):
            parts.append(part)
            bar.update()
    return Measurements.joined(parts)


def measure_benchmark(
    runs: Sequence[Run], metrics: pd.DataFrame, about: About, class_names: Mapping[Cell, list[str]]
) -> Tables:
    """Return the tables of `misd benchmark` that follow from the runs, if they have any rows."""
    measured = measure_each_cell(partial(_measure_cell, about, class_names), runs)
    compared = benchmark_tables(measured.estimates, metrics, about)
    tables = measured.tables | compared
    return {name: table for name, table in tables.items() if len(table)}


def _measure_cell(
    about: About, class_names: Mapping[Cell, list[str]], runs: list[Run]
) -> Measurements:
    def metrics_of(arm: Arm) -> list[str]:
        if arm.shots != about.main_shots:
            return ["auroc", "accepted"] if arm.subset == "all" else []
        return ["auroc", "accepted", "accuracy", *(AT_THRESHOLD if runs[0].shifted else [])]

    main = [run for run in runs if run.shots == about.main_shots]
    unfinished = {run.method for run in main if run.outcome is None}
    main = [run for run in main if run.method not in unfinished]
    tables = confidence_tables(main, class_names[runs[0].cell])
    tables |= {"timings": timings_table(main), "histograms": histograms_table(main)}
    return Measurements(tables, from_runs(runs, metrics_of, about.resamples))
