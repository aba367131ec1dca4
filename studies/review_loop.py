"""Finish a batch, with the true labels in place of a person: the table of docs/review.md."""

import argparse
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from cleanlab.multiannotator import get_active_learning_scores
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from misd import Assessment, Embeddings
from misd.arrays import Flags, Floats, Ints, unit
from misd.datasets.table import ImageRow, ImageTable
from misd.detector.assembly import FitSettings, fit_detector
from misd.detector.model import LazyEmbedder
from misd.detector.prediction import FittedDetector
from misd.detector.review.queue import Queued, ReviewQueue
from misd.detector.summary import labels_before_refit, round_saves_labels
from misd.detector.thresholds import NEW_LABELS
from misd.inputs.embeddings_file import Vectors
from misd.inputs.sources import read_split
from misd.views import INNER
from studies.common import TARGET, Record, run, with_pool, with_ranks

DATASETS = ["aptos", "blood-cells", "eurosat", "mnist", "resisc45-part"]
ORDERS = ["page", "random", "cleanlab", "cleanlab-probe"]
_SHOTS, _BATCH = 4, 600
_PROBE_C = 1.0
"""It left the fewest images to label, among 0.01, 0.1, 1 and 100, on three other draws."""
Labelled = dict[int, bool]
"""The rows of the batch that have a label, and whether each was drawn at random."""


def draw(name: str, seed: int, without_test: bool) -> Embeddings:
    """Return the shots as the pool, and the batch as the test rows, in random order."""
    data, ranks = with_ranks(name, seed, without_test)
    data = with_pool(data, ranks < _SHOTS)
    rows = np.random.default_rng(seed).permutation(len(data.test_labels))[:_BATCH]
    views = {view: (train, test[rows]) for view, (train, test) in data.views.items()}
    features, labels = data.test_features[rows], data.test_labels[rows]
    return replace(data, test_features=features, test_labels=labels, views=views)


def unlabelled(data: Embeddings, labelled: Labelled) -> Ints:
    return np.setdiff1d(np.arange(len(data.test_labels)), [*labelled])


def fit(
    data: Embeddings, labelled: Labelled, seed: int, like: FittedDetector | None
) -> FittedDetector:
    """Fit as the page's command does: on the shots, the answers and the whole batch."""
    vectors = zip(data.test_features, data.views[INNER][1], strict=True)
    batch = [
        ImageRow(str(at), None, features=features, inner=inner)
        for at, (features, inner) in enumerate(vectors)
    ]
    answers = [
        batch[at]._replace(label=data.class_names[data.test_labels[at]], audit=audit)
        for at, audit in labelled.items()
    ]
    tables = [read_split(data, "train"), ImageTable("batch", batch + answers)]
    return fit_detector(tables, [], LazyEmbedder(None, None, "auto"), FitSettings(seed=seed), like)[
        0
    ]


def predict(data: Embeddings, detector: FittedDetector) -> tuple[list[Assessment], Floats]:
    """Return the batch's rows, and its probabilities of the classes."""
    vectors = Vectors(data.test_features, None, data.views[INNER][1])
    blocks = [*detector.judged(detector.on_features(vectors))]
    probabilities = [block.decisions.probabilities() for block in blocks if block.decisions]
    return [row for block in blocks for row in block], np.concatenate(probabilities)


def page(data: Embeddings, detector: FittedDetector, rows: list[Assessment]) -> list[Queued]:
    queue = ReviewQueue(_BATCH, detector.remembered)
    queue.add(rows, data.test_features)
    return queue.in_order()


def saved(cards: list[Queued]) -> Labelled:
    """Return the rows that the review page saves once these cards are answered."""
    return {int(each.row.path): card.audit for card in cards for each in (*card.drawn_before, card)}


def random_picks(data: Embeddings, labelled: Labelled, count: int) -> Labelled:
    return dict.fromkeys(unlabelled(data, labelled)[:count].tolist(), True)


