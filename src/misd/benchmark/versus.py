"""`misd versus`: two methods of a folder of results, compared by dataset and over all of them."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from misd.benchmark.comparison import ByCell, Comparison, Gap, compare_by
from misd.benchmark.estimates import RESAMPLED_METRICS, Arm, estimates_by, from_runs
from misd.benchmark.evaluation import select, with_own_predictions
from misd.benchmark.kept_runs import run_file
from misd.benchmark.protocols import PROTOCOLS
from misd.benchmark.results import Results
from misd.benchmark.runs import Cell, load_runs
from misd.benchmark.specs import name_in_results
from misd.errors import MisdError, unknown, warn
from misd.metrics.names import METRIC_TITLES, NEED_SAME_PREDICTIONS

_AS_WRITTEN = 1e-5  # tables of runs have six digits
ScoreFiles = Callable[[Results, Arm], Iterable[Path]]
"""A `ScoreFiles` returns the files that may hold an arm's per-image scores."""


class Versus(NamedTuple):
    arms: list[Arm]
    metric: str
    cells: dict[Cell, Gap | str]
    """Each cell's difference, or why it is left out."""
    overall: Comparison
    resamples_images: bool


def kept_score_files(results: Results, arm: Arm) -> list[Path]:
    return [
        run_file(results.folder, cell, arm.method, arm.protocol, arm.shots, seed)
        for cell in results.cells
        for seed in range(results.about.seeds)
    ]


def in_scope(results: Results, backbone: str | None, subset: str) -> Results:
    """Return the cells to compare on. Unless a backbone is named, they are the main tables'."""
    if backbone:
        results = results.on_backbone(backbone)
    elif results.about.kind == "paper":
        results = results.on_first_backbone()
    if results.about.kind == "leaderboard" and subset == "all":  # Other fields are ranked apart.
        main = [cell.dataset for cell in results.about.cells if cell.role == "main"]
        results = replace(results, kept=results.kept | {"dataset": main})
    return results


def versus(
    results: Results,
    methods: tuple[str, str],
    metric: str = "auroc",
    protocol: str | None = None,
    shots: int | None = None,
    subset: str = "all",
    score_files: ScoreFiles = kept_score_files,
) -> Versus:
    protocol, shots = protocol or results.protocol, shots or results.about.main_shots
    names = [name if name in results.about.names() else name_in_results(name) for name in methods]
    if names[0] == names[1]:
        raise MisdError(f"both methods are {names[0]}; name two")
    runs = _runs_of(results, protocol)
    if metric not in (metrics := [name for name in METRIC_TITLES if name in runs]):
        raise unknown("metric", metric, metrics)
    arms = [Arm(name, protocol, subset, shots) for name in names]
    rows = pd.concat(_rows_of(runs, arm) for arm in arms)

    tabled = estimates_by(rows, "method", metric)
    mine, theirs = (tabled.get(name, {}) for name in names)
    every = dict.fromkeys(zip(rows["backbone"], rows["dataset"], strict=True))
    shared = [cell for cell in every if cell in mine and cell in theirs]
    left_out = {c: _why_left_out(rows, c, names, metric) for c in every if c not in shared}
    if not shared:
        raise MisdError(f"no dataset has both methods' {metric}: {next(iter(left_out.values()))}")
    if with_own_predictions(rows) and metric in NEED_SAME_PREDICTIONS:
        warn(
            f"the two give other answers, so their {METRIC_TITLES[metric]} is about other "
            "mistakes; --metric augrc or accuracy compares them fairly"
        )

    pair: list[ByCell] = [{cell: side[cell] for cell in shared} for side in (mine, theirs)]
    resampled = [_resampled(results, arm, metric, score_files) for arm in arms]
    if has_scores := all(map(_agree, pair, resampled)):
        pair = resampled
    cells = {c: left_out.get(c) or compare_by(metric, {c: pair[0][c]}, pair[1]).mean for c in every}
    overall = compare_by(metric, {cell: pair[0][cell] for cell in shared}, pair[1])
    return Versus(arms, metric, cells, overall, has_scores)


def _runs_of(results: Results, protocol: str) -> pd.DataFrame:
    if results["metrics"].empty:
        raise MisdError(f"{results.folder} has no metrics.csv; run the benchmark again")
    table = PROTOCOLS[protocol].table if protocol in PROTOCOLS else "prompt_tuning"
    for name in ("metrics", table):
        if len(runs := select(results[name], protocol=protocol)):
            return runs
    if protocol not in PROTOCOLS:
        tuned = results["prompt_tuning"].get("protocol", [])
        raise unknown("protocol", protocol, dict.fromkeys([*PROTOCOLS, *tuned]))
    raise MisdError(f"{results.folder} has no runs under the protocol {protocol}")


def _rows_of(runs: pd.DataFrame, arm: Arm) -> pd.DataFrame:
    for column in ("method", "shots", "subset"):
        if (wanted := getattr(arm, column)) not in set(runs[column]):
            kind = column if column == "method" else f"{column} of {arm.method}"
            raise unknown(kind, wanted, runs[column].unique())
        runs = runs[runs[column] == wanted]
    return runs


def _why_left_out(rows: pd.DataFrame, cell: Cell, names: list[str], metric: str) -> str:
    for name in names:
        own = select(rows, backbone=cell[0], dataset=cell[1], method=name)
        if own.empty:
            return f"{name}: not run"
        if len(stopped := own[own["status"] != "ok"]):
            return f"{name}: {stopped['status'].iloc[0]}: {stopped['notes'].iloc[0]}"
    return f"{METRIC_TITLES[metric]} is undefined"


def _resampled(results: Results, arm: Arm, metric: str, score_files: ScoreFiles) -> ByCell:
    runs = []
    for file in score_files(results, arm) if metric in RESAMPLED_METRICS else ():
        with suppress(MisdError):  # it is missing or damaged
            runs += load_runs(file)
    resamples = results.about.resamples or 1000
    found = from_runs(runs, lambda each: [metric] if each == arm else [], resamples)
    return found.get((arm, metric), {})


def _agree(tabled: ByCell, resampled: ByCell) -> bool:
    """Return whether the kept scores are those that gave the table's rows."""
    return all(
        cell in resampled and abs(resampled[cell].value - estimate.value) < _AS_WRITTEN
        for cell, estimate in tabled.items()
    )
