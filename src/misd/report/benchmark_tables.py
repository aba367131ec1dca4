"""The tables of `misd benchmark`. Each has every method, and each mean has every dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from misd.benchmark.estimates import ACCEPTED, ERRORS
from misd.benchmark.evaluation import select
from misd.benchmark.rankings import FEWEST_ACCEPTED
from misd.benchmark.results import Results
from misd.metrics.names import METRIC_TITLES
from misd.report import wording
from misd.report.method_table import method_table, metric_blocks
from misd.report.table import Table, Text, number, parts_of, with_interval

_MAIN = ("auroc", "fpr95_success", "aurc", "accuracy", "accepted", "ood_auroc")
_OTHER = ("aupr_success", "aupr_error", "fpr90_success", "fpr90_error", "augrc", "ece", "nll")
_FEW_ACCEPTED = (
    f"‡ It accepts fewer than {FEWEST_ACCEPTED} images, so its error rate is not ranked."
)
_MOST_PRINTED_INTERVALS = 4
"""A page has room for this many columns of intervals. With more, LaTeX gets only the means."""
Situation = dict[str, Any]
"""A situation picks a ranking, by how its `board`, `subset` or `shots` differ from the main one."""


def main(results: Results) -> list[Table]:
    return _by_dataset(results, "main", "All datasets", _MAIN)


def other_metrics(results: Results) -> list[Table]:
    return _by_dataset(results, "other_metrics", "The other metrics", (*_OTHER, "ood_fpr95"))


def _by_dataset(results: Results, name: str, title: str, metrics: Sequence[str]) -> list[Table]:
    runs = results.main_runs()
    defined = {"auroc", *runs.dropna(axis=1, how="all")}
    blocks = metric_blocks(runs, [metric for metric in metrics if metric in defined])
    caption = wording.seeds_caption(results)
    return method_table(results, name, title, caption, blocks, results.titles())


def head_to_head(results: Results) -> list[Table]:
    if (pairs := results["head_to_head"]).empty:
        return []
    header = ["Against", "Metric", "This method", "The other", "On these datasets"]
    if pairs["of"].max() > 1:
        header += ["Wins, ties, losses", "Across datasets"]
    rows: list[list[str]] = []
    for mine, own in pairs.groupby("method", sort=False):
        rows.append([results.about.title(str(mine))])
        compared = {row["rival"]: row for row in own.to_dict("records")}
        for rival, title in results.titles().items():
            if row := compared.get(rival):
                cells = [title, METRIC_TITLES[row["metric"]], *wording.comparison_cells(row)]
                rows.append(cells[: len(header)])
            elif rival != mine:
                rows.append([title, _status(results, rival), *[""] * (len(header) - 2)])
    caption = (
        f"Means over the datasets on which both ran, with {wording.shots_title(results)}. A "
        "difference ties if its paired interval includes 0. Two methods that keep the model's "
        "predictions are compared by AUROC, and any other pair by the share accepted. "
        f"{wording.intervals_caption(results)}"
    )
    notes = [*wording.reasons(results, results.unfinished)]
    return [Table("head_to_head", "Head to head", caption, header, rows, pairs, notes)]


def _status(results: Results, method: str, **situation: Any) -> str:
    """Return why a method has no mean in a situation."""
    wanted = {"shots": results.about.main_shots, "subset": "all"} | situation
    if "board" in wanted:
        wanted["backbone"] = wanted.pop("board")
    statuses = select(results["metrics"], method=method, **wanted)["status"]
    return str(next((s for s in statuses if s != "ok"), "–" if len(statuses) else "not run"))


def ranked(results: Results, metric: str, **situation: Any) -> pd.DataFrame:
    """Return the rows of one ranking, by method. By default it is the main one."""
    main = {"board": "", "subset": "all", "shots": results.about.main_shots}
    rows = select(results["rankings"], metric=metric, **main | situation)
    return rows.reindex(columns=rows.columns.union(["method", "mean", "mean_rank"])).set_index(
        "method"
    )


def rankings(results: Results) -> list[Table]:
    boards = (
        ("leaderboard", "Ranked by AUROC", "auroc"),
        ("leaderboard_selective", "Ranked by the share accepted", "accepted"),
    )
    return [_ranking(results, *board) for board in boards if len(ranked(results, board[2]))]


def _ranking(results: Results, name: str, title: str, metric: str) -> Table:
    board, accuracy = ranked(results, metric), ranked(results, "accuracy")["mean"]
    header = ["Method", wording.metric_title(metric), "Against the leader", "Mean rank", "Accuracy"]
    rows: list[list[str]] = []
    for method, row in board.iterrows():
        first, lead = results.about.title(str(method)), ""
        if pd.isna(row["mean_rank"]):
            first += " §"
        else:
            lead = Text(wording.difference(row), row["outcome"] if rows else "the leader")
        mean = with_interval(row["mean"], row["mean_low"], row["mean_high"])
        more = [number(row["mean_rank"], ".1f"), number(accuracy.get(method))]
        rows.append([first, Text(mean, is_bold=not rows and bool(lead)), lead, *more])
    absent = [method for method in results.about.names() if method not in board.index]
    rows += [[results.about.title(m), _status(results, m), "", "", ""] for m in absent]
    caption = f"Means over all datasets with {wording.shots_title(results)}."
    caption += f" {wording.intervals_caption(results)}"
    notes = [wording.OWN_PREDICTIONS] if board["mean_rank"].isna().any() else []
    notes += wording.reasons(results, results.unfinished)
    data = board.assign(**{metric: board["mean"]}, accuracy=accuracy)
    data = data.reindex([*board.index, *absent]).reset_index()
    finding = f"{rows[0][0]} has the highest mean, {board['mean'].iloc[0]:.3f}."
    return Table(name, title, caption, header, rows, data, notes, finding)


def _by_situation(
    results: Results,
    name: str,
    title: str,
    caption: str,
    columns: Mapping[str, Situation],
    metrics: Sequence[str] = ("auroc", "accepted"),
) -> list[Table]:
    """Return a table with a block of all methods for each metric, unless it has one column."""
    if len(columns) < 2 or results["rankings"].empty:
        return []
    rows, data, notes = list[list[str]](), [], dict[str, None]()
    for metric in metrics:
        boards = [ranked(results, metric, **situation) for situation in columns.values()]
        if not any(map(len, boards)):
            continue
        mark, note = ("‡", _FEW_ACCEPTED) if metric == ERRORS else (" §", wording.OWN_PREDICTIONS)
        rows.append([wording.metric_title(metric)])
        for method, text in results.titles().items():
            rows.append([text])
            for situation, board in zip(columns.values(), boards, strict=True):
                found = board.loc[method] if method in board.index else pd.Series()
                means = found.filter(["mean", "mean_low", "mean_high"]).to_dict()
                data.append({"metric": metric, "method": method, **situation, **means})
                if found.empty:
                    rows[-1].append(_status(results, method, **situation))
                elif pd.isna(found["mean_rank"]):
                    rows[-1].append(number(found["mean"]) + mark)
                    notes[note] = None
                else:
                    rows[-1].append(_mean_cell(found, board))
        block = rows[-len(results.titles()) :]
        if metric == "accuracy" and len(block) > 1 and all(r[1:] == block[0][1:] for r in block):
            rows[-len(block) :] = [["Every method", *block[0][1:]]]
    notes |= dict.fromkeys(wording.reasons(results, results["metrics"]))
    key = f"{wording.intervals_caption(results)} A mean is bold if it is ahead of all others."
    header = ["Method", *columns]
    table = Table(name, title, f"{caption} {key}", header, rows, pd.DataFrame(data), [*notes])
    if len(columns) <= _MOST_PRINTED_INTERVALS:
        return [table]
    key = "A mean is bold if it is ahead of all others by a paired 95% interval."
    means_only = [[Text(cell, "", parts_of(cell).is_bold) for cell in row] for row in rows]
    return [replace(table, printed=replace(table, caption=f"{caption} {key}", rows=means_only))]


def _mean_cell(row: pd.Series, board: pd.DataFrame) -> Text:
    others = board["outcome"].dropna().iloc[1:]
    is_ahead = row.name == board.index[0] and set(others) == {"behind"}
    ends = "" if pd.isna(row["mean_low"]) else f"{row['mean_low']:.3f}–{row['mean_high']:.3f}"
    return Text(number(row["mean"]), ends, is_ahead)


def shots(results: Results) -> list[Table]:
    counts = results.about.shots
    columns = {wording.shots_title(results, k).capitalize(): {"shots": k} for k in counts}
    caption = "Means over all datasets. Within a seed, the fewer shots are among the more."
    return _by_situation(results, "shots", "By number of shots", caption, columns)


def backbones(results: Results) -> list[Table]:
    columns = {backbone: {"board": backbone} for backbone, _ in results.cells}
    caption = f"Means over each backbone's datasets, with {wording.shots_title(results)}."
    return _by_situation(results, "backbones", "By backbone", caption, columns)


def subsets(results: Results) -> dict[str, Situation]:
    """Return the title and the situation of each set of test images."""
    names = dict.fromkeys(results["metrics"].get("subset", []))
    whole = "All classes" if "unseen" in names else "Clean"
    whole = "Whole test set" if "uncorrupted" in names else whole
    titles = {"all": whole, "uncorrupted": "Clean sample"}
    return {titles.get(name, name): {"subset": name} for name in names}


def shift(results: Results) -> list[Table]:
    columns = subsets(results)
    caption = (
        f"Means over the datasets that have the test set, with {wording.shots_title(results)}."
    )
    if "Clean sample" in columns:
        caption += " The corrupted images are copies of the clean sample."
    if ERRORS in results["metrics"]:
        caption += (
            " The threshold accepts as much of the clean test set as it can at 5% errors, and is "
            "then left as it is. A method that sets its own threshold on the shots, such as the "
            "detector, keeps that one. The errors are those among all accepted images, and a dash "
            "means that none is accepted."
        )
    metrics = ("auroc", ERRORS, ACCEPTED, "accuracy")
    return _by_situation(results, "shift", "By test set", caption, columns, metrics)


def ablation(results: Results) -> list[Table]:
    """Return a table if a method runs with several settings, or with some beside its defaults."""
    bases = [method.base for method in results.about.methods]
    if not (varied := [base for base in dict.fromkeys(bases) if bases.count(base) > 1]):
        return []
    place = {m.name: (*varied, m.base).index(m.base) for m in results.about.methods}
    methods = results.titles(sorted(place, key=place.__getitem__))
    blocks = metric_blocks(results.main_runs(), ["auroc", "accepted"])
    caption = f"{wording.seeds_caption(results)} The other methods stand below, for comparison."
    title = f"Ablation of {wording.listed(varied)}"
    tables = method_table(results, "ablation", title, caption, blocks, methods)
    finding = " ".join(_range_of_sweep(results, base) for base in varied)
    return [replace(table, finding=finding) for table in tables]


def _range_of_sweep(results: Results, base: str) -> str:
    """Return a sentence on the lowest and the highest mean AUROC among a method's settings."""
    variants = [method.name for method in results.about.methods if method.base == base]
    means = ranked(results, "auroc")["mean"].reindex(variants).dropna().sort_values(kind="stable")
    if len(means) < 2:
        return f"Fewer than two settings of {base} have an AUROC on every dataset."
    ends = (f"{means[name]:.3f} for {results.about.title(name)}" for name in means.index[[0, -1]])
    return f"The mean AUROC ranges from {' to '.join(ends)}."
