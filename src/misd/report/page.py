"""The report: one self-contained HTML page, and its Markdown twin."""

import base64
from dataclasses import dataclass, field
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from misd.files import write_text
from misd.report.table import QUOTED, Best, Table, markdown
from misd.results import Results

PAPER = "Revisiting Confidence Calibration for Misclassification Detection in VLMs (ICLR 2026)"
_OPEN_UP_TO = 32
"""Rows. Longer tables, and the variants of the leaderboard, start folded."""


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    intro: str = ""
    figures: dict[str, str] = field(default_factory=dict)
    """Each figure's file name and caption."""


_BANDS = "Bands are one standard deviation over seeds."
SECTIONS = (
    Section(
        "verdicts",
        "Verdicts",
        f"Which claims of {PAPER} hold on the datasets and backbones named.",
    ),
    Section(
        "leaderboard",
        "Leaderboard",
        "AUROC is the chance that a right prediction outranks a wrong one.",
        {"leaderboard": "The ranked methods, with 95% bootstrap intervals."},
    ),
    Section(
        "main",
        "Main and ablation tables",
        "FPR90-Success is the share of wrong predictions accepted once 90% of the right ones are. "
        "FPR90-Error is the share of right ones rejected once 90% of the wrong ones are.",
    ),
    Section(
        "open-vocabulary",
        "Open vocabulary",
        "Among unseen classes alone, every prediction of a seen class is wrong, so a control that "
        "never looks at the shots can win. Judge methods on seen and unseen classes together.",
    ),
    Section("prompt-tuning", "Prompt-tuned bases"),
    Section(
        "settings",
        "Shots, settings and prompts",
        figures={
            "shots": f"AUROC by shots a class. {_BANDS}",
            "lambda": f"The LMN across λ, at each dataset's released β. {_BANDS}",
            "beta": f"The LMN across β, at each dataset's released λ. {_BANDS}",
            "tau": "The LMN's factor τ, with one standard deviation over seeds.",
        },
    ),
    Section(
        "calibration",
        "Calibration",
        "Each test set is split once. One half fits the recalibration, and the other is reported.",
        {
            "auroc_against_ece": "AUROC beside ECE. Recalibration moves the second alone.",
            "reliability": "Reliability in 10 equal-width bins for seed 0, with 95% Wilson "
            "intervals. The number under a bin counts its images.",
            "per_class": "One point for each predicted class, sized by its number of images.",
            "psi": "The paper's target curve, and the precision that it allows beside that of "
            "perfect calibration, for evenly spread confidences. No data enter this figure.",
        },
    ),
    Section(
        "label-smoothing",
        "Label smoothing",
        figures={"label_smoothing": f"A linear head on the shots, across ε. {_BANDS}"},
    ),
    Section(
        "thresholds",
        "Thresholds",
        figures={"risk_coverage": f"Risk against coverage on the evaluation halves. {_BANDS}"},
    ),
    Section(
        "provenance", "Provenance", "Fit times vary from run to run, and are in tables/timings.md."
    ),
)


@dataclass(frozen=True)
class _Part:
    section: Section
    tables: list[Table]
    figures: dict[str, str]


def _folded(table: Table) -> bool:
    secondary = table.name.startswith("leaderboard_") or table.name.endswith("_confirmation")
    secondary &= table.name != "leaderboard_confirmation"
    return secondary or (
        len(table.rows) > _OPEN_UP_TO and table.name not in ("main", "claims_evidence")
    )


def write_report(results: Results, tables: dict[str, list[Table]], folder: Path) -> None:
    """The figures must already be in `folder`/figures."""
    parts = []
    for section in SECTIONS:
        drawn = {n: text for n, text in section.figures.items() if _png(folder, n).exists()}
        if tables[section.name] or drawn.keys() - {"psi"}:
            parts.append(_Part(section, tables[section.name], drawn))
    title = f"Misclassification detection: {results.about.profile}"
    cells = ", ".join(f"{dataset} ({backbone})" for backbone, dataset in results.cells)
    summary = f"Run on {cells}. Every number is this run's own unless it is marked as published"
    summary += f", or with {QUOTED} as quoted." if (results.folder / "quoted").is_dir() else "."
    write_text(folder / "report.md", _markdown(title, summary, parts))
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    template = Path(__file__).with_name("report.html.j2").read_text(encoding="utf-8")
    page = environment.from_string(template).render(
        title=title,
        summary=summary,
        parts=parts,
        folded=_folded,
        is_best=lambda cell: isinstance(cell, Best),
        picture=lambda name: base64.b64encode(_png(folder, name).read_bytes()).decode(),
    )
    write_text(folder / "report.html", page + "\n")


def _png(folder: Path, name: str) -> Path:
    return folder / "figures" / f"{name}.png"


def _markdown(title: str, summary: str, parts: list[_Part]) -> str:
    blocks = [f"# {markdown(title)}", markdown(summary)]
    for part in parts:
        blocks += [f"## {part.section.title}", markdown(part.section.intro)]
        for table in part.tables:
            text = table.markdown().strip()
            fold = f"<details><summary>{table.title}</summary>\n\n{text}\n\n</details>"
            blocks.append(fold if _folded(table) else text)
        blocks += [f"![{text}](figures/{n}.png)\n\n*{text}*" for n, text in part.figures.items()]
    return "\n\n".join(filter(None, blocks)) + "\n"
