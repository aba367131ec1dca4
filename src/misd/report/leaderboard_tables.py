"""Every method against every other, with what each gets to see."""

import pandas as pd

from misd.benchmark.evaluation import mean_over_datasets
from misd.benchmark.protocols import PROTOCOLS, USUAL_PROTOCOLS
from misd.benchmark.results import Results
from misd.report.grid import Block, Grid, select
from misd.report.paper_tables import at_main_shots, how, titled
from misd.report.table import QUOTED, Best, Table, number, quoted_note, source_of, with_interval

_GAINS = {
    "over_zero_shot": "Over zero-shot",
    "over_lmn": "Over the LMN",
    "over_leader": "Over the leader",
}


def leaderboards(results: Results) -> list[Table]:
    tables = []
    for protocol in USUAL_PROTOCOLS:
        source, title, *_ = PROTOCOLS[protocol]
        name = f"leaderboard_{protocol.replace('-', '_')}".removesuffix("_standard")
        runs = select(at_main_shots(results, source), protocol=protocol)
        for suffix, words in (("", ""), ("_confirmation", ", on the confirmation sets")):
            board = select(results.with_quoted(f"leaderboard{suffix}"), protocol=protocol)
            if len(board):
                cells = results.about.cells_where(confirmation=bool(suffix))
                own = runs[runs["dataset"].isin([dataset for _, dataset in cells])]
                tables.append(_leaderboard(results, name + suffix, title + words, board, own))
    return tables


def _leaderboard(
    results: Results, name: str, title: str, board: pd.DataFrame, runs: pd.DataFrame
) -> Table:
    if wholly_quoted := source_of(board):
        title, runs = f"{title} {QUOTED}", runs[:0]
    board = _with_quoted_methods(board, runs)
    sees = {method.name: ", ".join(method.sees) or "nothing" for method in results.about.methods}
    board = board.assign(sees=board["method"].map(sees).fillna(""))
    gains = {key: text for key, text in _GAINS.items() if key in board}
    rows, most = [], board["datasets"].max()
    for place, row in enumerate(board.to_dict("records")):
        auroc = with_interval(row["auroc"], row["auroc_low"], row["auroc_high"])
        flags = "" if row["keeps_predictions"] else " †"
        flags += f" {QUOTED}" * (not wholly_quoted and isinstance(row.get("quoted_from"), str))
        flags += "" if row["datasets"] == most else f" ({row['datasets']} of {most} datasets)"
        rows.append(
            [
                results.title(row["method"]) + flags,
                row["sees"],
                Best(auroc) if place == 0 else auroc,
                number(row["mean_rank"], ".1f"),
                *(with_interval(row[k], row[f"{k}_low"], row[f"{k}_high"], "+.3f") for k in gains),
                number(row["accuracy"]),
            ]
        )
    datasets = ", ".join(dict.fromkeys(runs["dataset"])) or f"that profile's {most} datasets"
    caption = (
        f"Mean AUROC over {datasets} at {results.about.main_shots} shots a class, and paired "
        "differences, with 95% bootstrap intervals over test images and seeds."
    )
    if "confirmation" in name:
        caption += " No design of ours has seen these. Several backbones on a dataset count as one."
    notes = [quoted_note(source)] if (source := source_of(board)) else []
    if not board["keeps_predictions"].all():
        notes.append("† It changes predictions, so it is judged on other errors and is not ranked.")
    if absent := [
        results.title(m) for m in dict.fromkeys(runs["method"]) if m not in set(board["method"])
    ]:
        notes.append(
            f"Not run, failed or undefined (see the table by dataset): {', '.join(absent)}."
        )
    header = ["Method", "Sees", "AUROC", "Mean rank", *gains.values(), "Accuracy"]
    return Table(name, title, caption, header, rows, board, notes)


def _with_quoted_methods(board: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """A quoted method has no scores here, and so no interval or rank."""
    if runs.empty:
        return board
    means = mean_over_datasets(runs, ["method"], ["auroc", "accuracy"])
    if "accuracy" not in board:  # earlier results
        board = board.assign(accuracy=board["method"].map(means["accuracy"]))
    if not (source := source_of(runs)):
        return board
    quoted = means.loc[runs.dropna(subset=["quoted_from", "auroc"])["method"].unique()]
    datasets = runs.dropna(subset="auroc").groupby("method")["dataset"].nunique()
    quoted = quoted.assign(datasets=datasets, keeps_predictions=True, quoted_from=source)
    ranked = board["mean_rank"].notna()
    top = pd.concat([board[ranked], quoted.reset_index()])
    top = top.sort_values("auroc", ascending=False, kind="stable")
    return pd.concat([top, board[~ranked]], ignore_index=True)


def by_dataset(results: Results) -> list[Table]:
    runs = at_main_shots(results)
    runs = runs if len(runs) else at_main_shots(results, "open_vocabulary")
    detectors = titled(results, [m for m in results.methods() if m != "shot-classifier"])
    classifiers = titled(results, ("zero-shot", "shot-classifier"))
    auroc, accuracy = [Block("AUROC ↑", runs, "auroc")], [Block("Accuracy ↑", runs, "accuracy")]
    grids = [
        ("leaderboard_by_dataset", "Every detector, by dataset", auroc, detectors),
        ("accuracy_with_shots", "What the shots buy as a classifier", accuracy, classifiers),
    ]
    return [t for n, title, *g in grids for t in Grid(results, n, title, how(results), *g).tables()]


def timings(results: Results) -> list[Table]:
    times = [Block("Seconds a fit", results["timings"], "fit_seconds", False, ".2f")]
    methods = titled(results, dict.fromkeys(results["timings"].get("method", [])))
    caption = f"At {results.about.main_shots} shots, on one thread. They vary from run to run."
    return Grid(results, "timings", "Fit times", caption, times, methods).tables()


def under_shift(results: Results) -> list[Table]:
    blocks = [
        Block(f"AUROC, {protocol}", runs, "auroc")
        for protocol in USUAL_PROTOCOLS[1:]
        if len(runs := select(at_main_shots(results, PROTOCOLS[protocol].table), protocol=protocol))
    ]
    wanted = ("zero-shot", "lmn", "label-free", "second-opinion", *results.methods("added"))
    title = "Under missing shots and shifted classes, by dataset"
    return Grid(results, "shift", title, how(results), blocks, titled(results, wanted)).tables()
