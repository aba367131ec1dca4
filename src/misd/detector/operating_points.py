"""What other targets would accept: a table, and a plot of errors against the share reviewed."""

from dataclasses import replace
from math import inf, isnan
from pathlib import Path
from typing import NamedTuple

import numpy as np

from misd.detector.rule import CalibratedMethod
from misd.detector.thresholds import choose_thresholds
from misd.errors import MisdError
from misd.storage.files import atomic

_TARGETS = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
PLOT_TITLE = "Errors against the share reviewed"


class OperatingPoint(NamedTuple):
    """What `predict --target-error` would do, as measured on the held-out predictions."""

    target_error: float
    threshold: float | None
    """The least confidence accepted, or None if the labels support none and all go to review."""
    reviewed: float
    errors: float | None
    """The error rate to expect among the accepted."""
    guaranteed: bool


def operating_points(calibrated: CalibratedMethod) -> list[OperatingPoint]:
    """Return a point for each common target and the detector's own, ignoring class targets."""
    goal, points = replace(calibrated.goal, class_targets=()), []
    for target in sorted({*_TARGETS, goal.target_error}):
        threshold, _ = choose_thresholds(calibrated.rule.held_out, goal.with_aim(target, None))
        points.append(
            OperatingPoint(
                target,
                threshold.value if threshold.value < inf else None,
                1 - threshold.coverage,
                None if isnan(threshold.risk) else threshold.risk,
                threshold.guaranteed,
            )
        )
    return points


def plot_operating_points(calibrated: CalibratedMethod, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    rows, points = calibrated.rule.held_out, operating_points(calibrated)
    if not rows:
        raise MisdError("there is nothing to plot until some class has a second labelled image")
    order = np.argsort(-rows.confidence, kind="stable")
    accepted, errors = ((rows.weights[0] * each)[order].cumsum() for each in (1, rows.errors))
    reviewed, risk = 1 - accepted / accepted[-1], errors / np.maximum(accepted, 1e-300)

    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    expected = "" if rows.is_random_sample else "expected of the "
    axes.plot(reviewed, risk, color="#0072B2", label=f"{expected}{rows.basis} predictions")
    marks = dict[float, list[str]]()
    for point in points:
        if point.threshold is not None:
            marks.setdefault(point.reviewed, []).append(f"{100 * point.target_error:g}%")
    heights = np.interp([*marks], reviewed[::-1], risk[::-1])
    axes.scatter([*marks], heights, color="#D55E00", zorder=3, label="the threshold for a target")
    for (share, targets), height in zip(marks.items(), heights, strict=True):
        axes.annotate(", ".join(targets), (share, height), (5, 5), textcoords="offset points")
    axes.set(xlabel="Share sent to review", ylabel="Errors among the accepted", title=PLOT_TITLE)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.002, max(1.2 * risk[-1], 0.02)))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    axes.legend()
    with atomic(path) as scratch:
        figure.savefig(
            scratch, format=path.suffix[1:].lower(), dpi=150, metadata={"Title": PLOT_TITLE}
        )
