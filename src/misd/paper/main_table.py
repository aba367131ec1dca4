"""The paper's main table: zero-shot confidence, ViLU and the LMN, at 16 shots on six datasets."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from misd.benchmark.about import About, CellInfo
from misd.benchmark.estimates import Arm
from misd.benchmark.evaluation import Tables, select
from misd.benchmark.rankings import intervals_table
from misd.benchmark.results import Results
from misd.datasets.catalog import family_of
from misd.kit.fit_and_tune import as_text
from misd.metrics.names import METRIC_TITLES
from misd.paper.experiment import (
    CORRECTED_LMN,
    FIVE_METRICS,
    LMN,
    PROBE,
    SECOND_OPINION,
    SHOTS,
    TWO_METRICS,
    VILU,
    ZERO_SHOT,
    Experiment,
    Pair,
    Study,
    findings,
    has_other_settings,
)
from misd.paper.published import (
    ALTERED,
    CUB_CONFLICT,
    OUR_METHOD,
    how_test_set_differs,
    is_sample,
    published_numbers,
    with_conflict_mark,
)
from misd.report import style, wording
from misd.report.build import Plot, Section
from misd.report.method_table import method_table, metric_blocks
from misd.report.table import Table, Text, number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PAPERS_TITLES = {"zero-shot": "Zero-shot", "vilu": "ViLU", "fpc-only": "FPC only", "lmn": "LMN"}


def pairs(about: About) -> Iterator[Pair]:
    lmn, released = Arm(LMN), "the LMN as released"
    yield Pair("main", lmn, Arm(ZERO_SHOT), "The LMN as released", "zero-shot confidence")
    # With other settings, their difference would not be that of the text input alone.
    if not any(has_other_settings(about, name) for name in (LMN, CORRECTED_LMN)):
        yield Pair("main", Arm(CORRECTED_LMN), lmn, "With its text input corrected, it", released)
    every = "main_all_methods"
    for name in about.names("added"):
        yield Pair(every, Arm(name), lmn, about.title(name), released)
    yield Pair(every, lmn, Arm(VILU), "The LMN as released", "our ViLU")
    yield Pair(every, Arm(PROBE), lmn, "A linear probe on the same shots", released)
    yield Pair(every, Arm(SECOND_OPINION), Arm(PROBE), "Our method, Second opinion,", "the probe")


def intervals(study: Study) -> Tables:
    arms = [Arm(name, shots=study.about.main_shots) for name in study.about.names()]
    table = intervals_table(study.estimates, [*product(arms, TWO_METRICS)])
    return {"intervals": select(table, backbone=study.first_backbone)}


class _Column(NamedTuple):
    method: str
    heading: Text
    is_published: bool = False


def main(results: Results) -> list[Table]:
    more = {}
    for name in results.about.names("added"):
        mark = " §" if name in results.own_predictions else ""
        more[name] = Text(results.about.title(name) + mark, "added")
    if CORRECTED_LMN in results.about.names():
        more = {CORRECTED_LMN: Text("LMN,", "corrected")} | more
    return [beside_published(results, "main", "Main table", ("zero-shot", "vilu", "lmn"), more)]


def beside_published(
    results: Results, name: str, title: str, methods: Sequence[str], more: Mapping[str, Text]
) -> Table:
    """Return a table of the paper's, with ours beside each of `methods`, and then `more`."""
    about = results.about
    numbers = select(published_numbers(), table=name, backbone=about.cells[0].backbone)
    numbers = numbers if about.main_shots == SHOTS else numbers[:0]
    columns = []
    for method in methods:
        heading, ours = _PAPERS_TITLES[method], OUR_METHOD[method]
        if len(numbers):
            columns.append(_Column(method, Text(heading, "paper"), is_published=True))
        columns.append(_Column(ours, Text(heading, "ours" if ours == method else "as released")))
    columns += [_Column(method, heading) for method, heading in more.items()]

    not_run = select(results["metrics"], status="not run").groupby("dataset")["notes"].first()
    not_run = not_run.drop([cell.dataset for cell in about.cells], errors="ignore")
    rows, data = list[list[str]](), []
    for metric in TWO_METRICS:
        rows.append([wording.metric_title(metric)])
        for cell in about.cells:
            test_set = how_test_set_differs(cell)[0]
            entries = [
                _published(numbers, cell, column.method, metric)
                if column.is_published
                else _ours(results, cell, column.method, metric)
                for column in columns
            ]
            rows.append([Text(cell.dataset, test_set), *(entry.pop("text") for entry in entries)])
            where = {"metric": metric, "dataset": cell.dataset, "test_set": test_set}
            data += [where | entry for entry in entries]
        rows += [[dataset, "not run", *[""] * (len(columns) - 1)] for dataset in not_run.index]

    caption = (
        f"Backbone {about.cells[0].backbone}, {about.main_shots} shots per class. Our numbers are "
        f"means over {wording.counted(about.seeds, 'seed')}. {wording.intervals_caption(results)} "
        "Under each dataset is how its test set stands to the paper's."
    )
    if len(numbers):
        caption += " The columns headed “paper” are published numbers."
    notes = [*_notes(results, [column.method for column in columns if not column.is_published])]
    notes += [f"Not run: {dataset}: {reason}." for dataset, reason in not_run.items()]
    if any("‡" in text for row in rows for text in row):
        notes.append(CUB_CONFLICT)
    header = ["Dataset", *(column.heading for column in columns)]
    finding = findings(results, name)
    return Table(name, title, caption, header, rows, pd.DataFrame(data), notes, finding)


