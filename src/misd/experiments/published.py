"""Our numbers beside the published ones, which published.csv holds as data."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from misd.benchmark.resampling import Arm, Bootstrap, Cell
from misd.datasets.catalog import family_of
from misd.inputs.names import PLAIN_TEMPLATE
from misd.learning.lmn_settings import RELEASED
from misd.metrics.bootstrap import interval

PAPER_SHOTS = 16
ROUNDING = 0.0005
NOT_THE_PAPERS = "open_clip results"
_SPLIT_UNKNOWN = ("eurosat", "resisc45")
_ARMS = {
    "open-vocabulary": ("open-vocabulary", "unseen"),
    NOT_THE_PAPERS: ("benchmark-templates", "all"),
}
_COLUMNS = ["table", "backbone", "dataset", "method", "metric", "published", "our_dataset"]
_COLUMNS += ["ours", "low", "high", "difference", "inside_interval", "verdict", "reason", "note"]


def published_numbers() -> pd.DataFrame:
    table = pd.read_csv(Path(__file__).with_name("published.csv"), keep_default_na=False)
    return table.rename(columns={"value": "published"})


def published_table(bootstrap: Bootstrap, prompts: Mapping[Cell, str | None]) -> pd.DataFrame:
    """In the published setting a number is reproduced if our 95% interval holds it."""
    rows = [
        number | _compared(number, bootstrap, prompts)
        for number in published_numbers().to_dict("records")
    ]
    return pd.DataFrame(rows, columns=_COLUMNS)


def _compared(
    number: dict[str, Any], bootstrap: Bootstrap, prompts: Mapping[Cell, str | None]
) -> dict[str, Any]:
    protocol, subset = _ARMS.get(number["table"], ("standard", "all"))
    arm = Arm(number["method"], protocol, subset, PAPER_SHOTS)
    backbone, dataset = number["backbone"], number["dataset"]
    in_grid = [cell for cell in prompts if cell[0] == backbone and family_of(cell[1]) == dataset]
    cells = [cell for cell in in_grid if bootstrap.runs(cell, arm)]
    if not cells:
        absent = f"{arm.method} at {PAPER_SHOTS} shots" if in_grid else f"{backbone} on {dataset}"
        return {"verdict": "not run", "reason": f"{absent} is not in this profile"}
    cell = min(cells, key=lambda cell: cell[1] != dataset)
    ours = interval(bootstrap.draws(cell, arm, number["metric"]))
    inside = ours["low"] - ROUNDING <= number["published"] <= ours["high"] + ROUNDING
    differences = _differences(number, cell[1], prompts[cell])
    return {
        "our_dataset": cell[1],
        "ours": ours["value"],
        "low": ours["low"],
        "high": ours["high"],
        "difference": ours["value"] - number["published"],
        "inside_interval": inside,
        "verdict": "near setting" if differences else "reproduced" if inside else "differs",
        "reason": "; ".join(differences),
    }


def is_papers_dataset(dataset: str, prompt: str | None) -> bool:
    """With the paper's own split and prompt."""
    known = dataset in RELEASED["standard"] and dataset not in _SPLIT_UNKNOWN
    return known and prompt == PLAIN_TEMPLATE


def _differences(number: dict[str, Any], dataset: str, prompt: str | None) -> list[str]:
    from_paper = number["table"] != NOT_THE_PAPERS
    found = {
        "another split": dataset != number["dataset"],
        "the published split is not known": dataset in _SPLIT_UNKNOWN,
        "another prompt": from_paper and prompt != PLAIN_TEMPLATE,
        "the published figure may be a mean over classes": not from_paper
        and dataset == "flowers102",
    }
    return [difference for difference, present in found.items() if present]
