"""The first screen of a report: what was found, and what was and was not run."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from misd.benchmark.results import Results
from misd.report.benchmark_tables import outcome
from misd.report.means import reasons
from misd.report.selection import select, unfinished
from misd.report.table import quoted_notes
from misd.report.wording import counted, listed, mean_with_interval, shots_title

PAPER = "“Revisiting Confidence Calibration for Misclassification Detection in VLMs” (ICLR 2026)"
_LMNS = {"lmn": "the paper's method as corrected", "lmn-as-released": "the paper's method"}
_SETTINGS = {
    "text": ("A model classifies images from class names alone.", "the model's"),
    "logits": ("The model is a network whose logits came with the data.", "the model's"),
    "none": ("The data hold features and labels, and no classifier.", "its own"),
}


def paper_introduction(results: Results) -> str:
    return (
        f"This report repeats the experiments of {PAPER}. A frozen model classifies images from "
        f"class names alone. A method sees {results.about.main_shots} labelled images per class, "
        "the shots, and gives each prediction a score. AUROC is the chance that a right prediction "
        "outscores a wrong one. The paper's method is a tiny network, the LMN."
    )


def setting(results: Results) -> str:
    model, whose = _SETTINGS[results.about.cells[0].answers]
    return (
        f"{model} A method learns from labelled images, called shots, and scores {whose} "
        f"predictions. The main tables use {shots_title(results)}. AUROC is the chance that a "
        "right prediction outscores a wrong one."
    )


def findings(results: Results) -> list[str]:
    """The user's method against the strongest other one, and against the LMN."""
    pairs, found = results["head_to_head"], []
    for mine, own in pairs.groupby("method", sort=False) if len(pairs) else ():
        for row in own.sort_values("strongest", ascending=False, kind="stable").to_dict("records"):
            if row["strongest"] or row["rival"].partition("(")[0] in _LMNS:
                found.append(_compared(results, row))
        if (tried := own["settings_tried"].iloc[0]) > 1:
            found.append(
                f"{mine} is the best of {tried} settings on these test sets, which flatters it. "
                "To choose without the test set, use a tuning_grid."
            )
    return [*found, *reasons(results, select(unfinished(results), status="failed"))]


def _compared(results: Results, row: Mapping[Any, Any]) -> str:
    verb = {"ahead": "is ahead of", "behind": "is behind", "a tie": "ties with"}[outcome(row)]
    rival = row["rival"].partition("(")[0]
    role = "the strongest other method" if row["strongest"] else _LMNS[rival]
    metric = "AUROC" if row["metric"] == "auroc" else "share accepted at 5% errors"
    said = (
        f"{results.title(row['method'])} {verb} {role}, {results.title(row['rival'])}. Its "
        f"{metric} is {row['mine']:.3f} against {row['theirs']:.3f}, a difference of "
        f"{mean_with_interval(row, 'lead', '+.3f')} (paired 95% interval)."
    )
    if row["lead_of"] < 2:
        return said
    ends = f"[{row['lead_across_low']:+.3f}, {row['lead_across_high']:+.3f}]"
    return (
        f"{said} Its mean is higher on {row['lead_wins']} of {row['lead_of']} datasets, and across "
        f"datasets the interval is {ends}."
    )


def scope(results: Results) -> dict[str, str]:
    """A few lines, by heading."""
    by_backbone = pd.DataFrame(results.cells).groupby(0, sort=False)[1]
    grid = "; ".join(f"{backbone} on {listed(datasets)}" for backbone, datasets in by_backbone)
    lines = {"Run": f"{grid}, with {counted(results.about.seeds, 'draw')} of the shots."}
    if results.protocol != "standard":
        lines["Protocol"] = f"{results.protocol}."
    if len(results["head_to_head"]) and not {m.base for m in results.about.methods} & {*_LMNS}:
        lines["Not run"] = "the paper's method. Add lmn to --methods to compare with it."
    if quoted := quoted_notes(results["metrics"]):
        lines["Quoted"] = quoted[0]
    return lines
