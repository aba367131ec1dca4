"""The default detector under each kind of mess: the table of docs/messy-data.md."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from misd import Detector, Embeddings, Task, ranking_metrics
from misd.arrays import Floats, Ints, log_odds, unit
from misd.data.sampling import known_classes, with_wrong_labels
from misd.detector import calibration
from misd.detector.labels import LabelledSet
from misd.detector.novelty import DriftMonitor
from studies.common import (
    SHOTS,
    SIGLIP,
    Outcome,
    Record,
    assessed,
    load,
    run,
    with_pool,
    with_ranks,
)

_FOREIGN_ROWS, _STREAM, _STREAMS, _COPIES, _COPY_COSINE = 1000, 500, 20, 5, 0.99


def clean(data: Embeddings, ranks: Ints, seed: int) -> Record:
    detector = Detector(seed=seed).fit(with_pool(data, ranks < SHOTS))
    outcome, random = Outcome.of(detector, data), np.random.default_rng(seed)
    rows, rule = outcome.rows, detector.fitted_.rule
    unguarded = replace(rule, familiarity=None).apply(data.test).accept.mean()
    others = [random.permutation(f)[:_FOREIGN_ROWS] for f in _foreign_to(data)]
    let_in = [assessed(detector, features)["accept"].mean() for features in others]
    model = detector.fitted_.model
    known, *foreign = (rule.apply(model.see(f)).output for f in (data.test_features, *others))

    def alarms(percent: int, stream: int) -> bool:
        assert rule.familiarity
        monitor, size = DriftMonitor(rule.familiarity), min(_STREAM, len(known))
        count = size * percent // 100
        for output, share in ((known, size - count), (foreign[stream % len(foreign)], count)):
            part = output[random.choice(len(output), share, replace=False)]
            monitor.add(part.signs, part.prediction)
        return monitor.alarm() is not None

    return outcome.figures | {
        "foreign": np.mean(let_in),
        "foreign_worst": max(let_in),
        "cost": unguarded - rows["accept"].mean(),
        "alarms": np.mean([alarms(10, stream) for stream in range(_STREAMS)]),
        "false_alarms": np.mean([alarms(0, stream) for stream in range(_STREAMS)]),
        "coverage": np.mean(
            [a in b for a, b in zip(rows["label"], rows["candidates"], strict=True)]
        ),
        "candidates": rows["candidates"].map(len).mean(),
        "suspects": detector.summary_.suspects / detector.summary_.labelled,
    }


def _foreign_to(data: Embeddings) -> list[Floats]:
    names = SIGLIP if data.dataset in SIGLIP else ["flowers102-coop", "caltech101-coop", "whurs19"]
    return [load(name).test_features for name in names if name != data.dataset]


def wrong_labels(data: Embeddings, ranks: Ints, seed: int) -> Record:
    truth = data.train_labels[ranks < SHOTS]
    labels = with_wrong_labels(truth, len(data.class_names), seed)
    shots, wrong = with_pool(data, ranks < SHOTS, labels), labels != truth
    detector = Detector(seed=seed).fit(shots)
    order = [int(entry.path) for entry in detector.suspects_]
    found = {"found": wrong[order[: wrong.sum()]].mean()}
    if find_spec("cleanlab"):
        from cleanlab.rank import get_label_quality_scores

        for name, p in _out_of_fold_probabilities(shots, seed).items():
            order = get_label_quality_scores(labels, p).argsort()
            found[f"cleanlab_{name}"] = wrong[order[: wrong.sum()]].mean()
    return Outcome.of(detector, data).figures | found


def _out_of_fold_probabilities(shots: Embeddings, seed: int) -> dict[str, Floats]:
    """From logistic regression, as cleanlab's tutorials do, and from our own classifier."""
    rows = LabelledSet.plain(shots.train, shots.train_labels)
    fold, task = (
        calibration.folds_of(rows, seed),
        Task(rows.images, rows.labels, rows.images[:0]),
    )
    ours = calibration.out_of_fold("shot-classifier", task, rows, fold, fold >= 0)
    probe, folds = LogisticRegression(C=10, max_iter=200), PredefinedSplit(fold)
    x = _standard(shots.train_features, shots.train_features)
    linear = cross_val_predict(probe, x, rows.labels, cv=folds, method="predict_proba")
    return {"linear": linear, "ours": np.exp(ours.log_p)}


