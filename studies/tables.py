"""Write the measured tables into the README and the docs. Run it after a study or the pipeline.

Each goes between `<!-- table: NAME -->` and `<!-- end -->`.
"""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from misd.datasets.catalog import family_of
from misd.metrics.names import METRIC_TITLES
from misd.paper.published import published_numbers
from studies.common import HERE
from studies.speed.gpu.table import speed_on_a_gpu
from studies.speed.table import speed
from studies.thresholds import CASES, LATER, PAIR

PAGES = [HERE.parent / "README.md", *sorted(HERE.parent.glob("docs/*.md"))]
SPEED_PAGE = HERE.parent / "docs/performance.md"
_MAIN_COLUMNS = {
    "Zero-shot<br>paper": ("zero-shot", "published"),
    "Zero-shot<br>ours": ("zero-shot", "ours"),
    "ViLU<br>paper": ("vilu", "published"),
    "ViLU<br>ours": ("vilu", "ours"),
    "LMN<br>paper": ("lmn", "published"),
    "LMN<br>as released": ("lmn-as-released", "ours"),
    "LMN<br>corrected": ("lmn", "ours"),
}
_ORDERS = {
    "page": "the page's order",
    "random": "random order",
    "cleanlab": "cleanlab on our detector",
    "cleanlab-probe": "cleanlab on a linear probe",
}
_DESIGNS = ["**our design**", "the final vector alone", "mixed with kernel ridge regression"]


def main_table() -> str:
    entries = pd.read_csv(HERE.parent / "paper_tables/tables/main.csv").query("metric == 'auroc'")
    lines = [f"| Dataset | {' | '.join(_MAIN_COLUMNS)} |", "|:--|" + "--:|" * len(_MAIN_COLUMNS)]
    for dataset, own in entries.groupby("dataset", sort=False):
        values = own.set_index(["method", "source"])["value"]
        cells = (f"{values[column]:.3f}" for column in _MAIN_COLUMNS.values())
        lines.append(f"| {dataset} | {' | '.join(cells)} |")
    return "\n".join(lines)


def verdicts() -> str:
    claims = pd.read_csv(HERE.parent / "results/claims.csv").drop_duplicates("claim")
    rows = (f"| {row.claim}. {row.statement} | {row.verdict} |" for row in claims.itertuples())
    return "\n".join(["| The paper says | Our verdict |", "|:--|:--|", *rows])


def thresholds() -> str:
    runs, rows = pd.read_csv(HERE / "results/thresholds.csv").query("case in @CASES"), []
    runs = runs[~runs["case"].isin([LATER, PAIR])]
    for case, draws in sorted(runs.groupby("case"), key=lambda pair: CASES.index(str(pair[0]))):
        means = draws.groupby("dataset")[["errors", "accepted", "hindsight"]].mean()
        nothing = (draws["accepted"] == 0).groupby(draws["dataset"]).mean().mean()
        columns = {
            "Errors among the accepted": means["errors"].mean(),
            "The same on the worst dataset": means["errors"].max(),
            "Accepted": means["accepted"].mean(),
            "Accepted in hindsight": means["hindsight"].mean(),
            "Detectors that accept nothing": nothing,
        }
        rows.append(pd.Series(columns, name=case))
    return _markdown(pd.DataFrame(rows), "none")


def shifts() -> str:
    runs = pd.read_csv(HERE / "results/thresholds.csv").query("case not in @CASES")
    runs["wrongly"] = (runs["accepted"] * runs["errors"]).fillna(0)
    shift = runs["shift"].str.replace(r".*-\d", "five corruptions", regex=True)
    runs["name"] = (runs["dataset"] + ", " + shift).fillna("another mix of the classes")
    means = runs.groupby([runs["case"] == "new labels", "name"], sort=False).mean(numeric_only=True)
    means["errors"] = means["wrongly"] / means["accepted"]
    before, after = means.loc[False].sort_index(), means.loc[True]
    columns = {
        "Drift found": before["drift"],
        "Accepted": before["accepted"],
        "Errors": before["errors"],
        "With 40 labels:<br>accepted": after["accepted"],
        "With 40 labels:<br>errors": after["errors"],
        "With 40 labels:<br>accepted in hindsight": after["hindsight"],
    }
    return _markdown(pd.DataFrame(columns, before.index), "")


def design() -> str:
    runs = pd.read_csv(HERE / "results/design.csv").query("design in @_DESIGNS")
    return _markdown(runs.pivot_table("value", "design", "measure", sort=False), "")


def review_loop() -> str:
    runs = pd.read_csv(HERE / "results/review_loop.csv")
    by_hand, errors = (runs.pivot_table(each, "dataset", "order") for each in ("by_hand", "errors"))
    columns = {
        "Labelled by hand": by_hand.mean(),
        "Most on one dataset": by_hand.max(),
        "Errors among the rest": errors.mean(),
        "Errors on the worst dataset": errors.max(),
    }
    return _markdown(pd.DataFrame(columns).loc[[*_ORDERS]].rename(_ORDERS), "none")


