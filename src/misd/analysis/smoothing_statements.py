"""What is commonly said of label smoothing, tested on each dataset's means over seeds."""

from collections.abc import Iterator

import pandas as pd

from misd.analysis.label_smoothing import OLD_THRESHOLD
from misd.metrics.selective import NEXT_TO_NOTHING

AUROC_MARGIN = 0.005
Finding = tuple[str, bool | None, str]
"""The statement, whether it was found (None where its premise is absent), and the evidence."""


def statements(table: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (backbone, dataset), cell in table.groupby(["backbone", "dataset"], sort=False):
        sweep, scaled = (
            cell[cell["method"] == name].groupby("epsilon").mean(numeric_only=True)
            for name in ("smoothing", "temperature")
        )
        for statement, found, evidence in _findings(sweep, scaled.iloc[0]):
            verdict = "does not apply" if found is None else "found" if found else "not found"
            rows.append((statement, backbone, dataset, verdict, evidence))
    return pd.DataFrame(rows, columns=["statement", "backbone", "dataset", "verdict", "evidence"])


def _findings(sweep: pd.DataFrame, scaled: pd.Series) -> Iterator[Finding]:
    plain, smoothed = sweep.iloc[0], sweep.iloc[1:]
    yield (
        "It lowers the ECE of an overconfident model",
        smoothed["ece"].min() < plain["ece"] if plain["signed_gap"] > 0 else None,
        f"gap {plain['signed_gap']:+.3f} and ECE {plain['ece']:.3f} unsmoothed; "
        f"least smoothed ECE {smoothed['ece'].min():.3f}",
    )
    capped = smoothed[smoothed["ceiling"] < smoothed["accuracy"]]
    under = smoothed.index[smoothed["signed_gap"] < 0]
    yield (
        "It is underconfident once its ceiling is below the accuracy",
        (capped["signed_gap"] < 0).all() if len(capped) else None,
        f"ceiling below accuracy {_from(capped.index)}; underconfident {_from(under)}",
    )
    gain = smoothed["auroc"].max() - plain["auroc"]
    yield (
        "The ranking of errors does not improve",
        None if pd.isna(gain) else gain <= AUROC_MARGIN,
        f"best change in AUROC {gain:+.3f}; more than {AUROC_MARGIN} would count",
    )
    changed = smoothed["changed_predictions"].max()
    yield (
        "It changes predictions, and rescaling changes none",
        changed > 0 and scaled["changed_predictions"] == 0,
        f"up to {changed:.1%} change, against {scaled['changed_predictions']:.1%}",
    )
    steps = sweep.diff()
    both = steps.index[(steps["ece"] < 0) & (steps["nll"] > 0)]
    yield (
        "NLL can worsen while ECE improves",
        len(both) > 0,
        f"on the step to ε = {both[0]:g}" if len(both) else "on no step of ε",
    )
    peaks = sweep["accuracy"].idxmax(), sweep["ece"].idxmin()
    yield (
        "Accuracy and ECE are best at different ε",
        peaks[0] != peaks[1],
        f"accuracy at ε = {peaks[0]:g}, ECE at ε = {peaks[1]:g}",
    )
    shares = sweep["above_old_threshold"]
    yield (
        f"A threshold of {OLD_THRESHOLD} becomes unreachable",
        shares.min() < NEXT_TO_NOTHING if shares.iloc[0] >= NEXT_TO_NOTHING else None,
        f"it accepts {shares.iloc[0]:.1%} unsmoothed and {shares.min():.1%} "
        f"at ε = {shares.idxmin():g}",
    )


def _from(epsilons: pd.Index) -> str:
    return f"from ε = {epsilons[0]:g}" if len(epsilons) else "at no ε"
