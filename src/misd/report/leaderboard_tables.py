"""Every method against every other, with what each gets to see."""

import pandas as pd

from misd.report.grid import Block, Grid, select
from misd.report.paper_tables import at_main_shots, how, titled
from misd.report.table import Best, Table, number, with_interval
from misd.results import Results

_PROTOCOLS = {
    "standard": ("leaderboard", "Leaderboard", "metrics"),
    "open-vocabulary": (
        "leaderboard_open_vocabulary",
        "With shots for the seen classes only, on all classes",
        "open_vocabulary",
    ),
    "long-tail": ("leaderboard_long_tail", "With class frequencies of 20 to 1", "shift"),
    "absent-classes": ("leaderboard_absent_classes", "With 30% of the classes absent", "shift"),
}
_GAINS = {
    "over_zero_shot": "Over zero-shot",
    "over_lmn": "Over the LMN",
    "over_leader": "Over the leader",
}


def leaderboards(results: Results) -> list[Table]:
    tables = []
    for protocol, (name, title, source) in _PROTOCOLS.items():
        board = select(results["leaderboard"], protocol=protocol)
        if len(board):
            runs = select(at_main_shots(results, source), protocol=protocol)
            tables.append(_leaderboard(results, name, title, board, runs))
    return tables


def _leaderboard(
    results: Results, name: str, title: str, board: pd.DataFrame, runs: pd.DataFrame
) -> Table:
    sees = {method.name: ", ".join(method.sees) or "nothing" for method in results.about.methods}
    accuracy = runs.groupby("method")["accuracy"].mean()
    board = board.assign(sees=board["method"].map(sees), accuracy=board["method"].map(accuracy))
    gains = {key: text for key, text in _GAINS.items() if key in board}
    rows, most = [], board["datasets"].max()
    for place, row in enumerate(board.to_dict("records")):
        auroc = with_interval(row["auroc"], row["auroc_low"], row["auroc_high"])
        flags = "" if row["keeps_predictions"] else " †"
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
    caption = (
        f"Mean AUROC over datasets at {results.about.main_shots} shots a class, and paired "
        "differences, with 95% bootstrap intervals over test images and seeds."
    )
    notes = (
        []
        if board["keeps_predictions"].all()
        else ["† It changes predictions, so it is judged on other errors and is not ranked."]
    )
    if absent := [
        results.title(m) for m in dict.fromkeys(runs["method"]) if m not in set(board["method"])
    ]:
        notes.append(
            f"Not run, failed or undefined (see the table by dataset): {', '.join(absent)}."
        )
    header = ["Method", "Sees", "AUROC", "Mean rank", *gains.values(), "Accuracy"]
    return Table(name, title, caption, header, rows, board, notes)


def by_dataset(results: Results) -> list[Table]:
    runs = at_main_shots(results)
    runs = runs if len(runs) else at_main_shots(results, "open_vocabulary")
    detectors = titled(results, [m for m in results.methods() if m != "shot-classifier"])
    classifiers = titled(results, ("zero-shot", "shot-classifier"))
    times = [Block("Seconds a fit", results["timings"], "fit_seconds", False, ".2f")]
    auroc, accuracy = [Block("AUROC ↑", runs, "auroc")], [Block("Accuracy ↑", runs, "accuracy")]
    grids = [
        Grid(
            results,
            "leaderboard_by_dataset",
            "Every detector, by dataset",
            how(results),
            auroc,
            detectors,
        ),
        Grid(
            results,
            "accuracy_with_shots",
            "What the shots buy as a classifier",
            how(results),
            accuracy,
            classifiers,
        ),
        Grid(
            results,
            "timings_all",
            "Fit times",
            "On one thread. They vary from run to run.",
            times,
            detectors,
        ),
    ]
    return [table for grid in grids for table in grid.tables()]


def under_shift(results: Results) -> list[Table]:
    blocks = [
        Block(f"AUROC, {protocol}", runs, "auroc")
        for protocol, (*_, source) in _PROTOCOLS.items()
        if protocol != "standard"
        if len(runs := select(at_main_shots(results, source), protocol=protocol))
    ]
    wanted = ("zero-shot", "lmn", "label-free", "second-opinion", *results.methods("added"))
    title = "Under missing shots and shifted classes, by dataset"
    return Grid(results, "shift", title, how(results), blocks, titled(results, wanted)).tables()
