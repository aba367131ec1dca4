"""Figures of the leaderboard, calibration, label smoothing and risk against coverage."""

import numpy as np
import seaborn as sns
from matplotlib.figure import Figure

from misd.analysis.calibration import diagram_methods
from misd.benchmark.evaluation import mean_over_datasets
from misd.benchmark.results import Results
from misd.learning.losses import psi
from misd.report import style
from misd.report.grid import cell_title, select
from misd.report.leaderboard_tables import board_of
from misd.report.paper_tables import at_main_shots, auditors


def summary(results: Results) -> Figure | None:
    """The methods that the findings speak of, and any that were added."""
    if (board := board_of(results)).empty:
        return None
    named = [
        *diagram_methods(results.about),
        "vilu",
        "icpe",
        "linear-probe",
        "label-free",
        *results.methods("added"),
    ]
    board = board[board["method"].isin(named)] if len(board) > len(named) else board
    runs = at_main_shots(results).groupby(["method", "dataset"])["auroc"].mean().unstack()
    runs = runs[[*dict.fromkeys(dataset for _, dataset in results.about.cells_where(False))]]
    figure = Figure((5, 0.27 * len(board) + 1), layout="constrained")
    ax = figure.subplots()
    for place, row in enumerate(board.itertuples()):
        each, colour = runs.loc[row.method], style.colour_in_a_crowd(results, row.method)
        ax.plot(each, [place] * len(each), "|", color=colour, mew=1.2, ms=8, alpha=0.6)
        ax.plot(row.auroc, place, "o", color=colour, ms=7)
    ax.plot([], [], "o", color=style.GREY, ms=7, label="Mean")
    ax.plot([], [], "|", color=style.GREY, mew=1.2, ms=8, label="One dataset")
    ax.set_yticks(range(len(board)), board["method"].map(results.title))
    ax.set(xlabel=f"AUROC at {results.about.main_shots} shots", ylim=(len(board) - 0.4, -0.6))
    return style.one_legend(figure)


def leaderboard(results: Results) -> Figure | None:
    if (board := board_of(results)).empty:
        return None
    board = board[board["datasets"] == board["datasets"].max()]
    figure, [[ax]] = style.canvas(1, 1, 7, 0.22 * len(board))
    for place, row in enumerate(board.itertuples()):
        colour = style.colour_in_a_crowd(results, row.method)
        ax.plot([row.auroc_low, row.auroc_high], [place, place], color=colour)
        ax.plot(row.auroc, place, "o", color=colour)
    ax.set_yticks(range(len(board)), board["method"].map(results.title))
    ax.set(xlabel=f"Mean AUROC at {results.about.main_shots} shots", ylim=(len(board) - 0.4, -0.6))
    return figure


def reliability(results: Results) -> Figure | None:
    bins = results["reliability"]
    if bins.empty:
        return None
    columns = [(method, "as is") for method in diagram_methods(results.about)] + [
        (results.about.lmn, "recalibrated")
    ]
    columns = [column for column in columns if column[0] in set(bins["method"])]
    figure, axes = style.canvas(len(results.cells), len(columns), 2.6, 2.3)
    s = np.linspace(0, 1, 101)
    for row, (backbone, dataset) in zip(axes, results.cells, strict=True):
        row[0].set_ylabel(f"{cell_title((backbone, dataset), results.cells)}\nAccuracy")
        for ax, (method, version) in zip(row, columns, strict=True):
            own = select(bins, backbone=backbone, dataset=dataset, method=method, version=version)
            ax.plot(s, s, "--", color=style.GREY, lw=1, label="Perfect calibration")
            ax.plot(s, psi(s, 0.05), ":", color=style.GREY, label="Ψ at λ = 0.05")
            errors = [
                (own["accuracy"] - own["low"]).clip(0),
                (own["high"] - own["accuracy"]).clip(0),
            ]
            ax.errorbar(own["confidence"], own["accuracy"], errors, lw=1, **style.look(method))
            for x, count in zip(own["confidence"], own["count"], strict=True):
                ax.text(x, -0.04, str(count), size=6, rotation=90, ha="center", va="top")
            ax.set(xlim=(-0.04, 1.04), ylim=(-0.24, 1.04), yticks=[0, 0.5, 1], xticks=[0, 0.5, 1])
    for top, bottom, (method, version) in zip(axes[0], axes[-1], columns, strict=True):
        top.set_title(results.title(method) + ",\nrecalibrated" * (version != "as is"))
        bottom.set_xlabel("Confidence")
    return style.one_legend(figure)


