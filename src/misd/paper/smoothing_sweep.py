"""A sweep of label smoothing's ε beside temperature scaling, for any kind of head."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from misd.arrays import Flags, Floats, Ints
from misd.benchmark import evaluation
from misd.benchmark.comparison import Estimate
from misd.benchmark.estimates import Arm, Estimates, from_draws
from misd.benchmark.evaluation import select
from misd.benchmark.fitting import judge
from misd.benchmark.measuring import Measurements
from misd.benchmark.runs import Outcome, Run
from misd.classifier import Images
from misd.embeddings import Embeddings
from misd.learning.smoothed_head import ceiling
from misd.method import Scores
from misd.methods.temperature import fit_temperature
from misd.metrics.bootstrap import resample_counts, resampled_metrics
from misd.metrics.calibration import ECE_BINS, bin_of, ece, signed_gap
from misd.report import style

if TYPE_CHECKING:
    from matplotlib.figure import Figure

METRICS = {"accuracy": "Accuracy", "ece": "ECE", "nll": "NLL", "auroc": "AUROC"}
HEADS = {"plain": "Unsmoothed", "chosen": "Smoothed", "scaled": "Temperature-scaled"}
OLD_THRESHOLD = 0.95
HOW_CHOSEN = (
    "ε maximises accuracy minus ECE on validation rows, which also fit the temperature. "
    f"ECE has {ECE_BINS} equal-width bins."
)
Logits = Callable[[Floats], Floats]
"""A fitted head is a function from embeddings to logits."""


def sweep_runs(
    heads: Mapping[float, Logits], data: Embeddings, validating: Flags, blank: Run
) -> list[Run]:
    """Return a run for the head of each ε, and a last one for the unsmoothed head, rescaled."""
    validation, labels = data.train[validating], data.train_labels[validating]
    temperature = fit_temperature(heads[0](validation.features), labels)
    arms = [("smoothing", epsilon, 1.0) for epsilon in heads] + [("temperature", 0, temperature)]
    runs = []
    for name, epsilon, divisor in arms:
        score = partial(_scores, heads[epsilon], divisor)
        checked = score(validation)
        correct = np.asarray(checked.prediction == labels)
        assert checked.confidence is not None
        tags = {
            "epsilon": epsilon,
            "ceiling": ceiling(data.classifier.class_count, epsilon),
            "validation_accuracy": float(correct.mean()),
            "validation_ece": ece(checked.confidence, correct),
        }
        runs.append(replace(blank, method=name, outcome=judge(score, data), tags=tags))
    return runs


def _scores(head: Logits, temperature: float, images: Images) -> Scores:
    logits = head(images.features)
    return Scores.of_logits(logits / temperature, logits.argmax(1))


def measure_sweep(experiment: str, runs: Sequence[Run], resamples: int) -> Measurements:
    """Measure one dataset's runs: a table with a row for each, and the estimates at each ε."""
    by_epsilon = defaultdict(list)
    for run in runs:
        if run.method == "smoothing" and run.outcome:
            by_epsilon[run.tags["epsilon"]].append(run.outcome)
    counts = resample_counts(runs[0].test_size, resamples, seed=0)
    estimates: Estimates = {
        (arm_at(experiment, epsilon), metric): {runs[0].cell: estimate}
        for epsilon, outcomes in by_epsilon.items()
        for metric, estimate in bootstrapped(outcomes, counts).items()
    }
    return Measurements({experiment: _sweep_table(runs)}, estimates)


def arm_at(experiment: str, epsilon: float) -> Arm:
    return Arm(f"smoothing {epsilon:g}", protocol=experiment)


