"""Every method's AUROC with an interval, its mean rank, and paired comparisons."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from misd.arrays import Floats
from misd.benchmark.protocols import USUAL_PROTOCOLS
from misd.benchmark.resampling import Arm, Bootstrap, Cell, mean_by_dataset
from misd.metrics.bootstrap import interval

RIVALS = ("zero-shot", "lmn")


def _auroc_draws(
    bootstrap: Bootstrap,
    methods: Sequence[str],
    protocol: str,
    among: Collection[Cell] | None = None,
) -> dict[str, dict[Cell, Floats]]:
    arms = [Arm(method, protocol) for method in methods]
    found = {
        arm.method: {
            cell: bootstrap.draws(cell, arm, "auroc")
            for cell in bootstrap.cells(arm)
            if among is None or cell in among
        }
        for arm in arms
    }
    defined = {
        m: {c: d for c, d in cells.items() if np.isfinite(d[0])} for m, cells in found.items()
    }
    return {method: cells for method, cells in defined.items() if cells}


def intervals_table(bootstrap: Bootstrap, methods: Sequence[str]) -> pd.DataFrame:
    return pd.DataFrame(
        {"dataset": dataset, "backbone": backbone, "method": method, "protocol": protocol}
        | {"metric": "auroc"}
        | interval(draws)
        for protocol in USUAL_PROTOCOLS
        for method, cells in _auroc_draws(bootstrap, methods, protocol).items()
        for (backbone, dataset), draws in cells.items()
    )


def leaderboard_table(
    bootstrap: Bootstrap, methods: Sequence[str], among: Collection[Cell] | None = None
) -> pd.DataFrame:
    """A method is ranked if it ran on every dataset and keeps the classifier's predictions.

    One that changes them is judged on other errors, so its AUROC is not comparable.
    """
    rows = []
    for protocol in USUAL_PROTOCOLS:
        draws = _auroc_draws(bootstrap, methods, protocol, among)
        every = {cell for cells in draws.values() for cell in cells}
        keeps = {m: _keeps_predictions(bootstrap, Arm(m, protocol)) for m in draws}
        ranked = [m for m in draws if keeps[m] and len(draws[m]) == len(every)]
        points = pd.DataFrame({m: {c: d[0] for c, d in draws[m].items()} for m in ranked})
        ranks = points.rank(axis=1, ascending=False).groupby(lambda cell: cell[1]).mean().mean()
        means = {method: mean_by_dataset(cells) for method, cells in draws.items()}
        order = sorted(draws, key=lambda method: (method not in ranked, -means[method][0]))
        rivals = {name: name for name in RIVALS if name in draws} | {"leader": "".join(order[:1])}
        for method in order:
            row: dict[str, Any] = {"protocol": protocol, "method": method}
            datasets = len({dataset for _, dataset in draws[method]})
            row |= {"datasets": datasets, "keeps_predictions": keeps[method]}
            row |= _named("auroc", means[method]) | {"mean_rank": ranks.get(method)}
            for name, rival in rivals.items():
                shared = [cell for cell in draws[method] if cell in draws[rival]]
                gain = mean_by_dataset({c: draws[method][c] - draws[rival][c] for c in shared})
                row |= _named(f"over_{name.replace('-', '_')}", gain)
            row["accuracy"] = _accuracy(bootstrap, Arm(method, protocol), draws[method])
            rows.append(row)
    return pd.DataFrame(rows)


def _named(name: str, draws: Floats) -> dict[str, float]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), interval(draws).values(), strict=True))


def _accuracy(bootstrap: Bootstrap, arm: Arm, cells: Collection[Cell]) -> float:
    def of(cell: Cell) -> Floats:
        outcomes = (run.outcome for run in bootstrap.runs(cell, arm))
        return np.mean([[each.correct.mean()] for each in outcomes if each and len(each.row)], 0)

    return float(mean_by_dataset({cell: of(cell) for cell in cells})[0])


def _keeps_predictions(bootstrap: Bootstrap, arm: Arm) -> bool:
    runs = (run for cell in bootstrap.cells(arm) for run in bootstrap.runs(cell, arm))
    return all(run.keeps_predictions for run in runs)