def _notes(results: Results, methods: Sequence[str]) -> Iterator[str]:
    details = {cell.dataset: how_test_set_differs(cell)[1] for cell in results.about.cells}
    if changed := [f"{dataset} ({detail})" for dataset, detail in details.items() if detail]:
        yield f"These differ from the paper's datasets: {wording.listed(changed)}."
    if results.own_predictions.intersection(methods):
        yield wording.OWN_PREDICTIONS
    for method in results.about.methods:
        if method.settings and method.name in methods:
            yield f"{method.title} runs with {as_text(method.settings)}."


def _published(numbers: pd.DataFrame, cell: CellInfo, method: str, metric: str) -> dict[str, Any]:
    entry = {"method": method, "source": "published", "text": "–"}
    found = select(numbers, dataset=family_of(cell.dataset), method=method, metric=metric)
    if found.empty:
        return entry
    return entry | {"value": found["published"].iloc[0], "text": with_conflict_mark(found.iloc[0])}


def _ours(results: Results, cell: CellInfo, method: str, metric: str) -> dict[str, Any]:
    entry = {"method": method, "source": "ours"}
    wanted = {"dataset": cell.dataset, "method": method}
    if (found := select(results["intervals"], metric=metric, **wanted)).empty:
        statuses = [*select(results.main_runs(), **wanted)["status"]] or ["not run"]
        return entry | {"text": next((each for each in statuses if each != "ok"), "undefined")}
    value, low, high = found.iloc[0][["value", "low", "high"]]
    text = Text(number(value), f"{number(low)}–{number(high)}")
    return entry | {"value": value, "low": low, "high": high, "text": text}


def all_methods(results: Results) -> list[Table]:
    name, blocks = "main_all_methods", metric_blocks(results.main_runs(), ["auroc"])
    caption, methods = wording.seeds_caption(results), results.titles(results.about.names())
    if SECOND_OPINION in methods:
        caption += (
            " Second opinion also reads the encoder's inner blocks where the embeddings hold them, "
            "and the leaderboard compares it with a probe that does too."
        )
    tables = method_table(results, name, "Every method", caption, blocks, methods)
    return [replace(table, finding=findings(results, name)) for table in tables]


