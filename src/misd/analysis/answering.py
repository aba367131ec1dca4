"""The task of answering: any predictions, ranked by the share that a threshold can accept."""

from collections.abc import Collection, Sequence

import pandas as pd

from misd.analysis.across_datasets import paired, with_interval
from misd.analysis.leaderboard import (
    draws_by_method,
    keeps_predictions,
    mean_ranks,
    on_every_cell,
)
from misd.benchmark.resampling import Arm, Bootstrap, Cell
from misd.benchmark.results import MethodInfo

_AUDITORS_TO_BEAT = ("zero-shot", "lmn", "second-opinion")
_FEW = 8


def contenders(bootstrap: Bootstrap, methods: Sequence[MethodInfo]) -> list[str]:
    """All that give answers of their own, a few that keep the model's, and any that were added.

    The other auditors are left out of a large grid, since resampling them is slow.
    """
    return [
        each.name
        for each in methods
        if each.name in _AUDITORS_TO_BEAT
        or each.group == "added"
        or len(methods) <= _FEW
        or not keeps_predictions(bootstrap, Arm(each.name))
    ]


def answering_table(
    bootstrap: Bootstrap, methods: Sequence[str], among: Collection[Cell]
) -> pd.DataFrame:
    for arm in map(Arm, methods):
        for cell in set(bootstrap.cells(arm)) & set(among):
            bootstrap.several(cell, arm, ["accepted", "accuracy"])  # in one pass
    accepted, accuracy = (
        draws_by_method(bootstrap, methods, Arm(""), among, metric)
        for metric in ("accepted", "accuracy")
    )
    ranked = on_every_cell(accepted)
    ranks = mean_ranks(accepted, ranked)
    return pd.DataFrame(
        {"method": method, "datasets": len({dataset for _, dataset in accepted[method]})}
        | {"keeps_predictions": keeps_predictions(bootstrap, Arm(method))}
        | with_interval("accuracy", accuracy[method])
        | with_interval("accepted", accepted[method])
        | {"mean_rank": ranks[method]}
        | paired("over_leader", accepted[method], accepted[ranked[0]])
        for method in ranked
    )
