"""The paper's tables from the pipeline's results, with the published numbers beside ours."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from misd.analysis.published import OUR_METHOD, how_test_set_differs
from misd.benchmark.resampling import PAPER_METRICS
from misd.benchmark.results import CellInfo, Results
from misd.data.catalog import family_of
from misd.kit.fitting import as_text
from misd.report import replication_findings as findings
from misd.report.grid import Block, Grid, metric_blocks, metric_title, select
from misd.report.paper_tables import (
    TUNED_TITLES,
    at_main_shots,
    comparable_numbers,
    how,
    titled,
    tuning_budget,
)
from misd.report.table import Detailed, Table, number, stacked
from misd.report.verdict_tables import CUB_CONFLICT, published_rows
from misd.report.wording import counted

TWO_METRICS = ("auroc", "fpr90_error")
_PAPERS_TITLES = {"zero-shot": "Zero-shot", "vilu": "ViLU", "fpc-only": "FPC only", "lmn": "LMN"}


def main(results: Results) -> list[Table]:
    more = {name: Detailed(results.title(name), "added") for name in results.methods("added")}
    if "lmn" in results.methods():
        more = {"lmn": Detailed("LMN", "corrected")} | more
    table = _beside_published(results, "main", "Main table", ("zero-shot", "vilu", "lmn"), more)
    return [replace(table, finding=findings.main(results))]


def ablation(results: Results) -> list[Table]:
    table = _beside_published(results, "ablation", "Ablation", ("zero-shot", "fpc-only", "lmn"), {})
    return [replace(table, caption="As in the main table.", finding=findings.ablation(results))]


def _beside_published(
    results: Results, name: str, title: str, methods: Sequence[str], more: Mapping[str, Detailed]
) -> Table:
    """`methods` have the paper's names, and `more` are further columns of ours."""
    numbers = comparable_numbers(results, name)  # none on another backbone than the paper's
    columns: list[tuple[str, str, Detailed]] = []
    for method in methods:
        ours = "as released" if OUR_METHOD[method] != method else "ours"
        columns += [("published", method, Detailed(_PAPERS_TITLES[method], "paper"))] * bool(
            len(numbers)
        )
        columns.append(("ours", OUR_METHOD[method], Detailed(_PAPERS_TITLES[method], ours)))
    columns += [("ours", method, heading) for method, heading in more.items()]
    rows: list[list[str]] = []
    data, absent = (
        [],
        select(results["metrics"], status="not run").groupby("dataset")["notes"].first(),
    )
    absent = absent.drop([cell.dataset for cell in results.about.cells], errors="ignore")
    for metric in TWO_METRICS:
        rows.append([metric_title(metric)])
        for cell in results.about.cells:
            test_set, detail = how_test_set_differs(cell)
            entries = [
                _published(numbers, cell, method, metric)
                if source == "published"
                else _ours(results, cell, method, metric)
                for source, method, _ in columns
            ]
            rows.append(
                [cell.dataset, Detailed(test_set, detail), *(e.pop("text") for e in entries)]
            )
            where = {"metric": metric, "dataset": cell.dataset, "test_set": test_set}
            data += [where | entry for entry in entries]
        rows += [[dataset, "not run", *[""] * len(columns)] for dataset in absent.index]
    about = results.about
    caption = (
        f"Backbone {about.cells[0].backbone}, {about.main_shots} shots per class. Our numbers are "
        f"means over {counted(about.seeds, 'seed')}, with a 95% bootstrap interval over test "
        "images and seeds."
    )
    caption += " The columns headed “paper” are published numbers." * bool(len(numbers))
    notes = [CUB_CONFLICT] * any("‡" in cell for row in rows for cell in row)
    notes += [f"Not run: {dataset}: {reason}." for dataset, reason in absent.items()]
    shown = [method for source, method, _ in columns if source == "ours"]
    notes += [
        f"{m.title} runs with {as_text(m.settings)}."
        for m in about.methods
        if m.settings and m.name in shown
    ]
    header = ["Dataset", "Test set", *(heading for *_, heading in columns)]
    return Table(name, title, caption, header, rows, pd.DataFrame(data), notes)


def _published(numbers: pd.DataFrame, cell: CellInfo, method: str, metric: str) -> dict[str, Any]:
    entry = {"method": method, "source": "published", "text": "–"}
    if (
        found := select(numbers, dataset=family_of(cell.dataset), method=method, metric=metric)
    ).empty:
        return entry
    value, note = found.iloc[0][["published", "note"]]
    return entry | {"value": value, "text": number(value) + "‡" * ("conflicts" in str(note))}


def _ours(results: Results, cell: CellInfo, method: str, metric: str) -> dict[str, Any]:
    entry, wanted = (
        {"method": method, "source": "ours"},
        {"dataset": cell.dataset, "method": method},
    )
    if (found := select(results["intervals"], metric=metric, **wanted)).empty:
        statuses = select(at_main_shots(results), **wanted).get("status", ["not run"])
        unfinished = [status for status in statuses if status != "ok"]
        return entry | {
            "text": unfinished[0] if unfinished else "undefined" if len(statuses) else "not run"
        }
    value, low, high = found.iloc[0][["value", "low", "high"]]
    text = Detailed(number(value), f"{number(low)}–{number(high)}")
    return entry | {"value": value, "low": low, "high": high, "text": text}


