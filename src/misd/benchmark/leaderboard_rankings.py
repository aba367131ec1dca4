"""The leaderboard's rankings and duels, made from its rows of runs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from misd.benchmark.about import About, CellInfo
from misd.benchmark.comparison import compare_by
from misd.benchmark.estimates import Arm, Estimates, from_rows
from misd.benchmark.evaluation import Tables, with_own_predictions
from misd.benchmark.rankings import Row, by_method, ranking
from misd.benchmark.runs import Cell

DETECTION, SELECTIVE = "detection", "selective"
"""The two tasks are misclassification detection and selective classification."""
METRICS = {DETECTION: "auroc", SELECTIVE: "accepted"}
_OTHER_PROTOCOLS = {
    "long-tail": "Long tail",
    "absent-classes": "Absent classes",
    "unknown-classes": "Unknown classes",
    "foreign-images": "Foreign images",
    "wrong-labels": "Wrong labels",
}
_OUR_ENTRY = {DETECTION: "second-opinion", SELECTIVE: "detector"}
_CONTROL = "distrust-seen"  # it was built to game one subset, so it is no rival


class Situation(NamedTuple):
    title: str
    metric: str
    like: Arm


class Board(NamedTuple):
    """The cells over which one ranking takes its means."""

    name: str
    title: str
    is_other_field: bool = False

    @property
    def heading(self) -> str:
        return self.title[0].upper() + self.title[1:]


def boards(about: About) -> dict[Board, list[Cell]]:
    """Return the cells of each board. Those of the held-out datasets come last."""
    found = defaultdict(list)
    for cell in sorted(about.cells, key=lambda cell: (cell.confirmation, cell.role)):
        if cell.role != "shifts only":
            found[_board_of(cell)].append((cell.backbone, cell.dataset))
    return found


def _board_of(cell: CellInfo) -> Board:
    """Each backbone has a board. The held-out datasets are few, so theirs has all backbones."""
    if cell.role == "other field":
        if cell.confirmation:
            return Board("fields_confirmation", "held-out datasets from other fields", True)
        return Board(f"fields_{cell.backbone}", f"other fields, with {cell.backbone}", True)
    if cell.confirmation:
        return Board("confirmation", "held-out datasets")
    return Board(cell.backbone, f"the main datasets, with {cell.backbone}")


def _situations(about: About, task: str) -> Iterator[Situation]:
    metric, main = METRICS[task], Arm("", shots=about.main_shots)
    for count in dict.fromkeys([about.main_shots, *about.shots]):
        yield Situation(f"{count} shots", metric, main._replace(shots=count))
    open_vocabulary = main._replace(protocol="open-vocabulary")
    yield Situation("Some classes without shots", metric, open_vocabulary)
    if task == DETECTION:
        yield Situation("Those classes alone", metric, open_vocabulary._replace(subset="unseen"))
    for protocol, title in _OTHER_PROTOCOLS.items():
        yield Situation(title, metric, main._replace(protocol=protocol))
    if task == SELECTIVE:
        yield Situation("Accuracy", "accuracy", main)
        foreign = main._replace(protocol="foreign-images")
        yield Situation("OOD-AUROC on foreign images", "ood_auroc", foreign)


def entrants(about: About, own_predictions: set[str], task: str) -> list[str]:
    """Return the methods of a task. The model's own confidence is the baseline of both."""
    if task == DETECTION:
        return [name for name in about.names() if name not in own_predictions]
    return [name for name in about.names() if name in own_predictions or name == "zero-shot"]


def leaderboard_tables(runs: pd.DataFrame, about: About) -> Tables:
    estimates = from_rows(runs, ["auroc", "accepted", "accuracy", "ood_auroc"])
    own_predictions = with_own_predictions(runs)
    rankings, duels = list[Row](), list[Row]()
    for board, cells in boards(about).items():
        for task in _OUR_ENTRY:
            names = entrants(about, own_predictions, task)
            for situation in _situations(about, task):
                title, metric, like = situation
                where = {"board": board.name, "task": task, "situation": title}
                methods = by_method(estimates, names, like, metric, cells)
                rankings += [where | row for row in ranking(methods, metric)]
                # Finding foreign images does not depend on the predictions, so all are rivals.
                rivals = about.names() if metric == "ood_auroc" else names
                found = _duel(estimates, about, _OUR_ENTRY[task], rivals, situation, cells)
                duels += [where | row for row in found]
    return {"rankings": pd.DataFrame(rankings), "head_to_head": pd.DataFrame(duels)}


def _duel(
    estimates: Estimates,
    about: About,
    mine: str,
    names: Sequence[str],
    situation: Situation,
    cells: Sequence[Cell],
) -> Iterator[Row]:
    """Yield our method against the strongest that is not ours, if both have every cell."""
    methods = by_method(estimates, names, situation.like, situation.metric, cells)
    order = [row["method"] for row in ranking(methods, situation.metric)]
    rivals = [name for name in order if name not in (*about.names("ours"), mine, _CONTROL)]
    if mine in order and rivals:
        comparison = compare_by(situation.metric, methods[mine], methods[rivals[0]])
        yield {"method": mine, "rival": rivals[0]} | comparison.row()
