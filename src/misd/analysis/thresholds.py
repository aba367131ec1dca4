"""How much each method can accept under a guaranteed error rate."""

from collections.abc import Iterable, Sequence
from math import nan

import numpy as np
import pandas as pd

from misd.analysis.held_out import halves
from misd.benchmark.runs import Run
from misd.metrics.selective import risk_coverage, threshold_for_risk

COVERAGES = np.arange(1, 21) / 20


def thresholds_table(runs: Iterable[Run], targets: Sequence[float], delta: float) -> pd.DataFrame:
    """The threshold is chosen on the calibration half. Coverage and risk are the other half's."""
    rows = []
    for run in runs:
        fitting, held_out = halves(run)
        curve = risk_coverage(held_out.score, held_out.correct)
        for target in targets:
            cut = threshold_for_risk(fitting.score, fitting.correct, target, delta)
            accepted = held_out.correct[held_out.score >= cut.value]
            measured = {
                "target": target,
                "delta": delta,
                "certified": cut.guaranteed,
                "coverage": len(accepted) / len(held_out.correct),
                "risk": 1 - accepted.mean() if len(accepted) else nan,
                "coverage_in_hindsight": curve.coverage_at_risk(target),
                "calibration_rows": len(fitting.correct),
                "rows_needed": cut.rows_needed,
            }
            rows.append(run.key() | measured)
    return pd.DataFrame(rows)


def risk_coverage_table(runs: Iterable[Run]) -> pd.DataFrame:
    """The mean and the spread over seeds of the risk at each twentieth of coverage."""
    rows = []
    for run in runs:
        held_out = halves(run)[1]
        curve = risk_coverage(held_out.score, held_out.correct)
        rows += [run.key() | {"coverage": c, "risk": curve.risk_at_coverage(c)} for c in COVERAGES]
    if not rows:
        return pd.DataFrame()
    points = pd.DataFrame(rows).groupby(["dataset", "backbone", "method", "coverage"], sort=False)
    return points["risk"].agg(risk="mean", risk_std="std").round(6).reset_index()