def all_methods(results: Results) -> list[Table]:
    blocks, methods = (
        metric_blocks(at_main_shots(results), ["auroc"]),
        titled(results, results.methods()),
    )
    grid = Grid(results, "main_all_methods", "Every method", how(results), blocks, methods)
    return [replace(table, finding=findings.all_methods(results)) for table in grid.tables()]


def all_metrics(results: Results) -> list[Table]:
    metrics = (*PAPER_METRICS, "accuracy", "aurc", "augrc", "ece", "nll")
    blocks, methods = (
        metric_blocks(at_main_shots(results), metrics),
        titled(results, results.methods()),
    )
    title = "Every method by every metric"
    return Grid(results, "main_all_metrics", title, how(results), blocks, methods).tables()


def open_vocabulary(results: Results) -> list[Table]:
    methods = titled(results, dict.fromkeys(results["open_vocabulary"].get("method", [])))
    unseen, together = (at_main_shots(results, "open_vocabulary", s) for s in ("unseen", "all"))
    blocks = metric_blocks(unseen, TWO_METRICS, "Unseen classes: ")
    blocks += metric_blocks(together, ["auroc"], "All classes: ")
    grid = Grid(results, "open_vocabulary", "Open vocabulary", how(results), blocks, methods)
    tables = [replace(table, finding=findings.open_vocabulary(results)) for table in grid.tables()]
    numbers = select(results["published"], table="open-vocabulary")
    title = "The published numbers on unseen classes"
    return tables + published_rows(results, numbers, "open_vocabulary_published", title)


def prompt_tuning(results: Results) -> list[Table]:
    if (runs := results["prompt_tuning"]).empty:
        return []
    # Half of the shots tuned the prompt, which is no shortage to flag.
    runs = runs.drop(columns="fewest_shots")
    plain = {"zero-shot": "Plain confidence", findings.LMN: "LMN as released"}
    # A visual prompt's test set may be a sample, which has a name of its own.
    names = [cell.dataset for cell in results.about.cells]
    origin = [name if name in names else name.rpartition("-")[0] for name in runs["dataset"]]
    runs = runs.assign(dataset=origin)
    cells = list(dict.fromkeys(zip(runs["backbone"], origin, strict=True)))
    blocks = [
        block
        for base in ("text", "visual")
        for block in metric_blocks(
            select(runs, protocol=f"{base}-prompt"), TWO_METRICS, f"With a {base} prompt: "
        )
    ]
    caption = f"Half of the shots tune the prompt, and half fit the LMN. {tuning_budget(results)}"
    tables = Grid(
        results, "prompt_tuning", "On a tuned prompt", caption, blocks, plain, cells
    ).tables()
    tables = [replace(table, finding=findings.prompt_tuning(results, runs)) for table in tables]
    # On the first backbone, the untuned runs are among the methods' own.
    parts = [
        select(runs, protocol="open-vocabulary"),
        at_main_shots(results, "open_vocabulary", "unseen"),
    ]
    unseen = select(
        pd.concat([part for part in parts if len(part)]), subset="unseen", backbone=cells[0][0]
    )
    blocks = [*metric_blocks(unseen, ["auroc"]), Block("Accuracy", unseen, "accuracy", False)]
    title, caption = (
        "Tuned prompts on unseen classes",
        "A tuned prompt changes the predictions too.",
    )
    grid = Grid(
        results, "prompt_tuning_unseen", title, caption, blocks, plain | TUNED_TITLES, cells
    )
    return tables + [replace(t, finding=findings.against_dor(unseen)) for t in grid.tables()]


def backbones(results: Results) -> list[Table]:
    runs, parts = at_main_shots(results), []
    datasets, names = (list(dict.fromkeys(runs[key])) for key in ("dataset", "backbone"))
    on_others = set(runs.loc[runs["backbone"] != names[0], "method"])
    usual = ("zero-shot", "sct-loss-as-released", "lmn-as-released")
    methods = titled(results, [m for m in results.methods() if m in usual or m in on_others])
    if not methods:
        return []
    sizes = {(cell.backbone, cell.dataset): f"{cell.test_images:,}" for cell in results.about.cells}
    for backbone in sorted(names):
        cells = [(backbone, dataset) for dataset in datasets]
        blocks = metric_blocks(select(runs, backbone=backbone), TWO_METRICS, f"{backbone}: ")
        [part] = Grid(results, "backbones", "By backbone", "", blocks, methods, cells).tables()
        counts = ["Test images", *(sizes.get(cell, "") for cell in cells)]
        notes = [f"{note.rstrip('.')} ({backbone})." for note in part.notes]
        parts.append(replace(part, rows=[*part.rows, counts], notes=notes))
    return [replace(stacked(parts), caption=how(results), finding=findings.backbones(results))]
