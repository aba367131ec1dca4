"""The report on the pipeline's results: the paper's experiments, in the paper's order."""

from misd.benchmark.results import Results
from misd.report import operating_tables as operating
from misd.report import paper_figures, paper_tables, sections, verdict_tables
from misd.report import replication_findings as findings
from misd.report import replication_tables as tables
from misd.report.leaderboard_tables import timings
from misd.report.plain_tables import further, provenance
from misd.report.sections import PAPER, Drawing, Section

TITLE = "a replication"
_SCATTER = Drawing(
    "published",
    "Published against ours",
    paper_figures.against_published,
    findings.scatter,
    "A point on the diagonal is reproduced exactly. Hollow points are from altered copies of the "
    "paper's datasets, so they need not lie on it.",
)


def introduction(results: Results) -> str:
    return (
        f"This report repeats the experiments of {PAPER}. A frozen model classifies images from "
        f"class names alone. A method sees {results.about.main_shots} labelled images per class, "
        "the shots, and gives each prediction a score. AUROC is the chance that a right prediction "
        "outscores a wrong one. The paper's method is a tiny network, the LMN."
    )


SECTIONS = (
    Section(
        "Main results",
        [tables.main, _SCATTER, tables.all_methods],
        "The paper says that the LMN is given the text embedding of the predicted class. The "
        "authors' code gives it the one with the largest raw dot product, which is often another. "
        "“As released” follows the code, and “corrected” follows the paper's text.",
        files=[tables.all_metrics, paper_tables.prompts],
    ),
    Section("Ablation", [tables.ablation], "The LMN's loss has two parts, FPC and Ψ."),
    Section(
        "Open vocabulary",
        [tables.open_vocabulary],
        "Only 62% of the classes give shots, and the paper tests on the others. There every "
        "prediction of a seen class is wrong, so a method gains merely by distrusting those "
        "classes. The rows for all classes together cannot be won that way.",
    ),
    Section(
        "Prompt-tuned bases",
        [tables.prompt_tuning],
        "The model is first adapted with a learned text or visual prompt.",
        every_backbone=True,
        absent="Not run: no tuned prompt belongs to this run's backbones and datasets.",
    ),
    Section(
        "Backbones",
        [tables.backbones],
        "The paper compares the LMN with SCT on other models. The authors' code holds only SCT's "
        "loss on the LMN's network, so that is what runs here.",
        every_backbone=True,
        absent="Not run: this run has none of the methods that the paper compares there.",
    ),
    Section(
        "Shots",
        [sections.SHOTS._replace(finding=findings.shots)],
        files=[paper_tables.shots],
        absent="Not run: this run has one number of shots.",
    ),
    Section(
        "λ and β",
        [sections.LAMBDA, sections.BETA],
        "Each sweep changes one setting, and keeps the authors' other settings for each dataset.",
        files=[paper_tables.tau, paper_tables.cost, timings, sections.TAU, sections.PSI],
    ),
    Section(
        "Calibration",
        [operating.calibration, sections.RELIABILITY],
        "A score that ranks well need not be a good probability. Each test set is split once: one "
        "half fits the recalibration, and the other is reported.",
        files=[operating.per_class, sections.PER_CLASS, sections.AUROC_AGAINST_ECE],
    ),
    Section(
        "Claims",
        [verdict_tables.claims],
        files=[verdict_tables.evidence, verdict_tables.published],
        every_backbone=True,
    ),
    Section(
        "Beyond the paper",
        [sections.RISK_COVERAGE, operating.label_smoothing],
        "In use, a threshold on the score decides which predictions go to a person. Label "
        "smoothing is the usual way to calibrate a model while it trains.",
        files=[
            operating.thresholds,
            operating.midpoint,
            operating.smoothing_statements,
            sections.LABEL_SMOOTHING,
            further,
        ],
    ),
    Section(
        "Provenance",
        [],
        "Every number of ours comes from the files in results/, which dvc repro makes from the "
        "embeddings.",
        files=[provenance],
        every_backbone=True,
    ),
)
