"""Label smoothing on its classic example: an overconfident classifier of retinopathy grades.

It runs on the shipped embeddings of APTOS, whatever the pipeline's datasets and backbones. A trial,
which sets `test_images`, leaves it out.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from misd.benchmark.comparison import Estimate, compare
from misd.benchmark.evaluation import select
from misd.benchmark.fitting import Dataset
from misd.benchmark.measuring import Measurements
from misd.benchmark.results import Results
from misd.benchmark.runner import fit_experiment
from misd.benchmark.runs import Outcome, Run
from misd.datasets.catalog import classes_of, shipped
from misd.datasets.sampling import UNLABELLED, draw_ranks, folds
from misd.embeddings import Embeddings
from misd.metrics.bootstrap import resample_counts
from misd.metrics.calibration import reliability
from misd.paper.experiment import BACKBONE, Experiment
from misd.paper.pipeline.params import Params
from misd.paper.smoothing_statements import statements, statements_table
from misd.paper.smoothing_sweep import (
    HEADS,
    HOW_CHOSEN,
    METRICS,
    bootstrapped,
    measure_sweep,
    rows_of_heads,
    sweep_figure,
    sweep_runs,
)
from misd.report import style
from misd.report.build import Plot, Section
from misd.report.table import Table, Text, interval, number
from misd.report.wording import listed, standing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NAME, DATASET = "retinopathy", "aptos-all"
CELL, EVERY_GRADE = (BACKBONE, DATASET), "all grades"
DIAGRAM_BINS = 4  # The rarest grade is predicted only a few dozen times.
_LOOKS = {"plain": (style.BLACK, "o"), "chosen": (style.BLUE, "s"), "scaled": (style.ORANGE, "D")}


def fit(params: Params) -> list[Run]:
    file = shipped.cell_file("-".join(CELL))
    if params.test_images or not file.exists():
        return []
    data = Embeddings.load(file)
    dataset = Dataset(DATASET, data, dict(enumerate(draw_ranks(data, params.seeds))))
    epsilons = sorted(set(params.label_smoothing.epsilons))
    return fit_experiment(partial(fit_heads, epsilons), [dataset], params.seeds)


def fit_heads(epsilons: Sequence[float], dataset: Dataset, seed: int) -> list[Run]:
    """Fit a head for each ε on four fifths of each grade's pool. The other fifth validates."""
    from misd.learning.hidden_layer_head import fit_hidden_layer_head  # PyTorch loads slowly

    data, usable = dataset.data, dataset.ranks[seed] < UNLABELLED
    validating = usable & (folds(data.train_labels, 5, seed) == 0)
    training = usable & ~validating
    features, labels = data.train_features[training], data.train_labels[training]
    train = partial(fit_hidden_layer_head, features, labels, len(data.class_names), seed=seed)
    heads = {epsilon: train(epsilon) for epsilon in epsilons}
    blank = Run(DATASET, BACKBONE, NAME, 0, seed, "standard", len(data.test_labels))
    return sweep_runs(heads, data, validating, blank)


def measure(runs: Sequence[Run], params: Params) -> Measurements:
    if not runs:
        return Measurements()
    sweep = measure_sweep(NAME, runs, params.resamples)
    counts = resample_counts(runs[0].test_size, params.resamples, seed=0)
    estimates, intervals, diagrams = {}, [], []
    for head, rows in rows_of_heads(sweep.tables[NAME]).items():
        outcomes = [outcome for row in rows.index if (outcome := runs[row].outcome)]
        for grade, own in _by_predicted_grade(outcomes):
            key = {"head": head, "class": grade}
            images = sum(len(outcome.row) for outcome in own) / len(outcomes)
            estimates[head, grade] = bootstrapped(own, counts)
            for metric, estimate in estimates[head, grade].items():
                intervals.append(key | {"images": images, "metric": metric} | _interval(estimate))
        for grade, [first] in _by_predicted_grade(outcomes[:1]):
            diagrams.append(_diagram({"head": head, "class": grade}, first))
    smoothed, scaled = estimates["chosen", EVERY_GRADE], estimates["scaled", EVERY_GRADE]
    tables = {
        NAME: sweep.tables[NAME].drop(columns="shots"),
        "retinopathy_intervals": pd.DataFrame(intervals),
        "retinopathy_comparisons": pd.DataFrame(_comparisons(smoothed, scaled)),
        "retinopathy_reliability": pd.concat(diagrams),
    }
    return Measurements(tables, sweep.estimates)


def _by_predicted_grade(outcomes: list[Outcome]) -> Iterator[tuple[str, list[Outcome]]]:
    """Yield all predictions, and then each grade's, from the seeds that ever predict it.

    Grouping by the true grade would make even a calibrated model look overconfident on rare grades.
    """
    yield EVERY_GRADE, outcomes
    for grade, name in enumerate(classes_of(DATASET).names):
        if own := [each[each.prediction == grade] for each in outcomes if grade in each.prediction]:
            yield name, own


def _interval(estimate: Estimate) -> dict[str, Any]:
    low, high = estimate.interval()
    return {"value": estimate.value, "low": low, "high": high}


def _comparisons(
    smoothed: dict[str, Estimate], scaled: dict[str, Estimate]
) -> Iterator[dict[str, Any]]:
    for metric in ("accuracy", "ece", "nll", "auroc"):
        lower_is_better = metric in ("ece", "nll")
        gap = compare({CELL: smoothed[metric]}, {CELL: scaled[metric]}, lower_is_better).mean
        yield {"metric": metric} | gap._asdict()


