"""Our numbers beside the published ones, which published.csv holds as data."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from misd.benchmark.about import CellInfo
from misd.benchmark.comparison import Estimate
from misd.benchmark.estimates import Arm
from misd.benchmark.results import Results
from misd.datasets.catalog import catalog, family_of
from misd.datasets.classes import PLAIN_TEMPLATE
from misd.learning.lmn_settings import RELEASED
from misd.metrics.names import METRIC_TITLES
from misd.paper.experiment import FPC_ONLY, LMN, SHOTS, VILU, ZERO_SHOT, Study, has_other_settings
from misd.report.table import Table, Text, number, with_interval
from misd.report.wording import counted, listed

PAPERS_TABLES = ("main", "ablation", "open-vocabulary")
OUR_METHOD = {"zero-shot": ZERO_SHOT, "vilu": VILU, "fpc-only": FPC_ONLY, "lmn": LMN}
"""Each published method maps to the one of ours that runs it as the authors did."""
SAME, ANOTHER_DRAW, ALTERED = "the paper's", "another draw", "an altered copy"
CUB_CONFLICT = "‡ The paper contradicts itself: its main table gives other values for CUB."
_ROUNDING = 0.0005
_OPEN_CLIP = "open_clip results"
PAPERS_DATASETS = tuple(RELEASED["standard"])
_SPLIT_UNKNOWN = ("eurosat", "resisc45")
_PROTOCOL_AND_SUBSET = {
    "open-vocabulary": ("open-vocabulary", "unseen"),
    _OPEN_CLIP: ("benchmark-templates", "all"),
}
_COLUMNS = ["table", "backbone", "dataset", "method", "metric", "published"]
_COLUMNS += ["our_dataset", "our_method", "test_set", "ours", "low", "high", "difference"]
_COLUMNS += ["inside_interval", "verdict", "reason", "note"]
_VERDICT_WORDS = {
    "reproduced": "reproduced",
    "differs": "outside our spread in the same setting",
    "same setting": "run in the same setting, with no spread to judge by",
    "near setting": "run in a near setting",
    "not run": "not run",
}


@cache
def published_numbers() -> pd.DataFrame:
    table = pd.read_csv(Path(__file__).with_name("published.csv"), keep_default_na=False)
    return table.rename(columns={"value": "published"})


def once_each(numbers: pd.DataFrame) -> pd.DataFrame:
    """Drop the numbers that the paper's ablation repeats from its main table."""
    return numbers.drop_duplicates(["backbone", "dataset", "method", "metric", "published"])


def published_table(study: Study) -> pd.DataFrame:
    numbers = once_each(published_numbers()).to_dict("records")
    return pd.DataFrame([each | _beside_ours(study, each) for each in numbers], columns=_COLUMNS)


def how_test_set_differs(cell: CellInfo) -> tuple[str, str]:
    """Return how a cell's test set stands to the paper's, and any detail."""
    if family_of(cell.dataset) not in PAPERS_DATASETS or cell.dataset not in catalog():
        return "not in the paper", ""
    entry = catalog()[cell.dataset]
    size = f"{cell.test_images:,} images" if is_sample(cell) else ""
    detail = "; ".join(filter(None, [entry.altered, size]))
    if entry.altered:
        return ALTERED, detail
    is_own_split = cell.dataset in _SPLIT_UNKNOWN or cell.dataset not in PAPERS_DATASETS
    return ANOTHER_DRAW if is_own_split or is_sample(cell) else SAME, detail


def is_sample(cell: CellInfo) -> bool:
    """Return whether a cell has only some of its dataset's test images."""
    return cell.dataset in catalog() and cell.test_images < catalog()[cell.dataset].sizes["test"]


def single_draws(ours: Estimate, same_images: bool) -> tuple[float, float]:
    """Return the range in which 95% of single draws of the shots would fall.

    A published number is one such draw. This is Student's prediction interval, and it also allows
    for other test images unless they are the paper's. A method that ignores the shots has only
    that allowance, which then stands for differences in arithmetic.
    """
    seeds = ours.value + (ours.seeds - ours.value) * (len(ours.seeds) + 1) ** 0.5
    resamples = np.empty(0) if same_images and np.ptp(ours.seeds) else ours.resamples
    return Estimate(ours.value, seeds, resamples).interval()


