"""The one list of what the report shows: its sections, each with its tables and figures."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from matplotlib.figure import Figure

from misd.benchmark.results import Results
from misd.report import leaderboard_tables as leaderboard
from misd.report import operating_figures, operating_tables, paper_figures, paper_tables
from misd.report import verdict_tables as verdicts
from misd.report.plain_tables import further, provenance
from misd.report.table import Table

PAPER = "Revisiting Confidence Calibration for Misclassification Detection in VLMs (ICLR 2026)"


class Section(NamedTuple):
    title: str
    tables: Sequence[Callable[[Results], list[Table]]]
    intro: str = ""
    figures: Mapping[str, tuple[Callable[[Results], Figure | None], str]] = {}
    """By file name, how each is drawn and its caption."""


_BANDS = "Bands are one standard deviation over seeds."
SECTIONS = (
    Section(
        "Verdicts",
        [verdicts.claims, verdicts.published],
        f"Which claims of {PAPER} hold on the datasets and backbones named.",
    ),
    Section(
        "Leaderboard",
        [leaderboard.leaderboards, leaderboard.by_dataset, leaderboard.under_shift],
        "AUROC is the chance that a right prediction outranks a wrong one.",
        {"leaderboard": (operating_figures.leaderboard, "With 95% bootstrap intervals.")},
    ),
    Section(
        "Main and ablation tables",
        [paper_tables.main, paper_tables.ablation, paper_tables.backbones, paper_tables.cost],
        "FPR90-Success is the share of wrong predictions accepted once 90% of the right ones are. "
        "FPR90-Error is the share of right ones rejected once 90% of the wrong ones are.",
    ),
    Section(
        "Open vocabulary",
        [paper_tables.open_vocabulary],
        "Among unseen classes alone, every prediction of a seen class is wrong, so a control that "
        "never looks at the shots can win. Judge methods on seen and unseen classes together.",
    ),
    Section("Prompt-tuned bases", [paper_tables.prompt_tuning]),
    Section(
        "Shots, settings and prompts",
        [paper_tables.shots, paper_tables.unsaid, paper_tables.prompts, paper_tables.tau],
        figures={
            "shots": (paper_figures.shots, f"AUROC by shots a class. {_BANDS}"),
            "lambda": (partial(paper_figures.sensitivity, parameter="lambda"), _BANDS),
            "beta": (partial(paper_figures.sensitivity, parameter="beta"), _BANDS),
            "tau": (paper_figures.tau, "The LMN's τ, with one standard deviation over seeds."),
            "psi": (paper_figures.theory, "The paper's target curve. No data enter this figure."),
        },
    ),
    Section(
        "Calibration",
        [operating_tables.calibration, operating_tables.per_class],
        "Each test set is split once. One half fits the recalibration, and the other is reported.",
        {
            "auroc_against_ece": (operating_figures.auroc_against_ece, "AUROC beside ECE."),
            "reliability": (operating_figures.reliability, "Seed 0, with 95% Wilson intervals."),
            "per_class": (operating_figures.per_class, "One point for each predicted class."),
        },
    ),
    Section(
        "Label smoothing",
        [operating_tables.label_smoothing],
        figures={"label_smoothing": (operating_figures.label_smoothing, _BANDS)},
    ),
    Section(
        "Thresholds",
        [operating_tables.thresholds, operating_tables.midpoint],
        figures={"risk_coverage": (operating_figures.risk_coverage, _BANDS)},
    ),
    Section("Further analyses", [further]),
    Section("Provenance", [provenance], "Fit times vary, and are in tables/timings.md."),
)
