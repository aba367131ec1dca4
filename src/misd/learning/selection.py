"""Choose a setting from a grid by cross-validation on the shots alone: one rule, one budget."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from math import ceil
from typing import TypeVar

import numpy as np

from misd.arrays import Flags, Floats, Ints, log_softmax, pick
from misd.classifier import Images
from misd.datasets.sampling import folds
from misd.errors import warn
from misd.method import Task

Setting = TypeVar("Setting")
FOLDS = 4
ENOUGH_SHOTS = 400
"""Once this many have been held out, the other folds are spared."""
MOST_SETTINGS = 48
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
    default = default if default in grid else grid[(len(grid) - 1) // 2]
    likelihoods = [
        [likelihood_of_logits(logits, labels) for logits in logits_along(rest, images)]
        for rest, images, labels in (trials(task) if len(grid) > 1 else ())
    ]
    if not likelihoods:
        return default
    tried = within_budget(len(grid), grid.index(default))
    return grid[tried[np.argmax(np.sum(likelihoods, 0)[tried])]]


def trials(task: Task) -> Iterator[tuple[Task, Images, Ints]]:
    """For each fold: the task without it, its images, and their labels."""
    # A class's only shot cannot be left out without changing the problem.
    if not (judged := np.bincount(task.labels)[task.labels] > 1).any():
        return
    fold = np.where(judged, folds(task.labels, FOLDS, task.seed), -1)
    for index in np.unique(fold[judged])[: ceil(FOLDS * ENOUGH_SHOTS / judged.sum())]:
        held_out = np.flatnonzero(fold == index)
        held_out = np.random.default_rng(task.seed).permutation(held_out)[:_MOST_AT_ONCE]
        rest = replace(task, shots=task.shots[fold != index], labels=task.labels[fold != index])
        yield rest, task.shots[held_out], task.labels[held_out]


def within_budget(size: int, default: int) -> Ints:
    """Which of a grid's settings may be chosen: all, or the default and a fixed random part."""
    if size <= MOST_SETTINGS:
        return np.arange(size)
    warn(f"its grid has {size} settings, of which the budget allows {MOST_SETTINGS}, at random")
    order = np.random.RandomState(0).permutation(size)
    return np.sort([default, *order[order != default][: MOST_SETTINGS - 1]])


def likelihood_of_logits(logits: Floats, labels: Ints) -> float:
    return float(pick(log_softmax(logits), labels).sum())


def likelihood_of_scores(score: Floats, correct: Flags, class_count: int) -> float:
    """The same, of a method that only ranks its answers.

    The answer's probability is the best rising function of the score, so only the order counts,
    and never less than chance. The other classes share the rest evenly.
    """
    from scipy.optimize import isotonic_regression

    _, group, sizes = np.unique(score, return_inverse=True, return_counts=True)
    right = isotonic_regression(np.bincount(group, correct) / sizes, weights=sizes).x[group]
    right = np.maximum(right, 1 / class_count)
    return float(np.log(np.where(correct, right, (1 - right) / (class_count - 1))).sum())