def auroc_against_ece(results: Results) -> Figure | None:
    """A row a method, since a plain scatter piles most of them on one spot."""
    runs = results["calibration"]
    if runs.empty or (runs := runs[runs["method"].isin(auditors(results))]).empty:
        return None
    cells = runs.groupby("method")[["backbone", "dataset"]].apply(
        lambda r: len(r.drop_duplicates())
    )
    runs = runs[runs["method"].map(cells) == cells.max()]
    means = mean_over_datasets(runs, ["method", "version"], ["auroc", "ece"]).sort_index()
    order = means.xs("recalibrated", level="version")["auroc"].sort_values().index
    figure, [[left, right]] = style.canvas(1, 2, 4.2, 0.22 * len(order))
    for place, method in enumerate(order):
        own, colour = means.loc[method], style.colour_in_a_crowd(results, method)
        left.plot(own.loc["recalibrated", "auroc"], place, "o", color=colour)
        right.plot(own["ece"], [place] * len(own), color=colour, lw=1)
        for version, value in own["ece"].items():
            right.plot(
                value, place, "o", color=colour, mfc=colour if version == "as is" else "white"
            )
    for version, fill in (("As is", style.GREY), ("Recalibrated", "white")):
        right.plot([], [], "o", color=style.GREY, mfc=fill, label=version)
    left.set_yticks(range(len(order)), [results.title(method) for method in order])
    right.set_yticks(range(len(order)), [""] * len(order))
    left.set(xlabel="AUROC")
    right.set(xlabel=f"ECE, {runs['ece_bins'].iloc[0]} equal-width bins", xlim=(0, None))
    return style.one_legend(figure)


def per_class(results: Results) -> Figure | None:
    if results["per_class"].empty:
        return None
    figure, panels = style.panels(results, results["per_class"], 2.8)
    for ax, cell in panels:
        ax.plot([0, 1], [0, 1], "--", color=style.GREY, lw=1)
        for method in diagram_methods(results.about):
            if len(own := select(cell, method=method)):
                size = 6 + 50 * own["count"] / own["count"].max()
                look = {"s": size, "alpha": 0.6, "legend": False, **style.look(method)}
                sns.scatterplot(
                    own, x="confidence", y="accuracy", ax=ax, label=results.title(method), **look
                )
        ax.set(xlabel="Mean confidence", ylabel="Accuracy", xlim=(-0.04, 1.04), ylim=(-0.04, 1.04))
    return style.one_legend(figure)


def label_smoothing(results: Results) -> Figure | None:
    runs = results["label_smoothing"]
    if runs.empty:
        return None
    columns = {"accuracy": "Accuracy", "ece": "ECE, 20 bins", "nll": "NLL", "auroc": "AUROC"}
    figure, axes = style.canvas(len(results.cells), len(columns), 2.6, 1.8)
    for row, cell in zip(axes, results.cells, strict=True):
        own = select(runs, backbone=cell[0], dataset=cell[1])
        for ax, (column, title) in zip(row, columns.items(), strict=True):
            sweep = select(own, method="smoothing")
            style.band(ax, sweep, "epsilon", column, "Label smoothing", color="#332288", marker="o")
            scaled = select(own, method="temperature")[column].mean()
            ax.axhline(
                scaled, color=style.SKY, ls="--", label="Unsmoothed, with temperature scaling"
            )
            ax.set(xlabel="ε" * (cell == results.cells[-1]), ylabel="")
            ax.set_title(title * (cell == results.cells[0]))
        row[0].set_ylabel(cell_title(cell, results.cells).replace(" (", "\n("))
    return style.one_legend(figure)


def risk_coverage(results: Results) -> Figure | None:
    if results["risk_coverage"].empty:
        return None
    figure, panels = style.panels(results, results["risk_coverage"])
    for ax, cell in panels:
        for method in dict.fromkeys(
            (
                *diagram_methods(results.about),
                "linear-probe",
                "label-free",
                *results.methods("added"),
            )
        ):
            if len(own := select(cell, method=method)):
                look, spread = style.look(method), own["risk_std"].fillna(0)
                ax.plot(
                    own["coverage"], own["risk"], label=results.title(method), markevery=3, **look
                )
                limits = ((own["risk"] - spread).clip(0), own["risk"] + spread)
                ax.fill_between(own["coverage"], *limits, color=look["color"], alpha=0.2, lw=0)
        ax.set(xlabel="Coverage", ylabel="Error rate of the accepted")
    return style.one_legend(figure)