def all_metrics(results: Results) -> list[Table]:
    metrics = (*FIVE_METRICS, "accuracy", "aurc", "augrc", "ece", "nll")
    blocks, methods = metric_blocks(results.main_runs(), metrics), results.titles()
    title, caption = "Every method by every metric", wording.seeds_caption(results)
    return method_table(results, "main_all_metrics", title, caption, blocks, methods)


def prompts(results: Results) -> list[Table]:
    if results["templates"].empty:
        return []
    blocks = []
    for metric in ("accuracy", "auroc"):
        for table, name in (("metrics", "The run's prompt"), ("templates", "Benchmark templates")):
            blocks += metric_blocks(results.main_runs(table), [metric], f"{name}: ")
    methods = results.titles(results["templates"]["method"].unique())
    caption = f"{wording.seeds_caption(results)} The provenance gives each dataset's own prompt."
    return method_table(results, "prompts", "By prompt", caption, blocks, methods, focus=(2, 3))


def _main_numbers(results: Results) -> pd.DataFrame:
    return select(results["published"], table="main").dropna(subset="ours")


def against_published(results: Results, layout: style.Layout) -> "Figure | None":
    if (numbers := _main_numbers(results)).empty:
        return None
    figure, axes = style.canvas(layout, len(TWO_METRICS), 3)
    looks = style.looks(results)
    for ax, metric in zip(axes, TWO_METRICS, strict=True):
        own = select(numbers, metric=metric)
        values = own[["published", "low", "high"]]
        ends = values.min(axis=None) - 0.02, values.max(axis=None) + 0.02
        ax.plot(ends, ends, "--", color=style.GREY, lw=1)
        for row in own.itertuples():
            look = looks[row.our_method]
            ax.plot([row.published] * 2, [row.low, row.high], color=look["color"], lw=1)
            fill = "white" if row.test_set == ALTERED else look["color"]
            ax.plot(row.published, row.ours, mfc=fill, ms=6, **look)
        title = METRIC_TITLES[metric]
        ax.set(xlabel=f"Published {title}", ylabel=f"Our {title}", xlim=ends, ylim=ends)
    for method in numbers["our_method"].unique():
        axes[0].plot([], [], ms=6, lw=0, label=results.about.title(method), **looks[method])
    return style.with_legend(figure)


def _against_published_finding(results: Results) -> str:
    numbers = _main_numbers(results)
    if (unaltered := numbers[numbers["test_set"] != ALTERED]).empty:
        return "Every dataset of this run is an altered copy, so agreement is only a hint."
    by_method = unaltered.groupby("our_method", sort=False)["inside_interval"]
    counts = (f"{own.sum()} of {len(own)} for {results.about.title(m)}" for m, own in by_method)
    tested = [
        f"a sample of {cell.dataset}" if is_sample(cell) else cell.dataset
        for cell in results.about.cells
        if cell.dataset in set(unaltered["our_dataset"])
    ]
    finding = (
        f"On {wording.listed(tested)}, the published numbers that lie within our spread are "
        f"{wording.listed(counts)}."
    )
    if len(unaltered) < len(numbers):
        finding += " The altered copies are not counted."
    return finding


_SCATTER = Plot(
    "published",
    "Published against ours",
    against_published,
    "A point on the diagonal is reproduced exactly. A bar is the range in which 95% of single "
    "draws of the shots would fall. Hollow points are from altered copies of the paper's "
    "datasets, so they need not lie on the diagonal.",
    _against_published_finding,
)
EXPERIMENT = Experiment(
    Section(
        "Main results",
        [main, _SCATTER, all_methods],
        "The paper says that the LMN is given the text embedding of the predicted class. The "
        "authors' code gives it the one with the largest raw dot product, which is often another. "
        "“As released” follows the code, and “corrected” follows the paper's text.",
        linked=[all_metrics, prompts],
        view=Results.on_first_backbone,
    ),
    pairs,
    intervals,
)