def _beside_ours(study: Study, number: dict[str, Any]) -> dict[str, Any]:
    protocol, subset = _PROTOCOL_AND_SUBSET.get(number["table"], ("standard", "all"))
    arm = Arm(OUR_METHOD[number["method"]], protocol, subset, SHOTS)
    backbone, dataset = number["backbone"], number["dataset"]
    cells = [
        c for c in study.about.cells if (c.backbone, family_of(c.dataset)) == (backbone, dataset)
    ]
    estimates = study.of(arm, number["metric"], backbone)
    if not (ran := [cell for cell in cells if (backbone, cell.dataset) in estimates]):
        absent = f"{arm.method} at {SHOTS} shots" if cells else f"{backbone} on {dataset}"
        return {
            "our_method": arm.method,
            "verdict": "not run",
            "reason": f"this run lacks {absent}",
        }
    cell = min(ran, key=lambda each: each.dataset != dataset)
    ours, test_set = estimates[backbone, cell.dataset], how_test_set_differs(cell)[0]
    low, high = single_draws(ours, test_set == SAME)
    inside = low - _ROUNDING <= number["published"] <= high + _ROUNDING
    differences = [*_differences(study, number, cell)]
    if differences:
        verdict = "near setting"
    elif high - low > _ROUNDING:
        verdict = "reproduced" if inside else "differs"
    else:
        verdict = "same setting"
    return {
        "our_dataset": cell.dataset,
        "our_method": arm.method,
        "test_set": test_set,
        "ours": ours.value,
        "low": max(low, 0),
        "high": min(high, 1),
        "difference": ours.value - number["published"],
        "inside_interval": inside,
        "verdict": verdict,
        "reason": "; ".join(differences),
    }


def _differences(study: Study, number: dict[str, Any], cell: CellInfo) -> Iterator[str]:
    if (test_set := how_test_set_differs(cell)[0]) != SAME:
        yield f"the test set is {test_set}"
    if number["table"] != _OPEN_CLIP and cell.provenance.get("prompt") != PLAIN_TEMPLATE:
        yield "another prompt"
    if number["table"] == _OPEN_CLIP and cell.dataset == "flowers102":
        yield "the published figure may be a mean over classes"
    if has_other_settings(study.about, OUR_METHOD[number["method"]]):
        yield "other settings"


def summary_of(numbers: pd.DataFrame) -> str:
    """Return a sentence that counts the verdicts on the paper's own numbers among these."""
    counts = numbers.loc[numbers["table"].isin(PAPERS_TABLES), "verdict"].value_counts()
    each = listed(f"{counts[v]} {words}" for v, words in _VERDICT_WORDS.items() if v in counts)
    return f"Of the paper's {counted(counts.sum(), 'number')}: {each or 'none'}."


def with_conflict_mark(row: Mapping[str, Any]) -> str:
    return number(row["published"]) + ("‡" if "conflicts" in str(row["note"]) else "")


def every_number(results: Results) -> list[Table]:
    caption = (
        "Beside our mean is the range in which 95% of single draws of the shots would fall. "
        "Reproduced means the published setting, and the published number inside that range. Near "
        "setting means the same backbone with another test set, prompt or settings, where "
        "agreement is only a hint. Another backbone is never compared, and a number that the paper "
        "repeats counts once."
    )
    tables = published_rows(results, results["published"], "published", "Every published number")
    return [replace(table, caption=caption, finding=summary_of(table.data)) for table in tables]


def published_rows(results: Results, numbers: pd.DataFrame, name: str, title: str) -> list[Table]:
    if numbers.empty:
        return []
    rows = []
    for (source, backbone), own in numbers.groupby(["table", "backbone"], sort=False):
        heading = f"The paper's {source} table" if source in PAPERS_TABLES else source
        rows.append([f"{heading}, {backbone}"])
        rows += [_cells(results, row) for row in own.to_dict("records")]
    header = ["Dataset", "Method", "Metric", "Published", "Ours", "Difference", "Verdict"]
    notes = [CUB_CONFLICT] if any("‡" in text for row in rows for text in row) else []
    ran = numbers["inside_interval"].dropna()
    finding = f"Of the {len(ran)} that were run, {ran.sum()} lie within our spread of single draws."
    return [Table(name, title, "", header, rows, numbers, notes, finding if len(ran) else "")]


def _cells(results: Results, row: dict[str, Any]) -> list[str]:
    return [
        row["dataset"] if pd.isna(row["our_dataset"]) else row["our_dataset"],
        results.about.title(row["our_method"]),
        METRIC_TITLES[row["metric"]],
        with_conflict_mark(row),
        with_interval(row["ours"], row["low"], row["high"]),
        number(row["difference"], "+.3f"),
        Text(row["verdict"], row["reason"]),
    ]
