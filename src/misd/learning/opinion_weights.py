"""Weigh several opinions on each class into one set of logits: a conditional logit model."""

import numpy as np

from misd.arrays import Floats, Ints, logsumexp, pick

_NEWTON_STEPS = 20


def fit_weights(opinions: Floats, labels: Ints, prior: Floats, stiffness: Floats) -> Floats:
    """Minimise the labels' NLL plus a pull towards `prior`. `opinions` is F x N x C.

    There are few weights and the loss is convex, so Newton's method takes a handful of steps.
    """
    of_label = opinions[:, np.arange(len(labels)), labels]
    opinions = (opinions - of_label[..., None]).astype(np.float32)
    flat = opinions.reshape(len(opinions), -1)

    def state(weights: Floats) -> tuple[float, Floats]:
        logits = (weights.astype(np.float32) @ flat).reshape(opinions.shape[1:])
        floored = np.maximum(logits, logits.max(1, keepdims=True) - 40)  # no slow subnormals
        total = logsumexp(floored)
        nll = (total - pick(logits, labels)).sum(dtype=np.float64)
        return nll + stiffness @ (weights - prior) ** 2 / 2, np.exp(floored - total[:, None])

    weights = prior
    loss, p = state(weights)
    for _ in range(_NEWTON_STEPS):
        weighted = opinions * p
        means = weighted.sum(2).astype(np.float64)
        gradient = means.sum(1) + stiffness * (weights - prior)
        hessian = weighted.reshape(flat.shape) @ flat.T - means @ means.T + np.diag(stiffness)
        step = np.linalg.lstsq(hessian, gradient)[0]
        if gradient @ step < 0.02:
            break
        for length in 0.5 ** np.arange(12):
            tried, tried_p = state(weights - length * step)
            if tried < loss:
                weights, loss, p = weights - length * step, tried, tried_p
                break
        else:
            break
    return weights
