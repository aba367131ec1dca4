"""The report of `misd benchmark`, which is about the user's method."""

from collections.abc import Iterator

import pandas as pd

from misd.benchmark.evaluation import select
from misd.benchmark.results import Results
from misd.report import benchmark_figures, benchmark_tables, calibration_tables, figures, wording
from misd.report.build import Plot, Report, Section
from misd.report.page import Top
from misd.report.plain_tables import other_tables, provenance, timings

_LMNS = {"lmn": "the paper's method as corrected", "lmn-as-released": "the paper's method"}
_MODELS = {
    "text": ("A model classifies images from class names alone.", "the model's"),
    "logits": ("The model is a network whose logits came with the data.", "the model's"),
    "none": ("The data hold features and labels, and no classifier.", "its own"),
}
_SUMMARY = Plot("summary", "AUROC by method", benchmark_figures.summary, "")
_ABLATION = Plot(
    "ablation",
    "AUROC by setting",
    benchmark_figures.ablation,
    "Means over all datasets. Level lines are the other methods.",
)
_SHIFT = Plot("shift", "By test set", benchmark_figures.shift, "The same means as in the table.")
_HISTOGRAMS = Plot(
    "histograms",
    "The scores of right and wrong predictions",
    benchmark_figures.histograms,
    "For seed 0. Outliers are counted in the outermost bins.",
)
SECTIONS = (
    Section(
        "Comparison",
        [
            benchmark_tables.head_to_head,
            benchmark_tables.main,
            benchmark_tables.rankings,
            benchmark_tables.backbones,
        ],
        linked=[benchmark_tables.other_metrics],
    ),
    Section("Ablation", [benchmark_tables.ablation, _ABLATION]),
    Section("Other test sets", [benchmark_tables.shift, _SHIFT]),
    Section("Shots", [figures.SHOTS, benchmark_tables.shots]),
    Section(
        "Thresholds",
        [figures.RISK_COVERAGE, _HISTOGRAMS, calibration_tables.thresholds],
        "In use, a threshold on the score decides which predictions go to a person.",
    ),
    Section(
        "Calibration",
        [calibration_tables.calibration, figures.RELIABILITY],
        "Each test set is split once. One half fits the recalibration, and the other is reported.",
        linked=[calibration_tables.per_class, figures.PER_CLASS],
    ),
    Section("Further tables", [], linked=[other_tables]),
    # Timings are only linked, so that the report is the same on every run.
    Section(
        "Provenance",
        [],
        "metrics.csv has a row for each run, and scores.parquet one for each test image of a run.",
        linked=[provenance, timings],
    ),
)


def benchmark_report(results: Results) -> Report:
    model, whose = _MODELS[results.about.cells[0].answers]
    introduction = (
        f"{model} A method learns from labelled images, called shots, and scores {whose} "
        f"predictions. The main tables use {wording.shots_title(results)}. AUROC is the chance "
        "that a right prediction outscores a wrong one."
    )
    findings = [*results.about.likely_mistakes, *_findings(results)]
    top = Top(results.about.name, introduction, findings, _scope(results))
    return Report(results, top, SECTIONS, [_SUMMARY])


def _findings(results: Results) -> Iterator[str]:
    """Hold the user's method against the strongest other one, and against the LMN."""
    pairs = results["head_to_head"]
    for mine, own in pairs.groupby("method", sort=False) if len(pairs) else ():
        for row in own.sort_values("strongest", ascending=False, kind="stable").to_dict("records"):
            lmn = _LMNS.get(row["rival"].partition("(")[0])
            if role := "the strongest other method" if row["strongest"] else lmn:
                yield _compared(results, row, role)
        if (tried := own["settings_tried"].iloc[0]) > 1:
            yield (
                f"{results.about.title(str(mine))} is the best of {tried} settings on these test "
                "sets, which flatters it. To choose without the test set, use a tuning_grid."
            )
    yield from wording.reasons(results, select(results.unfinished, status="failed"))


def _compared(results: Results, row: wording.Compared, role: str) -> str:
    mine, rival = (results.about.title(row[side]) for side in ("method", "rival"))
    metric = "AUROC" if row["metric"] == "auroc" else "share accepted at 5% errors"
    return (
        f"{wording.standing(row, mine, f'{role}, {rival}')}. Its {metric} is {row['mine']:.3f} "
        f"against {row['theirs']:.3f}, a difference of {wording.difference(row)} (paired 95% "
        f"interval). {wording.on_each_and_across(row)}"
    ).strip()


def _scope(results: Results) -> dict[str, str]:
    """Return a few lines on what was and was not run, by heading."""
    by_backbone = pd.DataFrame(results.cells).groupby(0, sort=False)[1]
    grid = "; ".join(f"{name} on {wording.listed(datasets)}" for name, datasets in by_backbone)
    lines = {"Run": f"{grid}, with {wording.counted(results.about.seeds, 'draw')} of the shots."}
    if results.protocol != "standard":
        lines["Protocol"] = f"{results.protocol}."
    if len(results["head_to_head"]) and not {m.base for m in results.about.methods} & {*_LMNS}:
        lines["Not run"] = "the paper's method. Add lmn to --methods to compare with it."
    return lines
