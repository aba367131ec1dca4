"""The paper's figures: sensitivity, shots, tau, and the theory of its target curve."""

import numpy as np
import seaborn as sns
from matplotlib.figure import Figure

from misd.analysis.published import ALTERED
from misd.benchmark.results import Results
from misd.learning.losses import precision_right, precision_wrong, psi
from misd.metrics.names import METRIC_TITLES
from misd.report import style
from misd.report.grid import cell_title, select
from misd.report.paper_tables import comparable_numbers

LAMBDAS = (0.01, 0.05, 0.1, 0.25)


def against_published(results: Results) -> Figure | None:
    if (numbers := comparable_numbers(results, "main").dropna(subset="ours")).empty:
        return None
    figure, [axes] = style.canvas(1, 2, 4.2, 4)
    for ax, metric in zip(axes, ("auroc", "fpr90_error"), strict=True):
        own = select(numbers, metric=metric)
        values = own[["published", "low", "high"]]
        ends = values.min(axis=None) - 0.02, values.max(axis=None) + 0.02
        ax.plot(ends, ends, "--", color=style.GREY, lw=1)
        for row in own.itertuples():
            look = style.look(row.our_method)
            ax.plot([row.published] * 2, [row.low, row.high], color=look["color"], lw=1)
            fill = "white" if row.test_set == ALTERED else look["color"]
            ax.plot(row.published, row.ours, mfc=fill, ms=6, **look)
        title = METRIC_TITLES[metric]
        ax.set(xlabel=f"Published {title}", ylabel=f"Our {title}", xlim=ends, ylim=ends, aspect=1)
    for method in dict.fromkeys(numbers["our_method"]):
        axes[0].plot([], [], ls="", ms=6, label=results.title(method), **style.look(method))
    return style.one_legend(figure)


def sensitivity(results: Results, parameter: str) -> Figure | None:
    runs = select(results["sensitivity"], parameter=parameter)
    if runs.empty:
        return None
    figure, panels = style.panels(results, runs)
    for ax, cell in panels:
        for fusion, line, marker in (("sum", "-", "s"), ("product", "--", "^")):
            look = style.look("lmn") | {"linestyle": line, "marker": marker}
            style.band(ax, select(cell, fusion=fusion), "value", "auroc", f"LMN, {fusion}", **look)
        if parameter == "lambda":
            style.log_ticks(ax, sorted(runs["value"].unique()))
        ax.set(xlabel="λ" if parameter == "lambda" else "β", ylabel="AUROC")
    return style.one_legend(figure)


def shots(results: Results) -> Figure | None:
    runs = select(results["metrics"], protocol="standard")
    if runs.empty or runs["shots"].nunique() < 2:
        return None
    figure, panels = style.panels(results, runs)
    methods = (
        "zero-shot",
        results.about.lmn,
        "linear-probe",
        "second-opinion",
        *results.methods("added"),
    )
    for ax, cell in panels:
        for method in dict.fromkeys(methods):
            line = select(cell, method=method)
            style.band(ax, line, "shots", "auroc", results.title(method), **style.look(method))
        style.log_ticks(ax, results.about.shots)
        if (most := cell["fewest_shots"].max()) < results.about.shots[-1]:
            short = "Some class has no more images"
            ax.axvspan(
                max(most, results.about.shots[0]),
                results.about.shots[-1],
                color="#0001",
                lw=0,
                label=short,
            )
        ax.set(xlabel="Shots per class", ylabel="AUROC")
    return style.one_legend(figure)


def tau(results: Results) -> Figure | None:
    runs = results["tau"]
    if runs.empty:
        return None
    figure, [[ax]] = style.canvas(1, 1, 6, 0.45 * len(results.cells))
    cells = zip(runs["backbone"], runs["dataset"], strict=True)
    runs = runs.assign(cell=[cell_title(cell, results.cells) for cell in cells])
    palette = {"right": style.SKY, "wrong": style.ORANGE}
    sns.barplot(runs, x="tau", y="cell", hue="prediction", errorbar="sd", palette=palette, ax=ax)
    ax.set(xlabel="Mean τ", ylabel="")
    ax.get_legend().remove()
    return style.one_legend(figure)


def theory(_results: Results) -> Figure:
    """Psi, and the precision that it allows when confidences are spread evenly."""
    s = (np.arange(400) + 0.5) / 400
    figure, [axes] = style.canvas(1, 3)
    curves = {"Perfect calibration": (s, {"color": style.GREY, "linestyle": "--"})}
    for lam, colour in zip(LAMBDAS, sns.color_palette("viridis", len(LAMBDAS)), strict=True):
        curves[f"λ = {lam:g}"] = (psi(s, lam), {"color": colour})
    for label, (curve, look) in curves.items():
        even = np.ones_like(s)
        values = (curve, precision_right(curve, even), precision_wrong(curve, even))
        for ax, y in zip(axes, values, strict=True):
            sns.lineplot(x=s, y=y, ax=ax, label=label, legend=False, errorbar=None, **look)
    axes[0].set(xlabel="Confidence s", ylabel="Ψ(s)")
    axes[1].set(xlabel="r", ylabel="Prec⁺ of [r, 1]")
    axes[2].set(xlabel="r", ylabel="Prec⁻ of [0, r]")
    return style.one_legend(figure)
