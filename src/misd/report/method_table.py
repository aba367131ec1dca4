"""The commonest table: blocks of methods by datasets, with the mean and the spread over seeds."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import nan
from sys import maxsize
from typing import Any

import numpy as np
import pandas as pd

from misd.benchmark.estimates import means_by
from misd.benchmark.results import Results
from misd.benchmark.runs import Cell
from misd.metrics.names import LOWER_IS_BETTER, NEED_SAME_PREDICTIONS
from misd.report.table import Table, Text, number
from misd.report.wording import OWN_PREDICTIONS, cell_title, listed, metric_title

_MOST_COLUMNS_ON_ONE_LINE = 6
_COLUMNS = ["block", "metric", "method", "backbone", "dataset", "mean", "std", "seeds"]
_COLUMNS += ["undefined_seeds", "status", "best"]
Entry = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Block:
    """Rows that compete on one column of `runs`."""

    title: str
    runs: pd.DataFrame
    column: str
    mark_best: bool = True
    form: str = ".3f"

    @property
    def name(self) -> str:
        return self.title.rstrip(" ↑↓")


def metric_blocks(runs: pd.DataFrame, metrics: Sequence[str], prefix: str = "") -> list[Block]:
    return [Block(prefix + metric_title(metric), runs, metric) for metric in metrics]


def method_table(
    results: Results,
    name: str,
    title: str,
    caption: str,
    blocks: Sequence[Block],
    methods: Mapping[str, str],
    *,
    cells: Sequence[Cell] = (),
    focus: Sequence[int] = (0,),
    why_missing: str = "this run does not ask for it",
) -> list[Table]:
    """Return the table, or none without any runs.

    `methods` gives each row's title. The table's finding is about the blocks in `focus`.
    """
    if not methods or not any(len(block.runs) for block in blocks):
        return []
    cells = cells or results.cells
    own_predictions = results.own_predictions if methods.keys() - results.own_predictions else set()
    rows, entries, findings = list[list[str]](), list[Entry](), []
    for block in blocks:
        unranked = own_predictions if block.column in NEED_SAME_PREDICTIONS else set()
        own = [*_entries(results, block, methods, cells, why_missing)]
        columns = [own[place :: len(cells)] for place in range(len(cells))]
        means = means_by(block.runs, "method", block.column).reindex([*methods])
        if len(cells) > 1:
            columns.append([{"method": method, "mean": mean} for method, mean in means.items()])
        is_wide = len(columns) > _MOST_COLUMNS_ON_ONE_LINE
        texts = [_column(block, column, unranked, is_wide) for column in columns]
        titles = [f"{text} §" if method in unranked else text for method, text in methods.items()]
        rows += [[block.title], *map(list, zip(titles, *texts, strict=True))]
        entries += own
        findings.append(_finding(results, block, means.drop([*unranked], errors="ignore"), methods))
    if len({backbone for backbone, _ in cells}) == 1:
        caption += f" Backbone: {cells[0][0]}."
    header = ["Method", *(cell_title(cell, cells) for cell in cells), "Mean"][: len(rows[-1])]
    notes = [*_notes(entries, methods)]
    if any(row[0].endswith(" §") for row in rows):
        notes.append(OWN_PREDICTIONS)
    data, finding = pd.DataFrame(entries, columns=_COLUMNS), " ".join(findings[at] for at in focus)
    return [Table(name, title, caption, header, rows, data, notes, finding)]


def _entries(
    results: Results, block: Block, methods: Mapping[str, str], cells: Sequence[Cell], why: str
) -> Iterator[Entry]:
    """Yield an entry for each method on each cell, from plain records, since pandas is slow."""
    groups = defaultdict(list)
    used = {block.column, "method", "backbone", "dataset", "status", "notes"}
    for run in block.runs.filter([*used, "shots", "fewest_shots"]).to_dict("records"):
        groups[run["method"], run["backbone"], run["dataset"]].append(run)
    sees = {method.name: method.sees for method in results.about.methods}
    for method in methods:
        for backbone, dataset in cells:
            runs = groups[method, backbone, dataset] or [{"status": "not run", "notes": why}]
            entry: Entry = {"block": block.name, "metric": block.column, "method": method}
            entry |= {"backbone": backbone, "dataset": dataset}
            if stopped := [run for run in runs if run.get("status", "ok") != "ok"]:
                yield entry | {"status": stopped[0]["status"], "reason": stopped[0]["notes"]}
                continue
            values = [run[block.column] for run in runs if pd.notna(run[block.column])]
            entry["mean"] = np.mean(values) if values else nan
            entry["std"] = round(float(np.std(values, ddof=1)), 9) if len(values) > 1 else nan
            if "fewest_shots" in runs[0] and "labels" in sees.get(method, ["labels"]):
                fewest = min(run["fewest_shots"] for run in runs)
                if fewest < runs[0]["shots"] != results.about.all_shots:
                    entry["fewest"] = fewest
            undefined = len(runs) - len(values)
            yield entry | {"seeds": len(runs), "undefined_seeds": undefined, "status": "ok"}


def _column(block: Block, entries: list[Entry], unranked: set[str], is_wide: bool) -> list[Text]:
    """Return one column's cells. The best mean is judged on the digits that are shown."""
    shown = {e["method"]: round(e.get("mean", nan), 3) for e in entries}
    values = {v for method, v in shown.items() if method not in unranked and pd.notna(v)}
    best = (min if block.column in LOWER_IS_BETTER else max)(values, default=nan)
    cells = []
    for entry in entries:
        is_best = shown[entry["method"]] == best and entry["method"] not in unranked
        entry["best"] = is_best and block.mark_best and len(values) > 1
        status = entry.get("status", "–")
        text = number(entry.get("mean", nan), block.form) or status.replace("ok", "undefined")
        spread = f"± {entry['std']:{block.form}}" if entry.get("std", 0) > 0 else ""
        marks = ("‡" if _is_partly_undefined(entry) else "") + ("†" if "fewest" in entry else "")
        if is_wide and spread:
            cells.append(Text(text, spread + marks, entry["best"]))
        else:
            cells.append(Text(f"{text} {spread}".strip() + marks, "", entry["best"]))
    return cells


