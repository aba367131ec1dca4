"""Heads trained across epsilon, beside temperature scaling of the unsmoothed one."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from misd.arrays import Ints
from misd.benchmark.evaluation import measure
from misd.benchmark.fitting import blank_run, judge
from misd.benchmark.protocols import draw
from misd.benchmark.runs import Outcome, Run
from misd.classifier import Images
from misd.data.sampling import folds
from misd.embeddings import NO_CLASS, Embeddings
from misd.learning.smoothed_head import Head, ceiling, fit_head
from misd.method import Scores
from misd.methods.temperature import fit_temperature
from misd.metrics.calibration import ECE_BINS, ece, signed_gap

OLD_THRESHOLD = 0.95


def _scores(head: Head, temperature: float, images: Images) -> Scores:
    logits = head.logits(images.features)
    return Scores.of_logits(logits / temperature, logits.argmax(1))


def fit_heads(
    embeddings: Embeddings, ranks: Ints, seed: int, shots: int, epsilons: Sequence[float]
) -> list[Run]:
    """The rest of the pool validates, or a fifth of the shots where there is no rest."""
    rows, labels = draw(embeddings, ranks, "standard", shots, seed), embeddings.train_labels
    labelled = rows.pool & (labels != NO_CLASS)
    classes, training, validating = len(rows.seen), rows.shots.copy(), labelled & ~rows.shots
    if validating.sum() < training.sum() / 5:
        training[rows.shots] = folds(labels[rows.shots], 5, seed) > 0
        validating = labelled & ~training
    validation, features = embeddings.train[validating], embeddings.train_features[training]
    heads = {
        epsilon: fit_head(features, labels[training], classes, epsilon) for epsilon in epsilons
    }
    temperature = fit_temperature(heads[0].logits(validation.features), labels[validating])
    arms = [("smoothing", epsilon, 1.0) for epsilon in epsilons] + [("temperature", 0, temperature)]
    runs = []
    for name, epsilon, divisor in arms:
        score = partial(_scores, heads[epsilon], divisor)
        checked = score(validation)
        correct = np.asarray(checked.prediction == labels[validating])
        assert checked.confidence is not None
        tags = {
            "epsilon": epsilon,
            "ceiling": ceiling(classes, epsilon),
            "validation_accuracy": float(correct.mean()),
            "validation_ece": ece(checked.confidence, correct),
        }
        runs.append(
            replace(blank_run(name, rows, shots), outcome=judge(score, embeddings), tags=tags)
        )
    return runs


def smoothing_table(runs: Iterable[Run]) -> pd.DataFrame:
    """`chosen` marks each seed's epsilon with the best validation accuracy minus ECE."""
    rows, unsmoothed = [], dict[object, Outcome]()
    for run in runs:
        outcome = run.outcome
        assert outcome is not None and outcome.confidence is not None
        first = unsmoothed.setdefault((run.cell, run.seed), outcome)
        measured = {name: measure(outcome)[name] for name in ("accuracy", "ece", "nll", "auroc")}
        more = {
            "ece_bins": ECE_BINS,
            "signed_gap": signed_gap(outcome.confidence, outcome.correct),
            "changed_predictions": (outcome.prediction != first.prediction).mean(),
            "above_old_threshold": (outcome.confidence >= OLD_THRESHOLD).mean(),
        }
        rows.append(run.key() | run.tags | measured | more)
    table = pd.DataFrame(rows)
    smoothed = table[table["method"] == "smoothing"]
    merit = smoothed["validation_accuracy"] - smoothed["validation_ece"]
    best = merit.groupby([smoothed[key] for key in ("backbone", "dataset", "seed")]).idxmax()
    return table.assign(chosen=table.index.isin(best))
