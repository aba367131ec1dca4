"""The studies' tables, as the docs hold them. Run it after a study, and paste what it prints."""

import numpy as np
import pandas as pd

from misd.analysis.published import published_numbers
from misd.metrics.names import METRIC_TITLES
from studies.common import HERE
from studies.thresholds import CASES


def thresholds() -> str:
    runs, rows = pd.read_csv(HERE / "results/thresholds.csv").query("case != 'audit'"), []
    for case, draws in sorted(runs.groupby("case"), key=lambda pair: CASES.index(str(pair[0]))):
        means = draws.groupby("dataset")[["errors", "accepted", "hindsight"]].mean()
        nothing = (draws["accepted"] == 0).groupby(draws["dataset"]).mean().mean()
        columns = {
            "errors": means["errors"].mean(),
            "on the worst dataset": means["errors"].max(),
            "accepted": means["accepted"].mean(),
            "in hindsight": means["hindsight"].mean(),
            "draws that accept nothing": nothing,
        }
        rows.append(pd.Series(columns, name=case))
    return _markdown(pd.DataFrame(rows), "none")


def design() -> str:
    runs = pd.read_csv(HERE / "results/design.csv")
    means = runs.pivot_table("value", "design", "measure", sort=False)
    kinds = means.index.str.extract("^(.*): ", expand=False).fillna("")
    parts = (part for _, part in means.groupby(kinds.to_numpy(), sort=False))
    return "\n\n".join(_markdown(part.dropna(axis=1, how="all"), "") for part in parts)


def review_loop() -> str:
    runs, rows = pd.read_csv(HERE / "results/review_loop.csv"), []
    later = runs[runs["labels"] > 0]
    for share, title in (("accepted", "Accepted"), ("hindsight", "In hindsight")):
        draws = later.pivot_table(share, ["dataset", "seed"], "order", sort=False)
        means = draws.groupby("dataset", sort=False).mean()
        lead = (draws["ours"] - draws["random"]).groupby("dataset", sort=False)
        rows += [
            means["ours"].rename(f"**{title}**: ours"),
            means["least confident"].rename("least confident first"),
            means["random"],
            lead.sem().rename("standard error of ours minus random"),
            _labels_needed(runs, share).rename("labels that ours needs, of random's"),
        ]
    errors = later.pivot_table("errors", ["dataset", "labels"], "order", sort=False)
    worst = errors.groupby("dataset", sort=False).max()
    rows += [worst["ours"].rename("**Errors** in the worst round: ours"), worst["random"]]
    return _markdown(pd.DataFrame(rows), "never")


def views() -> str:
    runs = pd.read_csv(HERE / "results/views.csv").groupby("method", sort=False)
    columns = {"AUROC": runs["auroc"].mean(), "its deviation": runs["auroc"].std()}
    table = pd.DataFrame(columns | {"AURC": runs["aurc"].mean()})
    return _markdown(table.rename(index="`{}`".format), "not run")


def single_draws() -> str:
    runs = pd.read_csv(HERE / "results/single_draws.csv")
    numbers = published_numbers().query("table == 'main' and method == 'lmn' and metric == 'auroc'")
    published = numbers.set_index("dataset")["published"]
    lines = ["| | Zero-shot | LMN: mean | lowest | highest | published | Draws below it |"]
    lines.append("|:--|" + "--:|" * 6)
    for (case, dataset), own in runs.groupby(["case", "dataset"], sort=False):
        plain, lmn = (
            own.loc[own["method"] == m, "auroc"] for m in ("zero-shot", "lmn-as-released")
        )
        values = (plain.mean(), lmn.mean(), lmn.min(), lmn.max(), published[dataset])
        below = f"{(lmn < published[dataset]).sum()} of {len(lmn)}"
        lines.append(f"| {' | '.join([case, *(f'{value:.3f}' for value in values), below])} |")
    return "\n".join(lines)


def rivals() -> str:
    runs = pd.read_csv(HERE / "results/rivals.csv").groupby(["dataset", "method"]).mean()
    lines = ["| Dataset | Method | Metric | Published | Ours | Gap |", "|:--|:--|:--|--:|--:|--:|"]
    for row in pd.read_csv(HERE / "rivals_published.csv").itertuples():
        own = [key for key in runs.index if key[0] == row.dataset and key[1].startswith(row.method)]
        for key in own:
            ours = runs.loc[key, row.metric]
            cells = [f"{row.value:.3f}", f"{ours:.3f}", f"{ours - row.value:+z.3f}"]
            lines.append(f"| {' | '.join([*key, METRIC_TITLES[row.metric], *cells])} |")
    return "\n".join(lines)


def leaderboard() -> list[str]:
    """A few rows and columns of its tables."""
    auditors = ["zero-shot", "lmn-as-released", "lmn", "vilu", "linear-probe", "proker"]
    auditors += ["linear-probe-inner", "second-opinion"]
    rivals = [f"{name}-classifier" for name in ("linear-probe", "proker", "linear-probe-inner")]
    answerers = ["zero-shot", *rivals, "shot-classifier", "detector"]
    shots = ["16 shots", "4 shots"]
    messy = ["Unknown classes", "Foreign images", "Wrong labels", "OOD-AUROC on foreign images"]
    shifted = [f"{a}, {b}" for a in ("Accepted", "Errors") for b in ("clean", "corrupted")]
    return [
        _excerpt("auditing_clip-b32", auditors, [*shots, "Those classes alone"]),
        _excerpt(
            "answering_clip-b32", [*answerers, "shot-classifier-stream"], [*shots, "Accuracy"]
        ),
        _excerpt("answering_clip-b32", answerers, messy),
        _excerpt("corruptions", answerers, shifted),
    ]


def _excerpt(table: str, methods: list[str], columns: list[str]) -> str:
    means = pd.read_csv(HERE.parent / f"leaderboard/tables/{table}.csv", index_col="method")
    titles = [title.replace("Those classes alone", "Classes without shots") for title in columns]
    lines = [f"| Method | {' | '.join(titles)} |", "|:--|" + "--:|" * len(columns)]
    for name, row in means.loc[methods, columns].iterrows():
        lines.append(f"| `{name}` | {' | '.join(f'{value:.3f}' for value in row)} |")
    return "\n".join(lines)


def _labels_needed(runs: pd.DataFrame, share: str) -> pd.Series:
    """To reach the most that random labels reach, as a share of the labels that those take."""
    needed = {}
    for name, rows in runs.groupby("dataset", sort=False):
        curves = rows.pivot_table(share, "labels", "order").cummax()
        labels, goal = np.linspace(0, curves.index[-1], 1001)[1:], curves["random"].max()
        ours, random = (
            labels[np.interp(labels, curves.index, curves[order]) >= goal].min(initial=np.inf)
            for order in ("ours", "random")
        )
        needed[name] = ours / random
    return pd.Series(needed)


def _markdown(shares: pd.DataFrame, missing: str) -> str:
    rows = [["%", *shares.columns], [":--", *["--:"] * shares.shape[1]]]
    rows += [
        [str(name).strip(), *(f"{100 * x:.1f}" if np.isfinite(x) else missing for x in row)]
        for name, row in shares.iterrows()
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    studies = thresholds(), design(), review_loop(), views(), single_draws(), rivals()
    print(*studies, *leaderboard(), sep="\n\n")
