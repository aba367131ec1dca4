"""The task of answering, and where our method leads its rivals."""

from typing import Any

from misd.benchmark.results import Results
from misd.metrics.names import METRIC_TITLES
from misd.report.grid import Block, Grid, select
from misd.report.leaderboard_tables import SETS, leader
from misd.report.paper_tables import answerers, at_main_shots, how, titled
from misd.report.table import Best, Table, number
from misd.report.wording import counted, difference, listed, mean_with_interval

_WHERE = {
    "open-vocabulary": ", some classes without shots",
    "unknown-classes": ", unknown classes",
    "foreign-images": ", foreign images",
    "wrong-labels": ", wrong labels",
}
_LEVEL = (
    "We are level where the paired interval holds 0, and ahead or behind only “on these datasets” "
    "where the interval across datasets does."
)


def answering(results: Results) -> list[Table]:
    header = ["Method", "Accuracy", "Share accepted", "Over the leader", "Mean rank", "Answers"]
    caption = f"Ranked by the mean share accepted, at {results.about.main_shots} shots a class."
    tables = []
    for suffix, words in SETS.items():
        if (board := results[f"answering{suffix}"]).empty:
            continue
        rows = [
            [
                results.title(row["method"]),
                mean_with_interval(row, "accuracy"),
                (str if place else Best)(mean_with_interval(row, "accepted")),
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
    methods = titled(results, answerers(results))
    blocks = [Block("Accuracy ↑", at_main_shots(results), "accuracy")] * (len(methods) > 1)
    title = "Answering: accuracy by dataset"
    return Grid(results, "accuracy_with_shots", title, how(results), blocks, methods).tables()


def situation(row: dict[str, Any]) -> str:
    where = _WHERE.get(row["protocol"], "")
    where = ", unseen classes alone" if row["subset"] == "unseen" else where
    return f"{METRIC_TITLES[row['metric']]} at {row['shots']} shots{where}"


def leads(results: Results) -> list[Table]:
    caption = (
        "Ours is Second opinion, as a classifier for accuracy and the share accepted. Beside it "
        "stand the strongest rival in each situation and the linear probe."
    )
    return _leads(results, "leads", "Where our method leads, and where it does not", caption)


def messy_leads(results: Results) -> list[Table]:
    caption = (
        "Ours is Second opinion, as a classifier for the share accepted and OOD-AUROC. Beside it "
        "stand the strongest rival in each situation and the linear probe."
    )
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
    caption, tables = f"{caption} {_LEVEL}", []
    for suffix, words in SETS.items():
        if (found := results[name + suffix]).empty:
            continue
        rows = [
            [
                situation(row),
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