def _is_partly_undefined(entry: Entry) -> bool:
    return bool(0 < entry.get("undefined_seeds", 0) < entry.get("seeds", 0))


def _notes(entries: Sequence[Entry], methods: Mapping[str, str]) -> Iterator[str]:
    stopped: dict[tuple[str, str], dict[str, dict[str, None]]] = defaultdict(dict)
    fewest: dict[str, int] = {}
    for entry in entries:
        dataset = entry["dataset"]
        if "reason" in entry:
            of_reason = stopped[entry["status"], entry["reason"]]
            of_reason.setdefault(methods[entry["method"]], {})[dataset] = None
        elif "fewest" in entry:
            fewest[dataset] = min(int(entry["fewest"]), fewest.get(dataset, maxsize))
    for (status, reason), datasets_of in stopped.items():
        for datasets in dict.fromkeys(map(tuple, datasets_of.values())):
            who = [title for title, own in datasets_of.items() if tuple(own) == datasets]
            subject = "every method" if len(who) == len(methods) > 1 else listed(who)
            yield f"{status.capitalize()}: {subject} on {listed(datasets)}: {reason}."
    if fewest:
        each = listed(f"{count} on {dataset}" for dataset, count in fewest.items())
        yield f"† A class that is short of images gives all it has: as few as {each}."
    if any(map(_is_partly_undefined, entries)):
        yield "‡ Undefined for some seeds, which the mean leaves out."


def _finding(results: Results, block: Block, means: pd.Series, titles: Mapping[str, str]) -> str:
    """Name the means: of rows that compete, the best two and the user's own or the first."""
    if (means := means.dropna()).empty:
        return f"{block.name}: nothing is defined on all of these cells."
    order = means.sort_values(ascending=block.column in LOWER_IS_BETTER, kind="stable").index
    added = [method for method in order if method in results.about.names("added")]
    named = (
        dict.fromkeys([*order[:2], [*added, *means.index][0]]) if block.mark_best else means.index
    )
    values = listed(f"{number(means[method], block.form)} for {titles[method]}" for method in named)
    return f"{block.name}, on average: {values}."
