"""Multinomial logistic regression: the minimum of C * (sum of cross-entropies) + |W|^2 / 2.

It is scikit-learn's model, to which the tests hold it. L-BFGS runs on the principal axes of the
rows, each scaled by its curvature, where it needs a fraction of the steps.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import minimize

from misd.arrays import Floats, Ints, floored_exp


def logistic_path(
    rows: Floats, labels: Ints, costs: Sequence[float], tolerances: Sequence[float]
) -> Iterator[tuple[Floats, Floats]]:
    """Yield the weights, D x classes, and the biases for each C in `costs`.

    Each fit starts from the one before, and stops when a step gains less than its tolerance. The
    labels must run from 0 without a gap.
    """
    centre = rows.mean(0)
    centred = (rows - centre).astype(np.float32)
    sums_of_squares, axes = _principal_axes(centred)
    x = np.column_stack([centred @ axes, np.ones(len(rows), np.float32)])
    classes, is_label = labels.max() + 1, (labels, np.arange(len(rows)))
    penalised = np.r_[np.ones(axes.shape[1]), 0].astype(np.float32)  # The last weight is the bias.
    weights = np.zeros((classes, x.shape[1]), np.float32)
    mean_error = 0.5  # This is one minus the labels' mean probability, at the latest step.

    def loss(flat: Floats, cost: float, scale: Floats) -> tuple[float, Floats]:
        nonlocal mean_error
        w = flat.reshape(weights.shape).astype(np.float32) * scale
        logits = w @ x.T
        logits -= logits.max(0)
        label_logits = logits[is_label]
        errors = floored_exp(logits)
        total = errors.sum(0)
        errors /= total
        errors[is_label] -= 1
        mean_error = -float(errors[is_label].mean())
        decay = penalised * w
        value = cost * (np.log(total) - label_logits).sum(dtype=float) + np.vdot(decay, w) / 2
        gradient = scale * (cost * (errors @ x) + decay)
        return float(value), gradient.ravel().astype(float)

    for cost, tolerance in zip(costs, tolerances, strict=True):
        curvature = cost * mean_error / classes * np.r_[sums_of_squares, len(x)] + penalised + 1e-6
        scale = (curvature**-0.5).astype(np.float32)
        options = {"maxcor": 3, "ftol": tolerance, "maxiter": 200}
        start = (weights / scale).ravel()
        found = minimize(loss, start, (cost, scale), "L-BFGS-B", jac=True, options=options)
        weights = found.x.reshape(weights.shape).astype(np.float32) * scale
        slopes = axes @ weights[:, :-1].T
        yield slopes, weights[:, -1] - centre @ slopes


def _principal_axes(centred: Floats) -> tuple[Floats, Floats]:
    """Return the rows' sum of squares along each principal axis, and the axes as columns."""
    if len(centred) >= centred.shape[1]:
        sums_of_squares, axes = eigh(centred.T @ centred, driver="evd")
        return sums_of_squares.clip(0), axes
    # With fewer rows than columns, the Gram matrix is the smaller one, and gives the same axes.
    sums_of_squares, loadings = eigh(centred @ centred.T, driver="evd")
    spanned = sums_of_squares > 1e-6 * sums_of_squares[-1]
    sums_of_squares = sums_of_squares[spanned]
    return sums_of_squares, centred.T @ loadings[:, spanned] / np.sqrt(sums_of_squares)
