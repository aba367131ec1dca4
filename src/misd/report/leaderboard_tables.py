"""The tables of the leaderboard: auditing, answering, where our method leads, and messy data."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from misd.benchmark.evaluation import PROTOCOLS_OF_TABLE, mean_over_datasets
from misd.benchmark.protocols import MESSY, PROTOCOLS, USUAL_PROTOCOLS
from misd.benchmark.results import Results
from misd.metrics.names import LOWER_IS_BETTER, METRIC_TITLES
from misd.report.method_table import Block, MethodTable, metric_blocks
from misd.report.selection import (
    answerers,
    at_main_shots,
    auditors,
    board_of,
    method_titles,
    runs_under,
    select,
)
from misd.report.table import Best, Table, number, quoted_notes
from misd.report.wording import (
    counted,
    difference,
    listed,
    mean_with_interval,
    metric_title,
    on_datasets,
    seeds_caption,
)

CELL_SETS = {"": "", "_confirmation": ", on the confirmation sets"}
"""The suffix of a table's file, and that of its title."""
_SHIFTS = [name for name in USUAL_PROTOCOLS[1:] if name not in PROTOCOLS_OF_TABLE[MESSY]]
_GAINS = {
    "over_zero_shot": "Over zero-shot",
    "over_lmn": "Over the LMN",
    "over_leader": "Over the leader",
}
_PROTOCOL_WORDS = {
    "open-vocabulary": ", some classes without shots",
    "unknown-classes": ", unknown classes",
    "foreign-images": ", foreign images",
    "wrong-labels": ", wrong labels",
}
_OUTCOMES_CAPTION = (
    "We are level where the paired interval holds 0, and ahead or behind only “on these datasets” "
    "where the interval across datasets does."
)
_MESSY_METHODS = ["zero-shot", "lmn", "mcm", "knn-distance", "mahalanobis"]
_MESSY_METHODS += ["linear-probe-classifier", "shot-classifier", "detector"]


def auditing(results: Results) -> list[Table]:
    return _leaderboards(results, USUAL_PROTOCOLS[:1])


def other_protocols(results: Results) -> list[Table]:
    return _leaderboards(results, _SHIFTS)


def on_messy_data(results: Results) -> list[Table]:
    return _leaderboards(results, PROTOCOLS_OF_TABLE[MESSY])


def _leaderboards(results: Results, protocols: Sequence[str]) -> list[Table]:
    cases = [(protocol, suffix) for protocol in protocols for suffix in CELL_SETS]
    boards = {case: board_of(results, *case) for case in cases}
    return [_leaderboard(results, *case, board) for case, board in boards.items() if len(board)]


def _leaderboard(results: Results, protocol: str, suffix: str, board: pd.DataFrame) -> Table:
    name = f"leaderboard_{protocol.replace('-', '_')}".removesuffix("_standard") + suffix
    title = f"Auditing. {PROTOCOLS[protocol].title}{CELL_SETS[suffix]}"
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
    methods, blocks = method_titles(results, auditors(results)), [Block("AUROC ↑", runs, "auroc")]
    title = "Auditing, by dataset"
    return MethodTable(
        results, "leaderboard_by_dataset", title, seeds_caption(results), blocks, methods
    ).tables()


def under_shift(results: Results) -> list[Table]:
    blocks = [
        Block(f"AUROC, {protocol}", runs, "auroc")
        for protocol in _SHIFTS
        if len(runs := select(at_main_shots(results, PROTOCOLS[protocol].table), protocol=protocol))
    ]
    wanted = ["zero-shot", "lmn", "label-free", "linear-probe", "second-opinion"]
    wanted += results.methods("added")
    title = "Under missing shots and shifted classes, by dataset"
    return MethodTable(
        results, "shift", title, seeds_caption(results), blocks, method_titles(results, wanted)
    ).tables()


def answering(results: Results) -> list[Table]:
    header = ["Method", "Accuracy", "Share accepted", "Over the leader", "Mean rank", "Answers"]
    caption = f"Ranked by the mean share accepted, at {results.about.main_shots} shots a class."
    tables = []
    for suffix, words in CELL_SETS.items():
        if (board := results[f"answering{suffix}"]).empty:
            continue
        rows = [
            [
                results.title(row["method"]),
                mean_with_interval(row, "accuracy"),
                (Best if place == 0 else str)(mean_with_interval(row, "accepted")),
                difference(row, "over_leader"),
                number(row["mean_rank"], ".1f"),
                "the model's" if row["keeps_predictions"] else "its own",
            ]
            for place, row in enumerate(board.to_dict("records"))
        ]
        name, title = f"leaderboard_answering{suffix}", f"Answering{words}"
        notes = _failed_note(results)
        finding = f"Share accepted: {leader(results, board, 'accepted')}"
        tables.append(Table(name, title, caption, header, rows, board, notes, finding))
    return tables


def _failed_note(results: Results) -> list[str]:
    runs = select(at_main_shots(results), status="failed")
    failed = [results.title(name) for name in dict.fromkeys(runs.get("method", []))]
    return [f"Not ranked where it failed: {listed(failed)}."] if failed else []


def accuracy(results: Results) -> list[Table]:
    if len(methods := method_titles(results, answerers(results))) < 2:
        return []
    blocks = [Block("Accuracy ↑", at_main_shots(results), "accuracy")]
    title = "Answering: accuracy by dataset"
    return MethodTable(
        results, "accuracy_with_shots", title, seeds_caption(results), blocks, methods
    ).tables()