def _sweep_table(runs: Sequence[Run]) -> pd.DataFrame:
    """Measure each run. `chosen` marks each seed's ε of highest validation accuracy minus ECE."""
    rows, unsmoothed = [], dict[int, Outcome]()
    for run in runs:
        outcome = run.outcome
        assert outcome is not None and outcome.confidence is not None
        first = unsmoothed.setdefault(run.seed, outcome)
        every = evaluation.measure(outcome)
        measured = {name: every[name] for name in ("accuracy", "ece", "nll", "auroc")}
        more = {
            "ece_bins": ECE_BINS,
            "signed_gap": signed_gap(outcome.confidence, outcome.correct),
            "changed_predictions": (outcome.prediction != first.prediction).mean(),
            "above_old_threshold": (outcome.confidence >= OLD_THRESHOLD).mean(),
        }
        rows.append(run.key() | run.tags | measured | more)
    table = pd.DataFrame(rows)
    smoothed = select(table, method="smoothing")
    quality = smoothed["validation_accuracy"] - smoothed["validation_ece"]
    best = quality.groupby(smoothed["seed"]).idxmax()
    return table.assign(chosen=table.index.isin(best))


def rows_of_heads(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return the rows of a sweep's table that belong to each of `HEADS`."""
    return {
        "plain": select(table, method="smoothing", epsilon=0),
        "chosen": select(table, chosen=True),
        "scaled": select(table, method="temperature"),
    }


def bootstrapped(outcomes: Sequence[Outcome], counts: Ints) -> dict[str, Estimate]:
    """Estimate each metric of a head from its outcome under each seed.

    A row of `counts` says how often a resample draws each test image. Row 0 is the test set itself.
    """
    weights = counts.astype(np.float32)
    by_seed = []
    for outcome in outcomes:
        ranking = resampled_metrics(outcome.score, outcome.correct, counts, ["auroc"], outcome.row)
        by_seed.append(_weighted_metrics(outcome, weights) | ranking)
    estimates = {}
    for metric in by_seed[0]:
        draws = np.stack([own[metric] for own in by_seed])
        estimates[metric] = from_draws(draws) or Estimate(np.nan, draws[:, 0], draws[0, 1:])
    return estimates


def _weighted_metrics(outcome: Outcome, weights: Floats) -> dict[str, Floats]:
    """Return the metrics that are sums over images, under each row of weights."""
    confidence, nll = outcome.confidence, outcome.nll
    assert confidence is not None and nll is not None
    bins = bin_of(confidence)
    gap_in_bin = np.eye(ECE_BINS)[bins] * (confidence - outcome.correct)[:, None]
    per_image = [outcome.correct, ~outcome.correct, confidence >= OLD_THRESHOLD]
    per_image += [np.nan_to_num(nll), ~np.isnan(nll), *gap_in_bin.T]
    terms = np.zeros((weights.shape[1], len(per_image)), np.float32)
    terms[outcome.row] = np.column_stack(per_image)
    right, wrong, above, loss, known, *gaps = (weights @ terms).astype(float).T
    images = right + wrong
    with np.errstate(invalid="ignore"):
        return {
            "confidence": (right + sum(gaps)) / images,
            "accuracy": right / images,
            "signed_gap": sum(gaps) / images,
            "ece": np.abs(gaps).sum(0) / images,
            "nll": loss / known,
            "above_old_threshold": above / images,
        }


def sweep_figure(runs: pd.DataFrame, layout: style.Layout) -> "Figure | None":
    """Draw each metric against ε, with a row of panels for each dataset."""
    if runs.empty:
        return None
    datasets = runs["dataset"].unique()
    drawing, axes = style.canvas(layout, len(datasets) * len(METRICS), 1.6, len(METRICS))
    for ax, (dataset, metric) in zip(axes, product(datasets, METRICS), strict=True):
        sweep = select(runs, dataset=dataset, method="smoothing")
        look = {"label": "Label smoothing", "color": style.BLUE, "marker": "o"}
        style.band(ax, sweep, "epsilon", metric, **look)
        scaled = select(runs, dataset=dataset, method="temperature")[metric].mean()
        ax.axhline(scaled, color=style.ORANGE, ls="--", label="Temperature scaling instead")
        ax.set_title(METRICS[metric] if dataset == datasets[0] else "")
        ax.set_xlabel("ε" if dataset == datasets[-1] else "")
        ax.set_ylabel(dataset if metric == "accuracy" else "", visible=True)
    return style.with_legend(drawing)
