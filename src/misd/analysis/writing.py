"""The one writer of a results folder, for the pipeline and for `misd benchmark`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from misd.analysis.analyses import Analysis, Study, analyses_of
from misd.arrays import Floats
from misd.benchmark.evaluation import PROTOCOLS_OF_TABLE
from misd.benchmark.resampling import Cell
from misd.runtime.messages import progress
from misd.runtime.parallel import run_all
from misd.storage.files import write_csv

Tables = dict[str, pd.DataFrame]


def write_results(study: Study, folder: Path, metrics_only: bool = False) -> None:
    possible = analyses_of(study.about.kind)
    wanted = [a for a in possible if not metrics_only or a.files[0] in PROTOCOLS_OF_TABLE]
    tables = _measure(study, wanted)
    study.about.save(folder)
    for name in (name for analysis in possible for name in analysis.files):
        table = tables.get(name, pd.DataFrame())
        if len(table) or study.about.kind == "paper":  # DVC expects every file, if only empty
            write_csv(folder / f"{name}.csv", table)
        else:  # an earlier call's table must not pass for this one's
            (folder / f"{name}.csv").unlink(missing_ok=True)


def _measure(study: Study, analyses: Sequence[Analysis]) -> Tables:
    """Cells are measured side by side. The tables across cells then reuse their bootstraps."""
    cells = dict.fromkeys(run.cell for run in study.every_run)
    jobs = [partial(_measure_cell, _only(study, cell), analyses) for cell in cells]
    parts: dict[str, list[pd.DataFrame]] = {}
    with progress(len(jobs), "measuring", "cells") as bar:
        for tables, draws in run_all(jobs):
            study.known_draws.update(draws)
            for name, table in tables.items():
                parts.setdefault(name, []).append(table)
            bar.update()
    joined = {name: pd.concat(each, ignore_index=True) for name, each in parts.items()}
    return joined | _tables(study, [analysis for analysis in analyses if analysis.across_cells])


def _only(study: Study, cell: Cell) -> Study:
    return replace(
        study,
        runs=[run for run in study.runs if run.cell == cell],
        experiments={
            k: [r for r in runs if r.cell == cell] for k, runs in study.experiments.items()
        },
        known_draws={},
    )


def _measure_cell(study: Study, analyses: Sequence[Analysis]) -> tuple[Tables, dict[str, Floats]]:
    _tables(study, [analysis for analysis in analyses if analysis.across_cells])  # for the draws
    own = _tables(study, [analysis for analysis in analyses if not analysis.across_cells])
    return own, study.known_draws


def _tables(study: Study, analyses: Sequence[Analysis]) -> Tables:
    pairs = (pair for a in analyses for pair in zip(a.files, a.make(study), strict=True))
    return {name: table for name, table in pairs if len(table)}