def single_draws() -> str:
    runs = pd.read_csv(HERE / "results/single_draws.csv").query("case == dataset")
    numbers = published_numbers().query("table == 'main' and method == 'lmn' and metric == 'auroc'")
    published = numbers.set_index("dataset")["published"]
    lines = ["| | Zero-shot | LMN, mean | Lowest | Highest | Published | Draws below published |"]
    lines.append("|:--|" + "--:|" * 6)
    for dataset, own in runs.groupby("dataset", sort=False):
        plain, lmn = (
            own.loc[own["method"] == m, "auroc"] for m in ("zero-shot", "lmn-as-released")
        )
        theirs = published[family_of(str(dataset))]
        values = (plain.mean(), lmn.mean(), lmn.min(), lmn.max(), theirs)
        below = f"{(lmn < theirs).sum()} of {len(lmn)}"
        lines.append(f"| {dataset} | {' | '.join(f'{value:.3f}' for value in values)} | {below} |")
    return "\n".join(lines)


def rivals() -> str:
    runs = pd.read_csv(HERE / "results/rivals.csv").groupby(["dataset", "method"]).mean()
    published = pd.read_csv(HERE / "rivals_published.csv")
    lines = ["| Dataset | Method | Metric | Published | Ours |", "|:--|:--|:--|--:|--:|"]
    for row in published.query("method != 'zero-shot' or metric == 'auroc'").itertuples():
        versions = [(row.dataset, row.method), (row.dataset, f"{row.method}-augmented")]
        for key in runs.index.intersection(versions):
            cells = [f"{row.value:.3f}", f"{runs.loc[key, row.metric]:.3f}"]
            lines.append(f"| {' | '.join([*key, METRIC_TITLES[row.metric], *cells])} |")
    return "\n".join(lines)


def excerpt(table: str, methods: list[str], columns: list[str]) -> str:
    """Return a few rows and columns of one of the leaderboard's tables."""
    means = pd.read_csv(HERE.parent / f"leaderboard/tables/{table}.csv", index_col="method")
    titles = [title.replace("Those classes alone", "Classes without shots") for title in columns]
    lines = [f"| Method | {' | '.join(titles)} |", "|:--|" + "--:|" * len(columns)]
    for name, row in means.loc[methods, columns].iterrows():
        lines.append(_row_of(name, row))
    return "\n".join(lines)


def other_fields() -> str:
    """Return the AUROC on the other fields, with a column for each board and number of shots."""
    titles = [f"{title}<br>{shots}" for title in _FIELDS.values() for shots in _SHOTS]
    lines = [f"| Method | {' | '.join(titles)} |", "|:--|" + "--:|" * len(titles)]
    methods = ["zero-shot", "lmn-as-released", "vilu-augmented", "gda", *_DETECTORS[-3:]]
    files = (HERE.parent / f"leaderboard/tables/detection_fields_{board}.csv" for board in _FIELDS)
    means = pd.concat([pd.read_csv(file, index_col="method")[_SHOTS] for file in files], axis=1)
    lines += [_row_of(name, row) for name, row in means.loc[methods].iterrows()]
    return "\n".join(lines)


def _row_of(method: object, values: pd.Series) -> str:
    cells = ("not run" if np.isnan(value) else f"{value:.3f}" for value in values)
    return f"| `{method}` | {' | '.join(cells)} |"


def _markdown(shares: pd.DataFrame, missing: str) -> str:
    rows = [["%", *shares.columns], [":--", *["--:"] * shares.shape[1]]]
    rows += [
        [str(name).strip(), *(f"{100 * x:.1f}" if np.isfinite(x) else missing for x in row)]
        for name, row in shares.iterrows()
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


_DETECTORS = ["zero-shot", "lmn-as-released", "lmn", "vilu", "vilu-augmented", "linear-probe"]
_DETECTORS += ["linear-probe-inner", "proker-inner", "second-opinion"]
_RIVALS = [f"{name}-classifier" for name in ("linear-probe", "linear-probe-inner", "proker-inner")]
_CLASSIFIERS = ["zero-shot", *_RIVALS, "detector"]
_SHOTS = ["16 shots", "4 shots"]
_MESSY = ["Unknown classes", "Foreign images", "Wrong labels"]
_FIELDS = {"clip-b32": "B/32", "siglip-b16": "SigLIP", "confirmation": "Held out"}
TABLES: dict[str, Callable[[], str]] = {
    "main": main_table,
    "verdicts": verdicts,
    "single draws": single_draws,
    "thresholds": thresholds,
    "shifts": shifts,
    "review loop": review_loop,
    "design": design,
    "rivals": rivals,
    "speed": speed,
    "speed on a GPU": speed_on_a_gpu,
    "detection": partial(
        excerpt,
        "detection_clip-b32",
        _DETECTORS,
        [*_SHOTS, "Those classes alone"],
    ),
    "selective": partial(excerpt, "selective_clip-b32", _CLASSIFIERS, [*_SHOTS, *_MESSY]),
    "other fields": other_fields,
}


def with_current_tables(text: str) -> str:
    return re.sub(
        r"(<!-- table: (.+?) -->).*?(<!-- end -->)",
        lambda found: "\n\n".join([found[1], TABLES[found[2]](), found[3]]),
        text,
        flags=re.DOTALL,
    )


def update(page: Path) -> None:
    page.write_text(with_current_tables(page.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    for page in PAGES:
        update(page)
