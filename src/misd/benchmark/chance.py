"""Name the likely mistake behind a result that is no better than chance."""

from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from misd.arrays import Ints
from misd.benchmark.evaluation import select
from misd.benchmark.fitting import Dataset
from misd.classifier import Images
from misd.datasets.catalog import is_published
from misd.embeddings import NO_CLASS, Embeddings
from misd.metrics.label_order import CLEAR_GAIN, better_numbering
from misd.metrics.ranking import why_at_chance

_ROWS_TO_TELL, _TRAINING_ROWS_CHECKED = 40, 5000
_AT_CHANCE = (
    "which with {rows:,} images is not clearly better than chance ({chance:.0%}). Either {cause}, "
    "or the labels do not belong to these rows."
)


def dataset_mistakes(dataset: Dataset, runs: pd.DataFrame) -> list[str]:
    """Return a line for each likely mistake in the labels of a dataset or its shifted test sets."""
    data = dataset.data
    if not data.test.has_logits:
        own = select(runs, dataset=dataset.name, backbone=data.backbone, subset="all", status="ok")
        lines = [_nothing_learnt(data, own)]
    else:
        lines = [label_mistake(data)]
        lines += [_shift_mistake(each.name, each.images, each.labels) for each in dataset.shifts]
    return [line for line in lines if line]


def label_mistake(data: Embeddings) -> str:
    """Return why the model's accuracy on a user's own data suggests a mistake, or nothing."""
    labels, predicted = _of_known_classes(data.test, data.test_labels)
    # Only misd's own embedding of a catalog's dataset is sure to have its classes in order.
    if (is_published(data) and "source" in data.provenance) or not len(labels):
        return ""
    if mistake := _mistake_in(data, "test", labels, predicted):
        return mistake
    accuracy = np.mean(labels == predicted)
    sample = slice(None, None, len(data.train_labels) // _TRAINING_ROWS_CHECKED + 1)
    labels, predicted = _of_known_classes(data.train[sample], data.train_labels[sample])
    if len(labels) < _ROWS_TO_TELL or np.mean(labels == predicted) > accuracy - CLEAR_GAIN:
        return ""
    return _mistake_in(data, "training", labels, predicted)


def _mistake_in(data: Embeddings, split: str, labels: Ints, predicted: Ints) -> str:
    accuracy, count = float(np.mean(labels == predicted)), data.classifier.class_count
    start = f"On {data.dataset} the model is right on only {accuracy:.0%} of the {split} images"
    if better := better_numbering(labels, predicted, count):
        return f"{start}, {better.advice}"
    agreements = np.bincount(labels, minlength=count) @ np.bincount(predicted, minlength=count)
    chance = float(agreements) / len(labels) ** 2
    cause = "it cannot tell these classes by their names"
    if _is_at_chance(accuracy, chance, len(labels)):
        return f"{start}, {_AT_CHANCE.format(rows=len(labels), chance=chance, cause=cause)}"
    return ""


def _shift_mistake(name: str, images: Images, labels: Ints) -> str:
    """Name only a wrong order, since a shift itself can bring the model down to chance."""
    labels, predicted = _of_known_classes(images, labels)
    if len(labels) < _ROWS_TO_TELL:
        return ""
    better = better_numbering(labels, predicted, images.classifier.class_count)
    if not better or better.accuracy <= 0.5:
        return ""
    accuracy = np.mean(labels == predicted)
    return f"On {name} the model is right on only {accuracy:.0%} of the images, {better.advice}"


def _nothing_learnt(data: Embeddings, runs: pd.DataFrame) -> str:
    """Return a line if no classifier does better than chance, on data that bring none."""
    labels = data.test_labels[data.test_labels != NO_CLASS]
    if runs.empty or len(labels) < _ROWS_TO_TELL:
        return ""
    best = runs.groupby(["method", "shots"])["accuracy"].mean().max()
    chance, cause = 1 / len(np.unique(labels)), "the features do not tell these classes apart"
    if not _is_at_chance(best, chance, len(labels)):
        return ""
    start = f"On {data.dataset} the best method is right on only {best:.0%} of the test images"
    return f"{start}, {_AT_CHANCE.format(rows=len(labels), chance=chance, cause=cause)}"


def _of_known_classes(images: Images, labels: Ints) -> tuple[Ints, Ints]:
    """Return the labels and the model's predictions for the images that have a class."""
    known = labels != NO_CLASS
    return labels[known], images.prediction[known]


def _is_at_chance(accuracy: float, chance: float, rows: int) -> bool:
    return bool(accuracy <= chance + 2 * np.sqrt(chance * (1 - chance) / rows))


def score_mistakes(runs: pd.DataFrame, own_methods: Collection[str]) -> Iterator[str]:
    """Yield a line for each of the user's own methods whose mean AUROC is at chance or below."""
    own = runs[runs["method"].isin(own_methods) & (runs["subset"] == "all")]
    for method, auroc in own.groupby("method", sort=False)["auroc"].mean().dropna().items():
        if reason := why_at_chance(auroc):
            yield f"{method} has {reason}"
