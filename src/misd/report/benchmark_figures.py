"""The figures of `misd benchmark`, as wide as one column of a paper. Each has every method."""

import textwrap
from collections.abc import Iterator
from itertools import product
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from misd.benchmark.results import Results
from misd.report import style
from misd.report.benchmark_tables import CLEAN, sweeps, test_sets
from misd.report.means import by_dataset, mean_of
from misd.report.selection import at_main_shots, every_method, select, unfinished, with_own_answers
from misd.report.wording import cell_title

_WIDTH, _LEGEND_LINE, _LETTERS_A_LINE = 3.25, 0.125, 56
_MARKERS, _DASHES = "osD^vP<X>*ph", ("-", "--", ":", "-.")


def _looks(results: Results) -> dict[str, dict[str, Any]]:
    """The user's own methods come first, and so get the strongest colours."""
    colours = [style.VERMILION, style.BLUE, style.GREEN, style.ORANGE, style.PURPLE, style.SKY]
    colours += ["#332288", "#999933"]
    others = [method for method in every_method(results) if method != "zero-shot"]
    looks = {
        method: {"color": colours[at % 8], "marker": _MARKERS[at % 12], "ls": _DASHES[at // 8 % 4]}
        for at, method in enumerate(others)
    }
    looks["zero-shot"] = {"color": style.BLACK, "marker": ".", "ls": "-"}
    return {method: looks[method] for method in every_method(results)}


def _label(results: Results, method: str) -> str:
    if len(stopped := select(unfinished(results), method=method)):
        is_partial = len(stopped.groupby(["backbone", "dataset"])) < len(results.cells)
        where = f" on {stopped['dataset'].iloc[0]}" * is_partial
        return f"{results.title(method)} ({stopped['status'].iloc[0]}{where})"
    return results.title(method) + " (own answers)" * (method in with_own_answers(results))


def _canvas(results: Results, panels: int, height: float = 1.35) -> tuple[Figure, list[Axes]]:
    """With a legend of every method."""
    labels, looks = [_label(results, method) for method in every_method(results)], _looks(results)
    across = max(min(_LETTERS_A_LINE // (max(map(len, labels)) + 5), 3), 1)
    columns = min(panels, 2)
    rows = ceil(panels / columns)
    tall = (2.1 if panels == 1 else rows * height + 0.2) + _LEGEND_LINE * ceil(len(labels) / across)
    figure = Figure((_WIDTH, tall + 0.15), layout="constrained")
    axes = [*figure.subplots(rows, columns, squeeze=False).flat]
    for spare in axes[panels:]:
        spare.remove()
    handles = [axes[0].plot([], [], **look)[0] for look in looks.values()]
    figure.legend(handles, labels, loc="outside lower center", ncols=across, frameon=False)
    return figure, axes[:panels]


def _by_cell(
    results: Results, table: pd.DataFrame, x: str, y: str
) -> tuple[Figure, list[tuple[Axes, pd.DataFrame, dict[str, Any]]]]:
    """A panel for each cell, and each method's rows and look in it. The user's are drawn last."""
    figure, axes = _canvas(results, len(results.cells))
    lines = []
    for place, (ax, cell) in enumerate(zip(axes, results.cells, strict=True)):
        ax.set(title=cell_title(cell, results.cells).replace(" (", "\n("))
        ax.set(xlabel=x * (place >= len(axes) - 2), ylabel=y * (place % 2 == 0))
        rows = select(table, backbone=cell[0], dataset=cell[1])
        for method, look in reversed(_looks(results).items()):
            if len(own := select(rows, method=method)):
                lines.append((ax, own, look))
    return figure, lines


def _with_band(ax: Axes, x: Any, mean: Any, spread: Any, **look: Any) -> None:
    ax.plot(x, mean, **look)
    spread = np.nan_to_num(np.asarray(spread, float))
    ax.fill_between(x, mean - spread, mean + spread, color=look["color"], alpha=0.15, lw=0)


def summary(results: Results) -> Figure | None:
    if (each := by_dataset(at_main_shots(results), "auroc")).empty:
        return None
    looks, means = _looks(results), each.mean(axis=1, skipna=False)
    order = sorted(
        looks, key=lambda m: (m in with_own_answers(results), -means.fillna(-1).get(m, -1))
    )
    figure = Figure((_WIDTH, 0.2 * len(order) + 0.6), layout="constrained")
    ax = figure.subplots()
    for place, method in enumerate(order):
        if method in each.index:
            colour = looks[method]["color"]
            ax.plot(each.loc[method], [place] * each.shape[1], "|", color=colour, mew=1, ms=6)
            ax.plot(means[method], place, "o", color=colour, ms=4.5)
    labels = [_label(results, method).replace(" (", "\n(") for method in order]
    ax.set_yticks(range(len(order)), labels)
    ax.set(xlabel="AUROC", ylim=(len(order) - 0.4, -0.6))
    return figure


def risk_coverage(results: Results) -> Figure | None:
    if (table := results["risk_coverage"]).empty:
        return None
    figure, lines = _by_cell(results, table, "Coverage", "Error rate")
    for ax, own, look in lines:
        _with_band(ax, own["coverage"], own["risk"], own["risk_std"], markevery=4, **look)
    return figure


def shots(results: Results) -> Figure | None:
    if len(counts := results.about.shots) < 2:
        return None
    runs = select(results["metrics"], subset=CLEAN)
    figure, lines = _by_cell(results, runs, "Shots per class", "AUROC")
    for ax, own, look in lines:
        groups = own.groupby("shots")["auroc"]
        mean = groups.mean().where(groups.count() == groups.size())
        _with_band(ax, mean.index, mean, groups.std(), **look)
        style.log_ticks(ax, counts)
        ax.set_xticklabels(["all" if k == results.about.all_shots else str(k) for k in counts])
    return figure


def _as_it_comes(rows: pd.DataFrame) -> pd.DataFrame:
    """A score that is no probability is shown recalibrated."""
    return select(rows, version="as is" if "as is" in set(rows["version"]) else "recalibrated")


def _diagonal(results: Results, table: str) -> tuple[Figure, list[tuple[Axes, pd.DataFrame, Any]]]:
    figure, lines = _by_cell(results, results[table], "Confidence", "Accuracy")
    for ax in figure.axes:
        ax.plot([0, 1], [0, 1], "--", color=style.GREY, lw=0.6, zorder=0)
        ax.set(xlim=(-0.04, 1.04), ylim=(-0.04, 1.04))
    return figure, lines


def reliability(results: Results) -> Figure | None:
    if results["reliability"].empty:
        return None
    figure, lines = _diagonal(results, "reliability")
    for ax, rows, look in lines:
        own = _as_it_comes(rows).dropna(subset="accuracy")
        ax.plot(own["confidence"], own["accuracy"], **look)
        ax.vlines(own["confidence"], own["low"], own["high"], look["color"], lw=0.4, alpha=0.5)
    return figure


def per_class(results: Results) -> Figure | None:
    if results["per_class"].empty:
        return None
    figure, lines = _diagonal(results, "per_class")
    for ax, own, look in lines:
        size = 2 + 14 * own["count"] / own["count"].max()
        ax.scatter(
            own["confidence"],
            own["accuracy"],
            size,
            look["color"],
            marker=look["marker"],
            alpha=0.6,
            lw=0,
        )
    return figure


def histograms(results: Results) -> Figure | None:
    """A row for each method. With more than three cells, it takes a page's width."""
    if (table := results["histograms"]).empty:
        return None
    methods, cells = every_method(results), results.cells
    columns = min(len(cells), 6)
    bands = ceil(len(cells) / columns)
    size = (_WIDTH if columns <= 3 else 5.5, 0.55 * bands * len(methods) + 0.45)
    figure = Figure(size, layout="constrained")
    axes = figure.subplots(bands * len(methods), columns, squeeze=False)
    for ax in axes.flat:
        ax.set(yticks=[], visible=False)
    for (place, cell), (at, method) in product(enumerate(cells), enumerate(methods)):
        ax = axes[place // columns * len(methods) + at, place % columns]
        ax.set(visible=True, title="" if at else cell_title(cell, cells).replace(" (", "\n("))
        if not place % columns:
            label = textwrap.fill(_label(results, method).replace("(", " ("), 16)
            ax.set_ylabel(label, rotation=0, ha="right", va="center")
        if (own := select(table, method=method, backbone=cell[0], dataset=cell[1])).empty:
            ax.set_xticks([])
            continue
        for outcome, colour in (("right", style.BLUE), ("wrong", style.ORANGE)):
            edges = [*own["low"], own["high"].iloc[-1]]
            ax.stairs(own[outcome], edges, fill=True, color=colour, alpha=0.6, label=outcome)
        ax.locator_params("x", nbins=2)
    return style.one_legend(figure)


def ablation(results: Results) -> Figure | None:
    if not (panels := [*sweeps(results)]):
        return None
    means, looks = mean_of(at_main_shots(results), "auroc"), _looks(results)
    figure, axes = _canvas(results, len(panels), 1.6)
    for ax, (base, key, settings) in zip(axes, panels, strict=True):
        settings = settings.dropna(subset=key)
        values = [*dict.fromkeys(settings[key])]
        if all(isinstance(value, int | float) for value in values):
            values.sort()
        x = settings[key].map(values.index)
        for names in _alike_but_for(settings, key):
            names = sorted(names, key=x.__getitem__)
            ax.plot(x[names], means.reindex(names), color=style.GREY, lw=0.8)
        for method, look in looks.items():
            if method in x.index:
                ax.plot(x[method], means.get(method, np.nan), **{**look, "ms": 4.5})
            elif method in means:
                ax.axhline(means[method], color=look["color"], ls=look["ls"], lw=0.8)
        ax.set_xticks(range(len(values)), map(str, values))
        ax.set(xlabel=f"{key} of {base}", ylabel="Mean AUROC")
    return figure


def _alike_but_for(settings: pd.DataFrame, key: str) -> Iterator[list[str]]:
    others = settings.drop(columns=key).astype(str).assign(**{key: ""})
    return ([*group.index] for _, group in others.groupby([*others]))


def shift(results: Results) -> Figure | None:
    if not (columns := test_sets(results)):
        return None
    runs = select(results["metrics"], shots=results.about.main_shots)
    titles = {"auroc": "AUROC", "errors_at_threshold": "Errors at the\nclean threshold"}
    metrics = [metric for metric in titles if metric in runs]
    figure, axes = _canvas(results, len(metrics), 0.22 * len(columns) + 0.5)
    looks = _looks(results)
    for ax, metric in zip(axes, metrics, strict=True):
        for place, column in enumerate(columns):
            means = mean_of(select(runs, **column.rows), metric)
            for at, (method, look) in enumerate(looks.items()):
                offset = 0.6 * ((at + 0.5) / len(looks) - 0.5)
                ax.plot(means.get(method, np.nan), place + offset, **look)
        names = [column.title if ax is axes[0] else "" for column in columns]
        ax.set_yticks(range(len(columns)), names)
        ax.set(xlabel=titles[metric], ylim=(len(columns) - 0.5, -0.5))
    return figure
