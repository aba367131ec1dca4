"""Fill what a profile skips, and the verdicts that need more cells, from a larger one's results.

Every such row has `quoted_from`. The profile's own tables of runs get none: they go to `quoted/`.
"""

from pathlib import Path

import pandas as pd

from misd.benchmark.evaluation import PROTOCOLS_OF_TABLE
from misd.benchmark.results import Results
from misd.errors import warn
from misd.experiments.analyses import ANALYSES, EXPERIMENT_OF, LEADS
from misd.experiments.verdicts import with_verdicts
from misd.pipeline.reproduction import gaps
from misd.storage.files import write_csv

AGREEMENT = 0.01
"""Of the paper's methods, in mean AUROC. Beyond it the other verdicts are about other methods."""


def quote(results: Results, folder: Path) -> None:
    source = Results.load(folder) if (folder / "provenance.json").exists() else None
    if source is None or (obstacle := _obstacle(results, source)):
        reason = obstacle if source else "it is missing"
        warn(f"nothing is quoted from {folder}: {reason}")
        return
    name = source.about.profile
    for table, rows in _skipped_rows(results, source).items():
        if len(rows):
            write_csv(results.folder / "quoted" / f"{table}.csv", rows.assign(quoted_from=name))
    write_csv(results.folder / "claims.csv", _claims(results["claims"], source["claims"], name))
    own, theirs = results["published"], source["published"].assign(quoted_from=name)
    missing = (own["verdict"] == "not run") & (theirs["verdict"] != "not run")
    merged = pd.concat([own[~missing], theirs[missing]]).sort_index()
    write_csv(results.folder / "published.csv", merged)


def _obstacle(results: Results, source: Results) -> str:
    own, theirs = results.about, source.about
    if (own.seeds, own.main_shots) != (theirs.seeds, theirs.main_shots):
        return "it has other seeds or shots"
    if not set(results.cells) <= set(source.cells):
        return "it lacks some of this profile's datasets"
    if list(results["claims"]) != list(source["claims"]):
        return "its claims were judged by another version of misd"
    if len(results["published"]) != len(source["published"]):
        return "it was held against other published numbers"
    runs = results["metrics"]
    apart = gaps(runs[runs["method"].isin(results.methods("paper"))], source["metrics"], ["auroc"])
    return "the paper's methods give other numbers there" if apart.max() > AGREEMENT else ""


def _skipped_rows(results: Results, source: Results) -> dict[str, pd.DataFrame]:
    skipped, found = results.about.skipped, {}
    for table in (*PROTOCOLS_OF_TABLE, *EXPERIMENT_OF):
        if len(rows := source[table]):
            here = pd.MultiIndex.from_frame(rows[["backbone", "dataset"]]).isin(results.cells)
            whole = EXPERIMENT_OF.get(table) in skipped
            found[table] = rows[here & (whole | _names(rows).isin(skipped).any(axis=1))]
    board = source["leaderboard"]
    found["leaderboard"] = board[board["protocol"].isin(skipped)]
    apart = [name for each in ANALYSES for name in each.files if name.endswith("_confirmation")]
    return found | {name: source[name] for name in (*apart, *LEADS) if results[name].empty}


def _names(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.filter(["method", "protocol"])


def _claims(own: pd.DataFrame, theirs: pd.DataFrame, name: str) -> pd.DataFrame:
    """A check that rests on more there is quoted, with its value on this profile's cells beside."""
    here = {(row["claim"], row["check"]): row for row in own.fillna("").to_dict("records")}
    rows = []
    for row in theirs.fillna("").to_dict("records"):
        mine = here.pop((row["claim"], row["check"]), {})
        same_cells = all(mine.get(key) == row[key] for key in ("backbones", "datasets"))
        if same_cells or (mine and row["outcome"] == "not run"):
            rows.append(mine)
        else:
            beside = {f"own_{key}": mine.get(key) for key in ("value", "low", "high")}
            rows.append(row | beside | {"quoted_from": name})
    table = pd.DataFrame([*rows, *here.values()]).sort_values("claim", kind="stable")
    return with_verdicts(table.mask(table == "").infer_objects())
