"""Tables that rank methods and hold them against each other, made from their estimates."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from misd.benchmark.about import About
from misd.benchmark.comparison import ByCell, Estimate, compare_by, mean_over_datasets
from misd.benchmark.estimates import ERRORS, Arm, Estimates, on_every_cell
from misd.benchmark.evaluation import Tables, select, with_own_predictions
from misd.benchmark.runs import Cell
from misd.metrics.names import LOWER_IS_BETTER, NEED_SAME_PREDICTIONS

FEWEST_ACCEPTED = 30
"""An error rate among fewer accepted images says too little to be ranked."""
Row = dict[str, Any]


def with_interval(estimate: Estimate) -> dict[str, float]:
    """Return the columns of a metric that lies from 0 to 1."""
    low, high = estimate.interval()
    return {"value": estimate.value, "low": max(low, 0), "high": min(high, 1)}


def by_method(
    estimates: Estimates, methods: Sequence[str], like: Arm, metric: str, cells: Collection[Cell]
) -> dict[str, ByCell]:
    """Return each method's estimates on these cells, in the situation of `like`."""
    found = {name: estimates.get((like._replace(method=name), metric), {}) for name in methods}
    return {name: {c: own[c] for c in cells if c in own} for name, own in found.items()}


def ranking(
    methods: Mapping[str, ByCell], metric: str, unranked: Collection[str] = ()
) -> list[Row]:
    """Return a row for each method that has every cell, best first, held against the leader."""
    methods, lower_is_better = on_every_cell(methods), metric in LOWER_IS_BETTER
    means = {name: mean_over_datasets(cells) for name, cells in methods.items()}
    values = pd.Series({name: mean.value for name, mean in means.items()}, dtype=float).dropna()
    order = values.sort_values(ascending=lower_is_better, kind="stable").index
    ranked = [name for name in order if name not in unranked]
    points = pd.DataFrame({m: {c: e.value for c, e in methods[m].items()} for m in ranked})
    places = points.rank(axis=1, ascending=lower_is_better)
    rows = []
    for name in dict.fromkeys([*ranked, *order]):
        mean, low, high = with_interval(means[name]).values()
        row: Row = {"metric": metric, "method": name}
        row |= {"mean": mean, "mean_low": low, "mean_high": high}
        if name in ranked:
            rank = {cell: Estimate.exact(place) for cell, place in places[name].items()}
            row["mean_rank"] = mean_over_datasets(rank).value
            row |= compare_by(metric, methods[name], methods[ranked[0]]).row()
        rows.append(row)
    return rows


def intervals_table(estimates: Estimates, wanted: Sequence[tuple[Arm, str]]) -> pd.DataFrame:
    """Return these arms and metrics on each cell, with their intervals."""
    return pd.DataFrame(
        {"dataset": dataset, "backbone": backbone, "method": arm.method, "protocol": arm.protocol}
        | {"subset": arm.subset, "metric": metric, **with_interval(estimate)}
        for arm, metric in wanted
        for (backbone, dataset), estimate in estimates.get((arm, metric), {}).items()
    )


def benchmark_tables(estimates: Estimates, runs: pd.DataFrame, about: About) -> Tables:
    """Return the comparisons of `misd benchmark`, whose `runs` all have one protocol."""
    main = Arm("", runs["protocol"].iloc[0], shots=about.main_shots)
    own_predictions = with_own_predictions(runs)
    every_auroc = [(main._replace(method=name), "auroc") for name in about.names()]
    return {
        "intervals": intervals_table(estimates, every_auroc),
        "rankings": pd.DataFrame(_rankings(estimates, runs, about, own_predictions)),
        "head_to_head": pd.DataFrame(_head_to_head(estimates, main, about, own_predictions)),
    }


def _rankings(
    estimates: Estimates, runs: pd.DataFrame, about: About, own_predictions: set[str]
) -> Iterator[Row]:
    """Rank in each situation: on all cells, and on each backbone's if there are several."""
    cells = [(cell.backbone, cell.dataset) for cell in about.cells]
    boards = {"": cells}
    if len({backbone for backbone, _ in cells}) > 1:
        boards |= {name: [cell for cell in cells if cell[0] == name] for name, _ in cells}
    for like, metric in dict.fromkeys((arm._replace(method=""), m) for arm, m in estimates):
        for board, own_cells in boards.items():
            methods = by_method(estimates, about.names(), like, metric, own_cells)
            unranked = set[str]()
            # AUROC is about the mistakes that were made, so other predictions do not compete.
            if metric in NEED_SAME_PREDICTIONS and set(methods) - own_predictions:
                unranked = own_predictions
            elif metric == ERRORS:
                unranked = _accepting_few(methods, select(runs, subset=like.subset))
            situation = {"board": board, "subset": like.subset, "shots": like.shots}
            yield from (situation | row for row in ranking(methods, metric, unranked))


def _accepting_few(errors: Mapping[str, ByCell], runs: pd.DataFrame) -> set[str]:
    sizes = runs.groupby(["backbone", "dataset"])["test_images"].max()
    return {
        name
        for name, cells in errors.items()
        if sum(each.weight * sizes[cell] for cell, each in cells.items()) < FEWEST_ACCEPTED
    }


def _head_to_head(
    estimates: Estimates, main: Arm, about: About, own_predictions: set[str]
) -> Iterator[Row]:
    """Compare each of the user's methods, or else the best method, with every other one.

    A sweep is represented by its best setting. Two methods that keep the model's predictions are
    compared by AUROC. Any other pair makes different mistakes, so it is compared by the share of
    images that a threshold can accept.
    """
    cells = [(cell.backbone, cell.dataset) for cell in about.cells]
    found = {m: by_method(estimates, about.names(), main, m, cells) for m in ("auroc", "accepted")}
    finished = [name for name in about.names() if found["accepted"][name]]
    keeping = {name for name in finished if found["auroc"][name]} - own_predictions

    def best(names: Sequence[str], by_auroc: bool = True) -> str | None:
        """Prefer those that keep the predictions, and then those with the most datasets."""
        candidates = [name for name in names if name in keeping and by_auroc]
        of = found["auroc" if candidates else "accepted"]
        standing = {m: (len(of[m]), mean_over_datasets(of[m]).value) for m in candidates or names}
        return max(standing, key=standing.__getitem__, default=None)

    sweeps: dict[str, list[str]] = {}
    for method in about.methods:
        if method.group == "added" and method.name in finished:
            sweeps.setdefault(method.base, []).append(method.name)
    for settings in sweeps.values() or [[name] for name in [best(finished)] if name]:
        mine = str(best(settings))
        strongest = best([name for name in finished if name not in settings], mine in keeping)
        for rival in finished:
            metric = "auroc" if {mine, rival} <= keeping else "accepted"
            comparison = compare_by(metric, found[metric][mine], found[metric][rival])
            if rival != mine and comparison.by_dataset:
                pair: Row = {"method": mine, "rival": rival, "metric": metric}
                pair |= {"settings_tried": len(settings), "strongest": rival == strongest}
                yield pair | comparison.row()
