"""The commonest table: blocks of methods by datasets, with the mean and the spread over seeds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import isnan, nan
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from misd.benchmark.evaluation import mean_over_datasets
from misd.benchmark.resampling import Cell
from misd.benchmark.results import Results
from misd.metrics.names import ABOUT_GIVEN_ANSWERS, LOWER_IS_BETTER
from misd.report.selection import select, with_own_answers
from misd.report.table import Best, BestDetailed, Detailed, Table, number
from misd.report.wording import cell_title, listed, metric_title

Records = list[dict[str, Any]]
MOST_COLUMNS = 7
OWN_ANSWERS = (
    "§ It gives answers of its own, so this figure is about other mistakes and is not ranked. "
    "Compare it by accuracy, AURC or the share accepted."
)


@dataclass(frozen=True, eq=False)
class Block:
    """Rows that compete on one column of `runs`."""

    title: str
    runs: pd.DataFrame
    column: str
    mark_best: bool = True
    form: str = ".3f"

    def grouped(self) -> dict[tuple[str, str, str], Records]:
        """By method, backbone and dataset. As plain records, since pandas is slow on a few rows."""
        groups: dict[tuple[str, str, str], Records] = {}
        used = {self.column, "method", "backbone", "dataset", "status", "notes"}
        used |= {"shots", "fewest_shots", "quoted_from"}
        for run in self.runs.filter(used).to_dict("records"):
            groups.setdefault((run["method"], run["backbone"], run["dataset"]), []).append(run)
        return groups


def metric_blocks(runs: pd.DataFrame, metrics: Sequence[str], prefix: str = "") -> list[Block]:
    return [Block(prefix + metric_title(metric), runs, metric) for metric in metrics]


@dataclass
class MethodTable:
    """`tables()` lays it out, as several where the datasets do not belong in one."""

    results: Results
    name: str
    title: str
    caption: str
    blocks: Sequence[Block]
    methods: Mapping[str, str]
    """Each row's method, and its title."""
    cells: Sequence[Cell] = ()
    focus: Sequence[int] = (0,)
    """The blocks that its finding is about."""
    why_missing: str = "this run does not ask for it"
    _notes: dict[str, None] = field(default_factory=dict)
    _unfinished: dict[tuple[str, str], dict[str, dict[str, None]]] = field(default_factory=dict)
    """By status and reason, each method's datasets."""
    _fewest: dict[str, int] = field(default_factory=dict)

    def tables(self) -> list[Table]:
        """None without any runs. A wide one of the pipeline is split by backbone."""
        if not self.methods or not any(len(block.runs) for block in self.blocks):
            return []
        cells = self.cells or self.results.cells
        backbones = list(dict.fromkeys(backbone for backbone, _ in cells))
        if len(cells) <= MOST_COLUMNS or len(backbones) == 1 or self.results.about.kind != "paper":
            return [self._table(self.name, self.title, cells)]
        return [
            self._table(f"{self.name}_{_file_safe(b)}", self.title, [c for c in cells if c[0] == b])
            for b in backbones
        ]

    def _table(self, name: str, heading: str, cells: Sequence[Cell]) -> Table:
        self._notes, self._unfinished, self._fewest = {}, {}, {}
        rows: list[list[str]] = []
        data = []
        has_mean = self.results.about.kind != "paper" and len(cells) > 1
        for block in self.blocks:
            groups = block.grouped()
            columns = [
                self._column(
                    block, {method: groups.get((method, *cell)) for method in self.methods}, cell
                )
                for cell in cells
            ]
            if has_mean:
                columns.append(self._means(block, columns))
            rows.append([block.title])
            for method, *entries in zip(self.methods, *columns, strict=True):
                title = self.methods[method]
                if not self._competes(block, method):
                    title, self._notes[OWN_ANSWERS] = f"{title} §", None
                texts = [entry.pop("text") for entry in entries]
                rows.append(
                    [title, *(map(_in_two_lines, texts) if len(texts) > MOST_COLUMNS else texts)]
                )
                data += entries[: len(cells)]
        backbones = {backbone for backbone, _ in cells}
        caption = (
            f"{self.caption} Backbone: {cells[0][0]}." if len(backbones) == 1 else self.caption
        )
        header = ["Method", *(cell_title(cell, cells) for cell in cells), *["Mean"] * has_mean]
        entries = pd.DataFrame(data)
        finding = " ".join(self._finding(self.blocks[index], entries) for index in self.focus)
        return Table(name, heading, caption, header, rows, entries, [*self._all_notes()], finding)

    def _all_notes(self) -> Iterator[str]:
        for (status, reason), datasets_of in self._unfinished.items():
            for datasets in dict.fromkeys(map(tuple, datasets_of.values())):
                who = [title for title, own in datasets_of.items() if tuple(own) == datasets]
                methods = "every method" if len(who) == len(self.methods) > 1 else listed(who)
                yield f"{status.capitalize()}: {methods} on {listed(datasets)}: {reason}."
        if self._fewest:
            each = listed(f"{count} on {dataset}" for dataset, count in self._fewest.items())
            yield f"† A class that is short of images gives all it has: as few as {each}."
        yield from self._notes

    def _finding(self, block: Block, entries: pd.DataFrame) -> str:
        """The means of rows that ran on every cell: if they compete, the best two and one more."""
        name = block.title.rstrip(" ↑↓")
        own = select(entries, block=name).reindex(columns=[*entries.columns.union(["mean"])])
        own = own[[self._competes(block, method) for method in own["method"]]]
        if (own := own.dropna(subset="mean")).empty:
            return f"{name}: nothing is defined on these cells."
        sizes = own.groupby("method", sort=False).size()
        means = mean_over_datasets(own, ["method"], ["mean"])["mean"][sizes == sizes.max()]
        order = means.sort_values(ascending=block.column in LOWER_IS_BETTER, kind="stable").index
        added = [method for method in order if method in self.results.methods("added")]
        beside = added[0] if added else means.index[0]
        named = dict.fromkeys([*order[:2], beside]) if block.mark_best else means.index
        values = listed(f"{means[m]:{block.form}} for {self.methods[m]}" for m in named)
        if (cells := sizes.max()) == 1:
            return f"{name}: {values}."
        by_cell = own.groupby(["backbone", "dataset"])["best"]
        all_tie = block.mark_best & ~by_cell.transform("any") & (by_cell.transform("size") > 1)
        wins = (own["best"] | all_tie)[own["method"] == order[0]].sum()
        leader = self.methods[order[0]]
        lead = f" {leader} is best, or tied, on {wins} of {cells}." if wins else ""
        return f"{name}, on average: {values}.{lead}"

    def _column(
        self, block: Block, runs: Mapping[str, Records | None], cell: Cell
    ) -> list[dict[str, Any]]:
        entries: list[dict[str, Any]] = [
            {"block": block.title.rstrip(" ↑↓"), "metric": block.column, "method": method}
            | {"backbone": cell[0], "dataset": cell[1]}
            | self._entry(block, method, cell, of_method)
            for method, of_method in runs.items()
        ]
        return self._with_best(block, entries)

    def _means(self, block: Block, columns: Sequence[Records]) -> Records:
        """Over every dataset, each of which counts once, or else none."""
        entries: Records = []
        for method, *own in zip(self.methods, *columns, strict=True):
            values = pd.Series([entry.get("mean", nan) for entry in own])
            mean = values.groupby([entry["dataset"] for entry in own]).mean().mean()
            mean = mean if values.notna().all() else nan
            entries.append(
                {"method": method, "mean": mean, "text": number(mean, block.form) or "–"}
            )
        return self._with_best(block, entries)

    def _competes(self, block: Block, method: str) -> bool:
        return block.column not in ABOUT_GIVEN_ANSWERS or method not in self._with_own_answers

    @cached_property
    def _with_own_answers(self) -> set[str]:
        """None, unless there are others to set them apart from."""
        found = with_own_answers(self.results)
        return found if self.methods.keys() - found else set()

    def _with_best(self, block: Block, entries: Records) -> Records:
        """The best is judged on the digits that are shown."""
        shown = [
            round(entry.get("mean", nan), 3) if self._competes(block, entry["method"]) else nan
            for entry in entries
        ]
        distinct = {value for value in shown if not isnan(value)}
        best = (min if block.column in LOWER_IS_BETTER else max)(distinct, default=nan)
        for entry, value in zip(entries, shown, strict=True):
            entry["best"] = bool(block.mark_best and value == best and len(distinct) > 1)
            entry["text"] = Best(entry["text"]) if entry["best"] else entry["text"]
        return entries

    def _entry(self, block: Block, method: str, cell: Cell, runs: Records | None) -> dict[str, Any]:
        title = self.methods[method]
        runs = runs or [{"status": "not run", "notes": self.why_missing}]
        if unfinished := [run for run in runs if run.get("status", "ok") != "ok"]:
            status, reason = unfinished[0]["status"], unfinished[0]["notes"]
            self._unfinished.setdefault((status, reason), {}).setdefault(title, {})[cell[1]] = None
            return {"text": status, "status": status}
        values = [run[block.column] for run in runs if pd.notna(run[block.column])]
        mean = fmean(values) if values else nan
        spread = round(float(np.std(values, ddof=1)), 9) if len(values) > 1 else nan
        text = format(mean, block.form) if values else "undefined"
        text += f" ± {spread:{block.form}}" if spread > 0 else ""
        if 0 < len(values) < len(runs):
            text += "‡"
            self._notes["‡ Undefined for some seeds, which the mean leaves out."] = None
        sees = next((m.sees for m in self.results.about.methods if m.name == method), ["labels"])
        if "labels" in sees and "fewest_shots" in runs[0]:
            fewest = min(run["fewest_shots"] for run in runs)
            if fewest < runs[0]["shots"] != self.results.about.all_shots:
                text += "†"
                self._fewest[cell[1]] = min(fewest, self._fewest.get(cell[1], fewest))
        counts: dict[str, Any] = {"seeds": len(runs), "undefined_seeds": len(runs) - len(values)}
        if isinstance(source := runs[0].get("quoted_from"), str):
            counts["quoted_from"] = source
        return {"text": text, "mean": mean, "std": spread, **counts, "status": "ok"}


def _in_two_lines(text: str) -> str:
    mean, sign, spread = text.partition(" ± ")
    if not sign:
        return text
    return (BestDetailed if isinstance(text, Best) else Detailed)(mean, f"± {spread}")


def _file_safe(name: str) -> str:
    return "".join(c if c.isalnum() or c == "-" else "_" for c in name)
