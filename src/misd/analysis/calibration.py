"""What each method's confidence means, as it comes and after a monotone recalibration."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import pandas as pd

from misd.analysis.held_out import halves
from misd.benchmark.results import About
from misd.benchmark.runs import Run
from misd.metrics.calibration import calibration_metrics, per_class, reliability
from misd.metrics.ranking import auroc, tie_groups
from misd.metrics.recalibration import fit_recalibration

DIAGRAM_BINS = 10


def diagram_methods(about: About) -> list[str]:
    return ["zero-shot", about.lmn, "second-opinion"]


def calibration_tables(
    runs: Iterable[Run],
    class_names: Mapping[tuple[str, str], list[str]],
    bins: int,
    drawn: Collection[str],
) -> dict[str, pd.DataFrame]:
    """All on the evaluation half. Diagrams and classes use seed 0, so rows are independent."""
    tables: dict[str, list[dict[str, Any]]] = {
        "calibration": [],
        "reliability": [],
        "per_class": [],
    }
    for run in runs:
        fitting, held_out = halves(run)
        recalibrated = fit_recalibration(fitting.score, fitting.correct)(held_out.score)
        for version, confidence in (("as is", held_out.confidence), ("recalibrated", recalibrated)):
            if confidence is None:
                continue
            key, correct = run.key() | {"version": version}, held_out.correct
            ranking = held_out.score if version == "as is" else confidence
            measured = {"auroc": float(auroc(tie_groups(ranking, correct)))}
            tables["calibration"].append(
                key | measured | calibration_metrics(confidence, correct, bins)
            )
            if run.seed or run.method not in drawn:
                continue
            diagram = reliability(confidence, correct, DIAGRAM_BINS)
            low, high = diagram.wilson_interval()
            bars = pd.DataFrame(
                key | vars(diagram) | {"low": low, "high": high, "bins": DIAGRAM_BINS}
            )
            tables["reliability"] += bars.to_dict("records")
            if version == "as is":
                names = class_names[run.cell]
                classes = per_class(confidence, correct, held_out.prediction)
                tables["per_class"] += [
                    key | c | {"class": names[int(c["class"])]} for c in classes
                ]
    return {name: pd.DataFrame(rows) for name, rows in tables.items()}
