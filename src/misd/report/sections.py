"""The parts of a report, and the sections of that on a benchmark or the leaderboard."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from matplotlib.figure import Figure

from misd.benchmark.results import Results
from misd.report import answering_tables as answering
from misd.report import figure_findings as see
from misd.report import leaderboard_tables as leaderboard
from misd.report import messy_tables as messy
from misd.report import operating_figures, paper_figures
from misd.report import operating_tables as operating
from misd.report import paper_tables as paper
from misd.report import verdict_tables as verdicts
from misd.report.plain_tables import further, provenance
from misd.report.table import Table

PAPER = "“Revisiting Confidence Calibration for Misclassification Detection in VLMs” (ICLR 2026)"


class Drawing(NamedTuple):
    name: str
    title: str
    draw: Callable[[Results], Figure | None]
    finding: Callable[[Results], str]
    caption: str = "Bands are one standard deviation over seeds."


Item = Drawing | Callable[[Results], list[Table]]


class Section(NamedTuple):
    title: str
    shown: Sequence[Item]
    intro: str = ""
    files: Sequence[Item] = ()
    """Written too, but the report only links to them."""
    every_backbone: bool = False
    """The paper's other sections are about the first backbone."""
    absent: str = ""
    """In the place of the intro, if there is nothing to show."""


def _sweep(parameter: str, symbol: str) -> Drawing:
    return Drawing(
        parameter,
        f"The LMN across {symbol}, with its losses joined by a sum or a product",
        partial(paper_figures.sensitivity, parameter=parameter),
        partial(see.sensitivity, parameter=parameter),
    )


OPEN = [
    f"{name}.md"
    for name in ("claims", "main", "leaderboard", "leaderboard_answering", "leads", "leads_messy")
] + ["shots.png"]
"""All other tables and figures start folded, with their finding in sight."""
IN_SIGHT = ("leaderboard_confirmation", "leads_confirmation", "leads_messy_confirmation")
"""The other tables of the confirmation sets share one fold a section."""
SUMMARY = Drawing("summary", "Auditing", operating_figures.summary, see.leaderboard, "")
SHOTS = Drawing("shots", "AUROC by shots per class", paper_figures.shots, see.shots)
BETA, LAMBDA = _sweep("beta", "β"), _sweep("lambda", "λ")
TAU = Drawing(
    "tau", "A plot of τ", paper_figures.tau, see.tau, "With one standard deviation over seeds."
)
PSI = Drawing(
    "psi",
    "The paper's target curve",
    paper_figures.theory,
    see.theory,
    "Prec⁺ is the share of right predictions above a confidence r, and Prec⁻ that of wrong ones "
    "below it, for evenly spread confidences. No data enter this figure.",
)
AUROC_AGAINST_ECE = Drawing(
    "auroc_against_ece",
    "AUROC beside ECE",
    operating_figures.auroc_against_ece,
    operating.ece_finding,
    "Recalibration moves the second alone.",
)
RELIABILITY = Drawing(
    "reliability",
    "Accuracy against confidence",
    operating_figures.reliability,
    see.reliability,
    "In 10 equal-width bins for seed 0, with 95% Wilson intervals. The number under a bin counts "
    "its images.",
)
PER_CLASS = Drawing(
    "per_class",
    "Accuracy against confidence, by class",
    operating_figures.per_class,
    operating.worst_class,
    "One point for each predicted class, sized by its number of images.",
)
LABEL_SMOOTHING = Drawing(
    "label_smoothing",
    "Label smoothing across ε",
    operating_figures.label_smoothing,
    see.label_smoothing,
)
RISK_COVERAGE = Drawing(
    "risk_coverage", "Errors against coverage", operating_figures.risk_coverage, see.risk_coverage
)
_LEADERBOARD = Drawing(
    "leaderboard",
    "Auditing",
    operating_figures.leaderboard,
    see.leaderboard,
    "With paired intervals.",
)
# The pipeline's results of version 1 get this report too, so it has a place for all their files.
SECTIONS = (
    Section(
        "Verdicts",
        [verdicts.claims, verdicts.evidence, verdicts.published],
        f"On the claims of {PAPER}.",
    ),
    Section("Main table and ablation", [paper.main, paper.ablation, paper.unsaid, paper.prompts]),
    Section(
        "Open vocabulary",
        [paper.open_vocabulary],
        "Among unseen classes alone, every prediction of a seen class is wrong, so a control that "
        "never looks at the shots can win. Judge methods on seen and unseen classes together.",
    ),
    Section("Backbones", [paper.backbones, paper.prompt_tuning]),
    Section(
        "Shots and settings", [paper.shots, paper.tau, paper.cost, SHOTS, BETA, LAMBDA, TAU, PSI]
    ),
    Section(
        "Leaderboard",
        [
            leaderboard.auditing,
            answering.answering,
            answering.leads,
            answering.stream_leads,
            leaderboard.by_dataset,
            answering.accuracy,
            leaderboard.other_protocols,
            leaderboard.under_shift,
            _LEADERBOARD,
        ],
        "There are two tasks. Auditing keeps the model's own answers and ranks its mistakes low. "
        "Answering gives the best answers that it can, with a threshold. They have different "
        "mistakes, so a method is ranked only within its task.",
    ),
    Section(
        "Messy data",
        [answering.messy_leads, messy.means, leaderboard.on_messy_data, messy.by_dataset],
        "No method is told of the mess. An image of an unknown class or of another dataset can "
        "only be answered wrongly, so a good score ranks it low.",
    ),
    Section(
        "Calibration",
        [
            operating.calibration,
            operating.per_class,
            operating.label_smoothing,
            operating.smoothing_statements,
            AUROC_AGAINST_ECE,
            RELIABILITY,
            PER_CLASS,
            LABEL_SMOOTHING,
        ],
        "Each test set is split once. One half fits the recalibration, and the other is reported.",
    ),
    Section(
        "Thresholds",
        [operating.thresholds, operating.midpoint, RISK_COVERAGE],
        "A guaranteed threshold keeps to its error rate, but for a chance of δ.",
    ),
    Section("Further analyses", [further]),
    # Timings are only linked, so that the report is the same on every run.
    Section("Provenance", [provenance], files=[leaderboard.timings]),
)
