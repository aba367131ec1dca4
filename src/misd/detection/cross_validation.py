"""A method fitted on some of the shots, and judged on the others."""

import warnings
from dataclasses import replace

import numpy as np

from misd.arrays import Flags
from misd.datasets.sampling import folds
from misd.errors import MisdWarning
from misd.kit.registry import make_method
from misd.method import Method, Scores, Task, checked_scores


def with_shots(task: Task, rows: Flags) -> Task:
    return replace(task, shots=task.shots[rows], labels=task.labels[rows])


def fitted(name: str, task: Task) -> Method:
    method = make_method(name)
    method.fit(task.restricted_to(method.sees))
    return method


def out_of_fold(name: str, task: Task, judged: Flags) -> dict[str, Scores]:
    """By method. An auditor with a `shared_fit` also answers as its classifier."""
    fold = np.where(judged, folds(task.labels, 10 if len(judged) <= 1000 else 5, task.seed), -1)
    parts: dict[str, list[Scores]] = {}
    for index in np.unique(fold[judged]):
        with warnings.catch_warnings(action="ignore", category=MisdWarning):
            method = fitted(name, with_shots(task, fold != index))
        scores = checked_scores(method, task.shots[fold == index])
        parts.setdefault(name, []).append(scores)
        if method.shared_fit and method.shared_fit.auditor == name and scores.logits is not None:
            own = Scores.of_logits(scores.logits, scores.logits.argmax(1))
            parts.setdefault(method.shared_fit.classifier, []).append(own)
    back = np.argsort(np.argsort(fold[judged], kind="stable"))

    def joined(each: list[Scores], field: str) -> np.ndarray | None:
        arrays = [getattr(scores, field) for scores in each]
        return None if arrays[0] is None else np.concatenate(arrays)[back]

    fields = ("score", "prediction", "confidence")
    return {key: Scores(*(joined(each, f) for f in fields)) for key, each in parts.items()}  # type: ignore[arg-type]
