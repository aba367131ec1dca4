"""Every table, by the section of the report that shows it."""

from collections.abc import Callable

import pandas as pd

from misd.report import leaderboard_tables as leaderboard
from misd.report import operating_tables as operating
from misd.report import paper_tables as paper
from misd.report import verdict_tables as verdicts
from misd.report.table import Table
from misd.results import Results


def provenance(results: Results) -> list[Table]:
    about = results.about
    rows = []
    for cell in about.cells:
        images = f"{cell.pool_images:,} in the pool, {cell.test_images:,} to test"
        size = f"{cell.classes} classes, {images}"
        facts = {"size": size, **cell.provenance}
        rows += [[f"{cell.dataset} ({cell.backbone})", k, str(v)] for k, v in facts.items()]
    stages = {f"{stage} stage": f"version {number}" for stage, number in about.versions.items()}
    code = {"digest": about.all_code, **stages, **about.libraries}
    rows += [["code", name, value] for name, value in code.items() if value]
    header = ["Of", "What", "Value"]
    caption = "Where each cell came from, and the code and libraries behind the results."
    return [
        Table("provenance", "Provenance", caption, header, rows, pd.DataFrame(rows, columns=header))
    ]


BY_SECTION: dict[str, list[Callable[[Results], list[Table]]]] = {
    "verdicts": [verdicts.claims, verdicts.published],
    "leaderboard": [leaderboard.leaderboards, leaderboard.by_dataset, leaderboard.under_shift],
    "main": [paper.main, paper.ablation, paper.backbones, paper.cost],
    "open-vocabulary": [paper.open_vocabulary],
    "prompt-tuning": [paper.prompt_tuning],
    "settings": [paper.shots, paper.unsaid, paper.prompts, paper.tau],
    "calibration": [operating.calibration, operating.per_class],
    "label-smoothing": [operating.label_smoothing],
    "thresholds": [operating.thresholds, operating.midpoint],
    "provenance": [provenance],
    "timings": [leaderboard.timings],  # in no section, so that the report is the same on every run
}


def all_tables(results: Results) -> dict[str, list[Table]]:
    return {
        section: [table for build in builders for table in build(results)]
        for section, builders in BY_SECTION.items()
    }
