"""Every method under unknown classes, foreign images and wrong labels."""

from collections.abc import Iterator

import pandas as pd

from misd.benchmark.evaluation import PROTOCOLS_OF_TABLE, mean_over_datasets
from misd.benchmark.protocols import MESSY, PROTOCOLS
from misd.benchmark.results import Results
from misd.metrics.names import LOWER_IS_BETTER
from misd.report.grid import Block, Grid, metric_blocks, metric_title, select
from misd.report.leaderboard_tables import SETS, runs_under
from misd.report.paper_tables import at_main_shots, auditors, how, titled
from misd.report.table import Best, Table, number, quoted_notes
from misd.report.wording import listed

_BY_DATASET = ["zero-shot", "lmn", "mcm", "knn-distance", "mahalanobis"]
_BY_DATASET += ["linear-probe-classifier", "shot-classifier"]


def _metrics(protocol: str) -> list[str]:
    return ["accepted", *["ood_auroc", "ood_fpr95"] * PROTOCOLS[protocol].has_unknown_images]


def means(results: Results) -> list[Table]:
    cases = [(protocol, suffix) for protocol in PROTOCOLS_OF_TABLE[MESSY] for suffix in SETS]
    runs = {case: runs_under(results, *case) for case in cases}
    return [_means(results, *case, own) for case, own in runs.items() if len(own)]


def _means(results: Results, protocol: str, suffix: str, runs: pd.DataFrame) -> Table:
    """Of the methods that ran wherever any did, so that all face the same images."""
    metrics, done = ["accuracy", *_metrics(protocol)], select(runs, status="ok")
    sizes = done.groupby("method").size()
    done = done[done["method"].map(sizes) == sizes.max()]
    board = mean_over_datasets(done, ["method"], metrics)
    board = board.sort_values("accepted", ascending=False, kind="stable")
    keeping = auditors(results)
    columns = [_column(board[metric]) for metric in metrics]
    rows = [
        [results.title(method), *cells, "the model's" if method in keeping else "its own"]
        for method, *cells in zip(board.index, *columns, strict=True)
    ]
    left_out = runs[(runs["status"] != "ok") & ~runs["method"].isin(board.index)]
    statuses = left_out.groupby("method", sort=False)["status"].first()
    rows += [[results.title(m), *[status] * len(metrics), ""] for m, status in statuses.items()]
    datasets = ", ".join(dict.fromkeys((done if len(done) else runs)["dataset"]))
    caption = f"Means over {datasets} at {results.about.main_shots} shots a class."
    if pd.notna(share := done["unknown_share"].mean()):
        caption += f" Of the images, {share:.0%} have no known class, and count as errors."
    name = f"messy_{protocol.replace('-', '_')}{suffix}"
    title = f"{PROTOCOLS[protocol].title}{SETS[suffix]}"
    header = ["Method", *map(metric_title, metrics), "Answers"]
    notes = [*_reasons(results, runs), *quoted_notes(runs)]
    finding = _finding(results, board)
    return Table(name, title, caption, header, rows, board.reset_index(), notes, finding)


def _column(values: pd.Series) -> list[str]:
    """The best is judged on the digits that are shown."""
    shown = values.round(3)
    best = shown.min() if values.name in LOWER_IS_BETTER else shown.max()
    return [(Best if each == best and shown.nunique() > 1 else str)(number(each)) for each in shown]


def _reasons(results: Results, runs: pd.DataFrame) -> Iterator[str]:
    every = runs["method"].nunique()
    for (status, reason), own in runs[runs["status"] != "ok"].groupby(["status", "notes"]):
        methods = [results.title(method) for method in own["method"].unique()]
        who = "every method" if len(methods) == every else listed(methods)
        cells = listed(dict.fromkeys(own["dataset"] + " (" + own["backbone"] + ")"))
        yield f"{str(status).capitalize()}: {who} on {cells}: {reason}."


def _finding(results: Results, board: pd.DataFrame) -> str:
    said = []
    for metric, words in (("accepted", "share accepted"), ("ood_auroc", "OOD-AUROC")):
        if metric in board and len(values := board[metric].dropna()):
            best = results.title(str(values.idxmax()))
            said.append(f"The highest {words} is {values.max():.3f}, for {best}.")
    return " ".join(said) or "No method gave scores."


def by_dataset(results: Results) -> list[Table]:
    blocks: list[Block] = []
    for protocol in PROTOCOLS_OF_TABLE[MESSY]:
        if len(runs := select(at_main_shots(results, MESSY), protocol=protocol)):
            blocks += metric_blocks(runs, _metrics(protocol)[:2], f"{protocol}: ")
    # A lone cell is from `misd benchmark`, whose user named each method.
    few = (*_BY_DATASET, *results.methods("added")) if results.cells[1:] else results.methods()
    title = "On messy data, by dataset"
    return Grid(results, "messy", title, how(results), blocks, titled(results, few)).tables()