def _diagram(key: dict[str, str], outcome: Outcome) -> pd.DataFrame:
    diagram = reliability(np.asarray(outcome.confidence), outcome.correct, DIAGRAM_BINS, "mass")
    low, high = diagram.wilson_interval()
    return pd.DataFrame(key | vars(diagram) | {"low": low, "high": high})


def _cell(rows: pd.DataFrame, form: str = ".3f", value: str = "value") -> Text:
    """Return the only row's value over its interval, or a dash if there is no row."""
    if rows.empty:
        return Text("–")
    row = rows.iloc[0]
    return Text(number(row[value], form), interval(row["low"], row["high"], form))


def heads_table(results: Results) -> list[Table]:
    if (found := select(results["retinopathy_intervals"], **{"class": EVERY_GRADE})).empty:
        return []
    metrics, compared = {"confidence": "Confidence"} | METRICS, results["retinopathy_comparisons"]
    rows = [
        [title, *(_cell(select(found, head=head, metric=metric)) for metric in metrics)]
        for head, title in HEADS.items()
    ]
    gaps = [_cell(select(compared, metric=metric), "+.3f", "difference") for metric in metrics]
    rows.append(["Smoothed minus temperature-scaled", *gaps])
    plain = select(found, head="plain").set_index("metric")["value"]
    gap = compared.set_index("metric").to_dict("index")
    rivals = "label smoothing", "temperature scaling"
    finding = (
        f"Unsmoothed, the head has a mean confidence of {plain['confidence']:.3f} and an accuracy "
        f"of {plain['accuracy']:.3f}. In ECE, {standing(gap['ece'], *rivals)}. "
        f"In AUROC, {standing(gap['auroc'], *rivals)}."
    )
    chosen = listed(f"{epsilon:g}" for epsilon in select(results[NAME], chosen=True)["epsilon"])
    caption = (
        f"Means on {found['images'].iloc[0]:,.0f} test images, with 95% intervals over test images "
        f"and seeds. {HOW_CHOSEN} Seed by seed, ε is {chosen}."
    )
    title, header = "Calibrating an overconfident head", ["Head", *metrics.values()]
    return [Table(NAME, title, caption, header, rows, found, [], finding, has_total=True)]


def grades_table(results: Results) -> list[Table]:
    if (found := select(results["retinopathy_intervals"], metric="signed_gap")).empty:
        return []
    rows = []
    for grade, own in found.groupby("class", sort=False):
        images = select(own, head="plain")["images"].sum()
        gaps = [_cell(select(own, head=head), "+.3f") for head in HEADS]
        rows.append([str(grade).capitalize(), f"{images:,.0f}", *gaps])
    caption = (
        "Mean confidence minus accuracy among the predictions of each grade, with 95% intervals "
        "over test images and seeds. Above 0 is overconfident. The number of predictions is the "
        "unsmoothed head's mean."
    )
    header = ["Predicted grade", "Predictions", *HEADS.values()]
    return [Table("retinopathy_grades", "Overconfidence by grade", caption, header, rows, found)]


def reliability_figure(results: Results, layout: style.Layout) -> "Figure | None":
    if (bins := results["retinopathy_reliability"]).empty:
        return None
    grades = bins.groupby("class", sort=False)
    drawing, axes = style.canvas(layout, len(grades))
    for ax, (grade, rows) in zip(axes, grades, strict=True):
        ax.plot([0, 1], [0, 1], "--", color=style.GREY, lw=0.6, zorder=0)
        ax.set(title=str(grade).capitalize(), xlabel="Confidence", ylabel="Accuracy")
        ax.set(xlim=(0.16, 1.04), ylim=(-0.04, 1.04))
        for head, (colour, marker) in _LOOKS.items():
            own = select(rows, head=head)
            ax.vlines(own["confidence"], own["low"], own["high"], colour, lw=0.5, alpha=0.5)
            look: style.Look = {"color": colour, "marker": marker, "label": HEADS[head]}
            ax.plot(own["confidence"], own["accuracy"], **look)
    return style.with_legend(drawing)


def figure(results: Results, layout: style.Layout) -> "Figure | None":
    return sweep_figure(results[NAME], layout)


_RELIABILITY = Plot(
    "retinopathy_reliability",
    "Accuracy against confidence, by predicted grade",
    reliability_figure,
    f"In {DIAGRAM_BINS} equal-mass bins for seed 0, with 95% Wilson intervals. Below the diagonal "
    "is overconfident.",
)
EXPERIMENT = Experiment(
    Section(
        "Label smoothing on retinopathy",
        [heads_table, grades_table, _RELIABILITY],
        "Label smoothing is meant for overconfident models, so this head has a hidden layer and "
        f"memorises its images. It learns the five grades of diabetic retinopathy in {DATASET}, "
        f"from the shipped {BACKBONE} embeddings. This is a study of calibration, and no medical "
        "evaluation.",
        linked=[
            partial(statements_table, NAME, "What is said of label smoothing, on retinopathy"),
            Plot(NAME, "The overconfident head across ε", figure),
        ],
        if_empty=f"Not run. This experiment needs the shipped {BACKBONE} embeddings of {DATASET}, "
        "and a trial that sets test_images leaves it out.",
    ),
    tables=partial(statements, NAME),
)