def cleanlab_picks(
    data: Embeddings, labelled: Labelled, probabilities: Floats, count: int
) -> Labelled:
    """Return the rows with ActiveLab's lowest scores. Labels are true, so none is asked twice."""
    left = unlabelled(data, labelled)
    _, scores = get_active_learning_scores(pred_probs_unlabeled=probabilities[left])
    return dict.fromkeys(left[scores.argsort()[:count]].tolist(), False)


def probe_probabilities(data: Embeddings, labelled: Labelled) -> Floats:
    """Fit a logistic regression on both vectors that the detector has, and apply it to the batch.

    cleanlab has no model of its own. This one's temperature is set by cross-validation.
    """
    shots = np.c_[unit(data.train_features), data.views[INNER][0]]
    batch = np.c_[unit(data.test_features), data.views[INNER][1]]
    scaler = StandardScaler().fit(batch)
    x = scaler.transform(np.r_[shots, batch[[*labelled]]])
    y = np.r_[data.train_labels, data.test_labels[[*labelled]]]
    probe = CalibratedClassifierCV(
        LogisticRegression(C=_PROBE_C, max_iter=1000),
        method="temperature",
        cv=_SHOTS,
        ensemble=False,
    )
    return np.asarray(probe.fit(x, y).predict_proba(scaler.transform(batch)))


def within_target(confidence: Floats) -> Flags:
    """Accept the most confident rows for as long as their expected errors are within the target."""
    order = np.argsort(-confidence)
    expected = np.cumsum(1 - confidence[order]) / np.arange(1, len(order) + 1)
    return np.isin(np.arange(len(order)), order[expected <= TARGET])


def outcome(data: Embeddings, fits: int, accepted_are_right: Flags) -> Record:
    accepted = len(accepted_are_right)
    return {
        "fits": fits,
        "by_hand": 1 - accepted / len(data.test_labels),
        "errors": 1 - accepted_are_right.mean() if accepted else np.nan,
    }


def with_detector(data: Embeddings, order: str, first: FittedDetector) -> Record:
    """Label in this order as many images as each fit advises, until a fit flags none."""
    labelled, truth = Labelled(), np.array(data.class_names)[data.test_labels]
    detector, fits = first, 1
    while True:
        (rows, probabilities), left = predict(data, detector), unlabelled(data, labelled)
        flagged = [at for at in left.tolist() if not rows[at].accept]
        if not flagged:
            return outcome(data, fits, np.array([rows[at].prediction == truth[at] for at in left]))
        count = labels_before_refit(detector.calibrated, len(flagged), len(left))
        is_last = count == len(flagged)
        if order == "page":
            cards = page(data, detector, rows)
            if is_last:  # The audit images among the flagged ones are answered too.
                count = 1 + max(at for at, card in enumerate(cards) if not card.row.accept)
            labelled |= saved(cards[:count])
        elif is_last:
            labelled |= dict.fromkeys(flagged, False)
        elif order == "random":
            labelled |= random_picks(data, labelled, count)
        else:
            labelled |= cleanlab_picks(data, labelled, probabilities, count)
        detector, fits = fit(data, labelled, first.request.seed, detector), fits + 1


def with_probe(data: Embeddings) -> Record:
    """Label in cleanlab's order while a round saves labels, and then all that is not accepted."""
    labelled, fits = Labelled(), 1
    while True:
        probabilities, left = probe_probabilities(data, labelled), unlabelled(data, labelled)
        accepted = left[within_target(probabilities[left].max(1))]
        labels = len(data.train_labels) + len(labelled)
        if not round_saves_labels(labels, len(left) - len(accepted), len(left)):
            return outcome(data, fits, (probabilities.argmax(1) == data.test_labels)[accepted])
        labelled |= cleanlab_picks(data, labelled, probabilities, NEW_LABELS)
        fits += 1


def measure(name: str, seed: int, given: argparse.Namespace) -> Iterator[Record]:
    data = draw(name, seed, given.without_test)
    first = fit(data, {}, seed, None)
    for order in given.orders:
        found = with_probe(data) if order == "cleanlab-probe" else with_detector(data, order, first)
        yield {"order": order} | found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--orders", nargs="+", choices=ORDERS, default=ORDERS)
    run(measure, parser, "review_loop.csv", seeds=4, datasets=DATASETS)
