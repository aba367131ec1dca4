"""Whether a confidence can be read as the probability of being right. Use held-out rows."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from misd.arrays import Floats, Ints, rows_by_value
from misd.errors import MisdError, unknown
from misd.metrics.inputs import probabilities

ECE_BINS = 20
Binning = Literal["width", "mass"]


@dataclass(frozen=True, eq=False)
class Reliability:
    """The occupied bins of a reliability diagram."""

    count: Ints
    confidence: Floats
    accuracy: Floats

    def wilson_interval(self, z: float = 1.96) -> tuple[Floats, Floats]:
        """Return the lower and the upper 95% limit on each bin's accuracy."""
        n, p = self.count, self.accuracy
        centre, radius = p + z**2 / (2 * n), z * np.sqrt(p * (1 - p) / n + z**2 / (4 * n**2))
        low, high = (centre - radius) / (1 + z**2 / n), (centre + radius) / (1 + z**2 / n)
        return low.clip(0, p), high.clip(p, 1)


def reliability(
    confidence: ArrayLike, correct: ArrayLike, bins: int = ECE_BINS, binning: Binning = "width"
) -> Reliability:
    """Return the reliability diagram, with bins of equal width or of equal mass.

    Bins are (a, b], and the first also holds 0. Equal confidences always share a bin.
    """
    confidence, correct = probabilities(confidence, correct)
    index = bin_of(confidence, bins, binning)
    count = np.bincount(index)
    sums = (np.bincount(index, values) for values in (confidence, correct))
    return Reliability(count[count > 0], *(total[count > 0] / count[count > 0] for total in sums))


def bin_of(confidence: Floats, bins: int = ECE_BINS, binning: Binning = "width") -> Ints:
    if bins < 1:
        raise MisdError(f"bins is {bins}; it must be 1 or more")
    if binning not in ("width", "mass"):
        raise unknown("binning", binning, ("width", "mass"))
    edges = np.arange(1, bins) / bins
    if binning == "mass":
        edges = np.quantile(confidence, edges, method="inverted_cdf")
    return np.searchsorted(edges, confidence)


def ece(
    confidence: ArrayLike, correct: ArrayLike, bins: int = ECE_BINS, binning: Binning = "width"
) -> float:
    diagram = reliability(confidence, correct, bins, binning)
    return float(np.average(np.abs(diagram.confidence - diagram.accuracy), weights=diagram.count))


def smooth_ece(confidence: ArrayLike, correct: ArrayLike) -> float:
    """Return the SmoothECE (Blasiok and Nakkiran, 2023), which has no bins.

    The residuals are smoothed by a Gaussian kernel, reflected at 0 and 1. The result is the
    integral of their size at the one bandwidth that equals it.
    """
    from scipy.fft import dct, idct

    confidence, correct = probabilities(confidence, correct)
    cells = 4096
    cell = np.minimum((confidence * cells).astype(int), cells - 1)
    spectrum = dct(np.bincount(cell, correct - confidence, cells) / len(confidence))

    def error(bandwidth: float) -> float:
        kernel = np.exp(-((np.pi * np.arange(cells) * bandwidth) ** 2) / 2)
        return float(np.abs(idct(spectrum * kernel)).sum())

    low, high = 0.0, 1.0
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (middle, high) if error(middle) > middle else (low, middle)
    return error(high)


def brier(confidence: ArrayLike, correct: ArrayLike) -> float:
    confidence, correct = probabilities(confidence, correct)
    return float(np.mean((confidence - correct) ** 2))


def binary_nll(confidence: ArrayLike, correct: ArrayLike) -> float:
    """Return the log loss of the event "right". A certain mistake costs 34.5, not infinity."""
    confidence, correct = probabilities(confidence, correct)
    return float(-np.log(np.where(correct, confidence, 1 - confidence).clip(1e-15)).mean())


def signed_gap(confidence: ArrayLike, correct: ArrayLike) -> float:
    """Return the mean confidence minus the accuracy. Above 0 is overconfident."""
    confidence, correct = probabilities(confidence, correct)
    return float(confidence.mean() - correct.mean())


def calibration_metrics(
    confidence: ArrayLike, correct: ArrayLike, bins: int = ECE_BINS
) -> dict[str, float]:
    """Return the ECE, SmoothECE, Brier score, NLL and signed gap of these confidences."""
    confidence, correct = probabilities(confidence, correct)  # One sort serves them all.
    return {
        "ece": ece(confidence, correct, bins),
        "ece_equal_mass": ece(confidence, correct, bins, "mass"),
        "ece_bins": bins,
        "smooth_ece": smooth_ece(confidence, correct),
        "brier": brier(confidence, correct),
        "binary_nll": binary_nll(confidence, correct),
        "signed_gap": signed_gap(confidence, correct),
    }


def per_class(
    confidence: ArrayLike, correct: ArrayLike, prediction: ArrayLike
) -> list[dict[str, float]]:
    """Return the confidence and accuracy of each predicted class, from the largest gap down."""
    confidence, correct, prediction = map(np.asarray, (confidence, correct, prediction))
    table = [
        {
            "class": prediction[rows[0]].item(),
            "count": len(rows),
            "confidence": float(confidence[rows].mean()),
            "accuracy": float(correct[rows].mean()),
            "signed_gap": signed_gap(confidence[rows], correct[rows]),
        }
        for rows in rows_by_value(prediction)
    ]
    return sorted(table, key=lambda row: -abs(row["signed_gap"]))
