"""The factor tau on right and on wrong predictions."""

from collections.abc import Iterable

import pandas as pd

from misd.benchmark.runs import Run


def tau_table(runs: Iterable[Run]) -> pd.DataFrame:
    rows = [
        run.key() | {"prediction": name, "tau": tau.mean(), "tau_std": tau.std()}
        for run in runs
        if (outcome := run.outcome) and outcome.tau is not None
        for name, tau in (
            ("right", outcome.tau[outcome.correct]),
            ("wrong", outcome.tau[~outcome.correct]),
        )
        if len(tau)
    ]
    return pd.DataFrame(rows)