def _standard(features: Floats, like: Floats) -> Floats:
    return unit(unit(features) - unit(like).mean(0)).astype(np.float32)


def near_copies(data: Embeddings, ranks: Ints, seed: int) -> Record:
    """Each copy is its image's vector with noise, about as far as a one-pixel crop moves it."""
    shots = with_pool(data, np.flatnonzero(ranks < SHOTS).repeat(_COPIES))
    x = shots.train_features
    noise = unit(np.random.default_rng(seed).normal(size=x.shape)) * np.tan(np.arccos(_COPY_COSINE))
    noise[::_COPIES] = 0
    shots = replace(shots, train_features=x + noise * np.linalg.norm(x, axis=1, keepdims=True))
    return Outcome.of(Detector(seed=seed).fit(shots), data).figures


def unknown_classes(data: Embeddings, ranks: Ints, seed: int) -> Record:
    known = known_classes(len(data.class_names), seed)
    number, rows = (
        np.where(known, known.cumsum() - 1, -1),
        (ranks < SHOTS) & known[data.train_labels],
    )
    data = Embeddings(
        data.train_features[rows],
        number[data.train_labels[rows]],
        data.test_features,
        number[data.test_labels],
        data.classifier.text_features[known],
        data.logit_scale,
    )
    return Outcome.of(Detector(seed=seed, unknown_share=0.2).fit(data), data).figures


def few_labels(data: Embeddings, ranks: Ints, seed: int) -> Record:
    with_rest = with_pool(data, ranks >= 0, np.where(ranks < 4, data.train_labels, -1))
    alone, helped = (
        Outcome.of(Detector(seed=seed).fit(given), data).figures
        for given in (with_pool(data, ranks < 4), with_rest)
    )
    return helped | {f"{name}_alone": value for name, value in alone.items()}


def no_labels(data: Embeddings, ranks: Ints, seed: int) -> Record:
    pool = with_pool(data, ranks < 100)
    outcome = Outcome.of(Detector(method="label-free", seed=seed).fit(pool), data)
    return outcome.figures | {"gap": outcome.rows["confidence"].mean() - outcome.correct.mean()}


def own_network(data: Embeddings, ranks: Ints, seed: int) -> Record:
    """The network is a logistic regression on two images a class, which are not among the shots."""
    own, shots = with_pool(data, ranks < 2), with_pool(data, (ranks >= 2) & (ranks < SHOTS + 2))
    seen, train, test = (
        _standard(x, own.train_features)
        for x in (own.train_features, shots.train_features, data.test_features)
    )
    logits = LogisticRegression(C=100).fit(seen, own.train_labels).decision_function
    data = Embeddings(
        shots.train_features,
        shots.train_labels,
        data.test_features,
        data.test_labels,
        train_logits=logits(train),
        test_logits=logits(test),
    )
    outcome = Outcome.of(Detector(keep_predictions=True, seed=seed).fit(data), data)
    plain = log_odds(data.test.logits, data.test.prediction)
    return outcome.figures | {
        name: ranking_metrics(score, outcome.correct)["auroc"]
        for name, score in (("auroc", outcome.rows["confidence"]), ("auroc_own", plain))
    }


MESSES = {
    mess.__name__: mess
    for mess in (
        clean,
        wrong_labels,
        near_copies,
        unknown_classes,
        few_labels,
        no_labels,
        own_network,
    )
}


def measure(name: str, seed: int, given: argparse.Namespace) -> Iterator[Record]:
    data, ranks = with_ranks(name, seed, given.without_test)
    for mess in given.messes:
        for figure, value in MESSES[mess](data, ranks, seed).items():
            yield {"mess": mess, "figure": figure, "value": value}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messes", nargs="+", choices=MESSES, default=list(MESSES))
    table, _ = run(measure, parser, ["dtd-coop", *SIGLIP], "messy_data.csv")
    means = table.pivot_table("value", ["mess", "figure"], "dataset", sort=False, margins=True)
    print(means.iloc[:-1].round(3).to_string())
