"""What unlabelled images teach once each has a guess at its class."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from misd.arrays import Floats, Ints, softmax, unit
from misd.classifier import Images
from misd.learning.class_evidence import SHARPNESS

NEIGHBOURS = 10
_ROWS_A_BLOCK = 512


def sample_of(pool: Images, most: int) -> Images:
    """A random part, which depends on the rows' content and not on their order."""
    order = np.lexsort(pool.features.T[:2])
    return pool[order[np.random.default_rng(0).permutation(len(pool))[:most]]]


def evening_offsets(logits: Floats, strength: float) -> Floats:
    """Damped Sinkhorn steps: strength 1 would make every class equally frequent, 0 does nothing."""
    p, offsets = softmax(logits) + 1e-30, np.zeros(logits.shape[1])
    for _ in range(25):
        factors = np.exp(offsets)
        frequency = factors * ((1 / (p @ factors)) @ p) / len(p)
        offsets = strength * (offsets - np.log(frequency * len(offsets) + 1e-9))
    return offsets


@dataclass(frozen=True, eq=False)
class Neighbourhoods:
    rows: Ints
    weights: Floats

    @classmethod
    def find(
        cls, queries: Floats, pool: Floats, is_pool: bool = False, sharpness: float = SHARPNESS
    ) -> "Neighbourhoods":
        count = min(NEIGHBOURS, len(pool) - 1)
        rows, cosines = np.empty((len(queries), count), int), np.empty((len(queries), count))
        for first in range(0, len(queries), _ROWS_A_BLOCK):
            block = slice(first, first + _ROWS_A_BLOCK)
            similar = unit(queries[block]).astype(np.float32) @ pool.T
            if is_pool:
                np.fill_diagonal(similar[:, first:], -2)
            rows[block] = np.argpartition(similar, -count, 1)[:, -count:]
            cosines[block] = np.take_along_axis(similar, rows[block], 1)
        return cls(rows, softmax(sharpness * cosines))

    def vote(self, soft_labels: Floats, floor: float) -> Floats:
        pairs = zip(self.rows.T, self.weights.T, strict=True)
        return np.log(sum(weight[:, None] * soft_labels[row] for row, weight in pairs) + floor)


class Propagation(NamedTuple):
    """The settings of `propagate`. The first three weigh its three sources of logits."""

    first: float
    gaussian: float
    vote: float
    vote_floor: float
    evening: float
    pseudo_count: float
    rounds: int


class Propagated(NamedTuple):
    soft_labels: Floats
    means: Floats
    """Of each class, whitened."""
    scale: float
    """What gives the Gaussian model's logits the spread of the first ones."""
    gaussian: Floats
    vote: Floats


def propagate(
    first: Floats, known: Floats, white: Floats, near: Neighbourhoods, settings: Propagation
) -> Propagated:
    """Soft labels train a Gaussian model and a vote of neighbours, which improve the soft labels.

    `first` are the unlabelled images' logits to start from, and `known` the one-hot labels of any
    shots. `white` and `near` cover both, in that order. Each soft label is computed with that image
    left out.
    """
    logits, count = first, len(first)
    for _ in range(settings.rounds):
        p = np.concatenate([softmax(logits + evening_offsets(logits, settings.evening)), known])
        sums, counts = p.T @ white, p.sum(0) + settings.pseudo_count
        gaussian = _left_out_gaussian(white, p, sums, counts)[:count]
        scale = first.std(1).mean() / max(gaussian.std(1).mean(), 1e-9)
        vote = near.vote(p, settings.vote_floor)[:count]
        logits = (
            settings.first * first + settings.gaussian * scale * gaussian + settings.vote * vote
        )
    return Propagated(p, sums / counts[:, None], scale, gaussian, vote)


def _left_out_gaussian(white: Floats, p: Floats, sums: Floats, counts: Floats) -> Floats:
    """x . m - |m|^2 / 2, where each class mean m is taken without the image's own share."""
    own, along, rest = (white**2).sum(1, keepdims=True), white @ sums.T, counts - p
    return (along - p * own) / rest - ((sums**2).sum(1) - 2 * p * along + p**2 * own) / rest**2 / 2