def _situation(row: dict[str, Any]) -> str:
    where = _PROTOCOL_WORDS.get(row["protocol"], "")
    where = ", unseen classes alone" if row["subset"] == "unseen" else where
    return f"{METRIC_TITLES[row['metric']]} at {row['shots']} shots{where}"


def _leads_caption(results: Results, measures: str) -> str:
    answers = "and the detector" if "detector" in results.methods() else "as a classifier"
    return (
        f"Ours is Second opinion, {answers} for {measures}. Beside it "
        "stand the strongest rival in each situation and the linear probe."
    )


def leads(results: Results) -> list[Table]:
    caption = _leads_caption(results, "accuracy and the share accepted")
    return _leads(results, "leads", "Where our method leads, and where it does not", caption)


def messy_leads(results: Results) -> list[Table]:
    caption = _leads_caption(results, "the share accepted and OOD-AUROC")
    return _leads(results, "leads_messy", "Our method and its rivals on messy data", caption)


def stream_leads(results: Results) -> list[Table]:
    caption = (
        "Ours is Second opinion with the stream, which also sees the pool's other images, without "
        "labels. Its rival is the same method without them."
    )
    title, rival = "What unlabelled images add", "itself without the stream"
    return _leads(results, "leads_stream", title, caption, rival)


def _leads(
    results: Results, name: str, heading: str, caption: str, rival: str = "the strongest rival"
) -> list[Table]:
    header = ["Situation", "Rival", "Ours", "Theirs", "Our lead", "We are", "Worst for us"]
    caption, tables = f"{caption} {_OUTCOMES_CAPTION}", []
    for suffix, words in CELL_SETS.items():
        if (found := results[name + suffix]).empty:
            continue
        rows = [
            [
                _situation(row),
                results.title(row["rival"]),
                *map(number, (row["ours"], row["theirs"])),
                difference(row, "lead"),
                row["outcome"],
                f"{row['worst_dataset']}: {row['worst_ours']:.3f} to {row['worst_theirs']:.3f}",
            ]
            for row in found.to_dict("records")
        ]
        sides = select(found, strongest=True)["outcome"].value_counts().sort_index()
        tally = listed(f"“{side}” in {count}" for side, count in sides.items())
        finding = f"Against {rival} in {counted(sides.sum(), 'situation')}, ours is {tally}."
        title = f"{heading}{words}"
        tables.append(Table(name + suffix, title, caption, header, rows, found, [], finding))
    return tables


def _messy_metrics(protocol: str) -> list[str]:
    has_unknown = PROTOCOLS[protocol].has_unknown_images
    return ["accepted", "ood_auroc", "ood_fpr95"] if has_unknown else ["accepted"]


def messy_means(results: Results) -> list[Table]:
    cases = [(protocol, suffix) for protocol in PROTOCOLS_OF_TABLE[MESSY] for suffix in CELL_SETS]
    runs = {case: runs_under(results, *case) for case in cases}
    return [_messy_means(results, *case, own) for case, own in runs.items() if len(own)]


def _messy_means(results: Results, protocol: str, suffix: str, runs: pd.DataFrame) -> Table:
    """Of the methods that ran wherever any did, so that all face the same images."""
    metrics, done = ["accuracy", *_messy_metrics(protocol)], select(runs, status="ok")
    sizes = done.groupby("method").size()
    done = done[done["method"].map(sizes) == sizes.max()]
    board = mean_over_datasets(done, ["method"], metrics)
    board = board.sort_values("accepted", ascending=False, kind="stable")
    keeping = auditors(results)
    columns = [_with_best_in_bold(board[metric]) for metric in metrics]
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
    title = f"{PROTOCOLS[protocol].title}{CELL_SETS[suffix]}"
    header = ["Method", *map(metric_title, metrics), "Answers"]
    notes = [*_reasons(results, runs), *quoted_notes(runs)]
    finding = _messy_finding(results, board)
    return Table(name, title, caption, header, rows, board.reset_index(), notes, finding)


def _with_best_in_bold(values: pd.Series) -> list[str]:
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


def _messy_finding(results: Results, board: pd.DataFrame) -> str:
    said = []
    for metric, words in (("accepted", "share accepted"), ("ood_auroc", "OOD-AUROC")):
        if metric in board and len(values := board[metric].dropna()):
            best = results.title(str(values.idxmax()))
            said.append(f"The highest {words} is {values.max():.3f}, for {best}.")
    return " ".join(said) or "No method gave scores."


def messy_by_dataset(results: Results) -> list[Table]:
    blocks: list[Block] = []
    for protocol in PROTOCOLS_OF_TABLE[MESSY]:
        if len(runs := select(at_main_shots(results, MESSY), protocol=protocol)):
            blocks += metric_blocks(runs, _messy_metrics(protocol)[:2], f"{protocol}: ")
    # A lone cell is from `misd benchmark`, whose user named each method.
    few = (
        (*_MESSY_METHODS, *results.methods("added"))
        if len(results.cells) > 1
        else results.methods()
    )
    title = "On messy data, by dataset"
    return MethodTable(
        results, "messy", title, seeds_caption(results), blocks, method_titles(results, few)
    ).tables()
