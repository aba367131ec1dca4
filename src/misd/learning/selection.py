"""Choose a classifier's setting from a small grid, by cross-validation on the shots alone."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import ceil
from typing import TypeVar

import numpy as np

from misd.arrays import Floats, log_softmax, pick
from misd.classifier import Images
from misd.datasets.sampling import folds
from misd.method import Task

Setting = TypeVar("Setting")
FOLDS = 4
ENOUGH_SHOTS = 400
"""Once this many have been held out, the other folds are spared."""
_MOST_AT_ONCE = 1024


def choose(
    task: Task,
    grid: Sequence[Setting],
    default: Setting,
    logits_along: Callable[[Task, Images], Iterable[Floats]],
) -> Setting:
    """The setting under which the held-out shots' labels are likeliest.

    `logits_along` fits on the task that it is given, and yields the images' N x C logits for each
    setting in turn, so that settings can share work. With one shot a class, `default` stands,
    or else the middle of the grid.
    """
    # A class's only shot cannot be left out without changing the problem.
    judged = np.bincount(task.labels)[task.labels] > 1
    if len(grid) == 1 or not judged.any():
        return default if default in grid else grid[(len(grid) - 1) // 2]
    fold, likelihood = np.where(judged, folds(task.labels, FOLDS, task.seed), -1), 0
    for index in np.unique(fold[judged])[: ceil(FOLDS * ENOUGH_SHOTS / judged.sum())]:
        held_out = np.flatnonzero(fold == index)
        held_out = np.random.default_rng(task.seed).permutation(held_out)[:_MOST_AT_ONCE]
        labels = task.labels[held_out]
        rest = replace(task, shots=task.shots[fold != index], labels=task.labels[fold != index])
        each = logits_along(rest, task.shots[held_out])
        likelihood += np.array([pick(log_softmax(logits), labels).sum() for logits in each])
    return grid[int(np.argmax(likelihood))]
