"""Multinomial logistic regression: the minimum of C * (sum of cross-entropies) + |W|^2 / 2.

It is scikit-learn's model, to which the tests hold it. L-BFGS runs on the principal axes of the
rows, each scaled by its curvature, where it needs a fraction of the steps.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from misd.arrays import Floats, Ints


class Line(NamedTuple):
    weights: Floats
    bias: Floats


def logistic_path(
    rows: Floats, labels: Ints, costs: Sequence[float], tolerances: Sequence[float]
) -> Iterator[Line]:
    """One fit for each C, from the last one until a step gains less than its tolerance.

    The labels run from 0 without a gap.
    """
    centre = rows.mean(0)
    energy, axes = _principal_axes((rows - centre).astype(np.float32))
    x = np.column_stack([(rows - centre) @ axes, np.ones(len(rows))]).astype(np.float32)
    classes, is_label = labels.max() + 1, (np.arange(len(rows)), labels)
    penalised = np.r_[np.ones(len(energy)), 0].astype(np.float32)[:, None]
    weights, doubt = np.zeros((x.shape[1], classes), np.float32), 0.5

    def loss(flat: Floats, cost: float, scale: Floats) -> tuple[float, Floats]:
        nonlocal doubt
        w = flat.reshape(weights.shape).astype(np.float32) * scale
        p = x @ w
        p -= p.max(1, keepdims=True)
        of_label = p[is_label]
        total = np.exp(np.maximum(p, -40, out=p), out=p).sum(1)  # no slow subnormals
        p /= total[:, None]
        p[is_label] -= 1
        doubt, pull = -float(p[is_label].mean()), penalised * w
        value = cost * (np.log(total) - of_label).sum(dtype=float) + np.vdot(pull, w) / 2
        return float(value), (scale * (cost * (x.T @ p) + pull)).ravel().astype(float)

    for cost, tolerance in zip(costs, tolerances, strict=True):
        curvature = cost * doubt / classes * np.r_[energy, len(x)][:, None] + penalised + 1e-6
        scale = (curvature**-0.5).astype(np.float32)
        options = {"maxcor": 3, "ftol": tolerance, "maxiter": 200}
        start = (weights / scale).ravel()
        found = minimize(loss, start, (cost, scale), "L-BFGS-B", jac=True, options=options)
        weights = found.x.reshape(weights.shape).astype(np.float32) * scale
        slopes = axes @ weights[:-1]
        yield Line(slopes, weights[-1] - centre @ slopes)


def _principal_axes(centred: Floats) -> tuple[Floats, Floats]:
    """The sum of squares along each axis, and the axes as columns."""
    if len(centred) < centred.shape[1]:
        _, singular, axes = np.linalg.svd(centred, full_matrices=False)
        return singular**2, axes.T
    energy, axes = np.linalg.eigh(centred.T @ centred)
    return energy.clip(0), axes
