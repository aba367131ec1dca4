"""Array types, and the few operations on rows that every part shares."""

from math import sqrt
from typing import Any

import numpy as np

# Loading a detector checks its fields against these. From NumPy 2.5, `NDArray` hides the class.
Floats = np.ndarray[Any, np.dtype[np.floating[Any]]]
Ints = np.ndarray[Any, np.dtype[np.integer[Any]]]
Flags = np.ndarray[Any, np.dtype[np.bool_]]
_CELLS_A_BLOCK, _QUERIES_A_BLOCK = 25_000_000, 512


def unit(vectors: Floats) -> Floats:
    """Scale each row to length 1, in float64."""
    scaled = np.array(vectors, np.float64)
    scaled /= np.maximum(np.sqrt(np.vecdot(scaled, scaled)), 1e-300)[..., None]
    return scaled


def is_unit(vectors: Floats) -> Flags:
    return np.abs(np.linalg.norm(vectors, axis=1) - 1) < 0.02


def usual_length(vectors: Floats) -> float:
    """Return about the length that raw embeddings of this width have."""
    return sqrt(vectors.shape[1]) / 2


def sigmoid(x: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -x))


def logsumexp(logits: Floats) -> Floats:
    """Return ln(sum(exp(logits))) over the last axis, several times as fast as SciPy does."""
    top = logits.max(-1, keepdims=True)
    return np.log(np.exp(logits - top).sum(-1)) + top[..., 0]


def log_softmax(logits: Floats) -> Floats:
    return logits - logsumexp(logits)[..., None]


def softmax(logits: Floats) -> Floats:
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def floored_exp(shifted: Floats) -> Floats:
    """Return exp(x) for logits of at most 0, but no less than exp(-40), in the array given.

    Smaller values would soon become subnormal in float32, and slow a training loop down.
    """
    return np.exp(shifted.clip(-40, 0, out=shifted), out=shifted)


def pick(matrix: Floats, columns: Ints) -> Floats:
    """Return the entry of each row that `columns` names."""
    return matrix[np.arange(len(matrix)), columns]


def without(matrix: Floats, columns: Ints) -> Floats:
    """Return a float64 copy in which the named entry of each row is minus infinity."""
    rest = np.array(matrix, np.float64)
    rest[np.arange(len(rest)), columns] = -np.inf
    return rest


def log_odds(logits: Floats, classes: Ints) -> Floats:
    """Return ln(p / (1 - p)) of one class per row. Unlike p, it does not round to 1."""
    return pick(logits, classes) - logsumexp(without(logits, classes))


def rows_by_value(values: np.ndarray) -> list[Ints]:
    """Return the rows that hold each distinct value, from the lowest value up."""
    order = np.argsort(values, kind="stable")
    return [*np.split(order, np.unique(values[order], return_index=True)[1])[1:]]


def class_means(x: Floats, labels: Ints) -> tuple[Ints, Floats, Floats]:
    """Return the classes that occur, the mean of each, and each row minus its class's mean."""
    classes, place = np.unique(labels, return_inverse=True)
    means = np.stack([x[rows].mean(0) for rows in rows_by_value(labels)])
    return classes, means, x - means[place]


def nearest_rows(
    queries: Floats, pool: Floats, count: int, is_pool: bool = False
) -> tuple[Ints, Floats]:
    """Return the `count` rows of `pool` with the largest products with each query, and those.

    They come in no order. If the queries are the pool itself, no row is its own neighbour.
    """
    rows, products = np.empty((len(queries), count), int), np.empty((len(queries), count))
    for start in range(0, len(queries), _QUERIES_A_BLOCK):
        block = slice(start, start + _QUERIES_A_BLOCK)
        similarity = queries[block] @ pool.T
        if is_pool:
            np.fill_diagonal(similarity[:, start:], -np.inf)
        rows[block] = np.argpartition(similarity, -count, 1)[:, -count:]
        products[block] = np.take_along_axis(similarity, rows[block], 1)
    return rows, products


def evenly_spaced(total: int, count: int) -> Ints:
    """Return `count` evenly spaced indices below `total`. They repeat if there are too few."""
    return ((np.arange(count) + 0.5) * total / max(count, 1)).astype(int)


def systematic_sample(chances: Floats, order: Floats) -> Flags:
    """Pick rows so that, along `order`, the number picked follows the sum of their chances."""
    rows = np.argsort(order, kind="stable")
    flags = np.empty(len(rows), bool)
    flags[rows] = np.diff(np.floor(chances[rows].cumsum() + 0.5), prepend=0) > 0
    return flags


def row_blocks(rows: int, columns: int) -> list[slice]:
    """Split the rows of a matrix into blocks that fit in memory. Ordinary sizes are one block."""
    step = most_rows(columns)
    return [slice(start, start + step) for start in range(0, rows or 1, step)]


def most_rows(columns: int) -> int:
    """Return how many rows of this width make one block."""
    return max(1, _CELLS_A_BLOCK // max(columns, 1))
