"""The task of auditing: each method against the others, with what each gets to see."""

from collections.abc import Sequence

import pandas as pd

from misd.benchmark.evaluation import PROTOCOLS_OF_TABLE
from misd.benchmark.protocols import MESSY, PROTOCOLS, USUAL_PROTOCOLS
from misd.benchmark.results import Results
from misd.report.grid import Block, Grid, select
from misd.report.paper_tables import at_main_shots, auditors, how, titled
from misd.report.table import Best, Table, number
from misd.report.wording import counted, difference, listed, mean_with_interval, on_datasets

SETS = {"": "", "_confirmation": ", on the confirmation sets"}
_SHIFTS = [name for name in USUAL_PROTOCOLS[1:] if name not in PROTOCOLS_OF_TABLE[MESSY]]
_GAINS = {
    "over_zero_shot": "Over zero-shot",
    "over_lmn": "Over the LMN",
    "over_leader": "Over the leader",
}


def auditing(results: Results) -> list[Table]:
    return _leaderboards(results, USUAL_PROTOCOLS[:1])


def other_protocols(results: Results) -> list[Table]:
    return _leaderboards(results, _SHIFTS)


def on_messy_data(results: Results) -> list[Table]:
    return _leaderboards(results, PROTOCOLS_OF_TABLE[MESSY])


def board_of(results: Results, protocol: str = "standard", suffix: str = "") -> pd.DataFrame:
    """The auditors, best first."""
    return select(results[f"leaderboard{suffix}"], protocol=protocol, keeps_predictions=True)


def runs_under(results: Results, protocol: str, suffix: str) -> pd.DataFrame:
    runs = select(at_main_shots(results, PROTOCOLS[protocol].table), protocol=protocol)
    datasets = [dataset for _, dataset in results.about.cells_where(confirmation=bool(suffix))]
    return runs[runs["dataset"].isin(datasets)] if len(runs) else runs


def _leaderboards(results: Results, protocols: Sequence[str]) -> list[Table]:
    cases = [(protocol, suffix) for protocol in protocols for suffix in SETS]
    boards = {case: board_of(results, *case) for case in cases}
    return [_leaderboard(results, *case, board) for case, board in boards.items() if len(board)]


def _leaderboard(results: Results, protocol: str, suffix: str, board: pd.DataFrame) -> Table:
    name = f"leaderboard_{protocol.replace('-', '_')}".removesuffix("_standard") + suffix
    title = f"Auditing. {PROTOCOLS[protocol].title}{SETS[suffix]}"
    runs = runs_under(results, protocol, suffix)
    sees = {method.name: ", ".join(method.sees) or "nothing" for method in results.about.methods}
    board = board.assign(sees=board["method"].map(sees).fillna(""))
    gains = {key: text for key, text in _GAINS.items() if key in board}
    rows, most = [], board["datasets"].max()
    for place, row in enumerate(board.to_dict("records")):
        auroc = mean_with_interval(row, "auroc")
        flags = "" if row["datasets"] == most else f" ({row['datasets']} of {most} datasets)"
        first = [results.title(row["method"]) + flags, Best(auroc) if place == 0 else auroc]
        more = [number(row["mean_rank"], ".1f"), row["sees"]]
        rows.append([*first, *(difference(row, key) for key in gains), *more])
    datasets = ", ".join(dict.fromkeys(runs["dataset"])) or counted(most, "dataset")
    caption = f"Mean AUROC over {datasets} at {results.about.main_shots} shots a class."
    notes = []
    unranked = set(runs["method"]) - set(board["method"])
    if absent := [results.title(method) for method in auditors(results) if method in unranked]:
        notes.append(f"Not ranked (see the table by dataset): {listed(absent)}.")
    header = ["Method", "AUROC", *gains.values(), "Mean rank", "Sees"]
    return Table(name, title, caption, header, rows, board, notes, leader(results, board, "auroc"))


def leader(results: Results, board: pd.DataFrame, metric: str) -> str:
    """The first of a board, and how the second stands to it."""
    first, *others = board[board["datasets"] == board["datasets"].max()].to_dict("records")
    said = f"{results.title(first['method'])} has the highest mean, {first[metric]:.3f}"
    if not others:
        return f"{said}, over {counted(first['datasets'], 'dataset')}."
    said += f". Next is {results.title(others[0]['method'])} with {others[0][metric]:.3f}"
    compared = others[0].get("over_leader_of", 0) > 1
    return said + (
        f", which beats it {on_datasets(others[0], 'over_leader')}." if compared else "."
    )


def by_dataset(results: Results) -> list[Table]:
    runs = select(results["metrics"], shots=results.about.main_shots, subset="all")
    methods, blocks = titled(results, auditors(results)), [Block("AUROC ↑", runs, "auroc")]
    title = "Auditing, by dataset"
    return Grid(results, "leaderboard_by_dataset", title, how(results), blocks, methods).tables()


def timings(results: Results) -> list[Table]:
    times = [Block("Seconds a fit", results["timings"], "fit_seconds", False, ".2f")]
    methods = titled(results, dict.fromkeys(results["timings"].get("method", [])))
    caption = f"At {results.about.main_shots} shots, on one thread. They vary from run to run."
    return Grid(results, "timings", "Fit times", caption, times, methods).tables()


def under_shift(results: Results) -> list[Table]:
    blocks = [
        Block(f"AUROC, {protocol}", runs, "auroc")
        for protocol in _SHIFTS
        if len(runs := select(at_main_shots(results, PROTOCOLS[protocol].table), protocol=protocol))
    ]
    wanted = ["zero-shot", "lmn", "label-free", "linear-probe", "second-opinion"]
    wanted += results.methods("added")
    title = "Under missing shots and shifted classes, by dataset"
    return Grid(results, "shift", title, how(results), blocks, titled(results, wanted)).tables()
