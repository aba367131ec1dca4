"""The tables of `misd benchmark`. Each has every method, and each mean has every dataset."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from misd.benchmark.evaluation import AT_THRESHOLD, PROTOCOLS_OF_TABLE
from misd.benchmark.protocols import PROTOCOLS
from misd.benchmark.results import Results
from misd.metrics.names import METRIC_TITLES
from misd.report.means import Column, mean_table, reasons
from misd.report.method_table import OWN_ANSWERS, MethodTable, metric_blocks
from misd.report.selection import at_main_shots, every_method, select, unfinished
from misd.report.table import Best, Table, number
from misd.report.wording import (
    difference,
    listed,
    mean_with_interval,
    metric_title,
    seeds_caption,
    shots_title,
)

_MAIN = ("auroc", "fpr95_success", "aurc", "accuracy", "accepted", "ood_auroc")
_OTHER = ("aupr_success", "aupr_error", "fpr90_success", "fpr90_error", "augrc", "ece", "nll")
_UNDER_SHIFT = ("auroc", *AT_THRESHOLD, "accuracy")
CLEAN = "all"


def _present(runs: pd.DataFrame, metrics: Sequence[str]) -> list[str]:
    return [
        name for name in metrics if name in runs and (name == "auroc" or runs[name].notna().any())
    ]


def main(results: Results) -> list[Table]:
    return _by_dataset(results, "main", "All datasets", at_main_shots(results), _MAIN)


def other_metrics(results: Results) -> list[Table]:
    runs = at_main_shots(results)
    return _by_dataset(results, "other_metrics", "The other metrics", runs, (*_OTHER, "ood_fpr95"))


def other_protocols(results: Results) -> list[Table]:
    """Results of version 1 could hold several."""
    return [
        table
        for file, protocols in PROTOCOLS_OF_TABLE.items()
        for protocol in protocols
        for subset in (CLEAN, "unseen")
        if protocol != results.protocol
        for table in _by_dataset(
            results,
            f"{protocol}_{subset}".replace("-", "_").removesuffix("_all"),
            (PROTOCOLS[protocol].title or protocol)
            if subset == CLEAN
            else "On unseen classes alone",
            select(at_main_shots(results, file, subset), protocol=protocol),
            _MAIN,
        )
    ]


def _by_dataset(
    results: Results, name: str, title: str, runs: pd.DataFrame, metrics: Sequence[str]
) -> list[Table]:
    blocks = metric_blocks(runs, _present(runs, metrics))
    caption = seeds_caption(results)
    return MethodTable(results, name, title, caption, blocks, every_method(results)).tables()


def outcome(row: Mapping[Any, Any]) -> str:
    if row["lead_low"] > 0 or row["lead_high"] < 0:
        return "ahead" if row["lead"] > 0 else "behind"
    return "a tie"


def head_to_head(results: Results) -> list[Table]:
    if (pairs := results["head_to_head"]).empty:
        return []
    several = pairs["lead_of"].tolist() != [1] * len(pairs)
    header = ["Against", "Metric", "This method", "The other", "Difference", "Outcome"]
    header += ["Across datasets", "Wins"] * several
    rows = []
    for mine, own in pairs.groupby("method", sort=False):
        rows.append([results.title(str(mine))])
        compared = {row["rival"]: row for row in own.to_dict("records")}
        for rival, title in every_method(results).items():
            if row := compared.get(rival):
                cells = [METRIC_TITLES[row["metric"]], number(row["mine"]), number(row["theirs"])]
                cells += [mean_with_interval(row, "lead", "+.3f"), outcome(row)]
                rows.append([title, *cells, *_across(row)][: len(header)])
            elif rival != mine:
                rows.append([title, _status(results, rival), *[""] * (len(header) - 2)])
    caption = (
        f"Means over the datasets on which both ran, with {shots_title(results)}. A difference has "
        "its paired interval, and ties if that includes 0. Two methods that keep the model's "
        "predictions are compared by AUROC, and any other pair by the share accepted."
    )
    notes = [*reasons(results, unfinished(results))]
    return [Table("head_to_head", "Head to head", caption, header, rows, pairs, notes)]


def _across(row: Mapping[Any, Any]) -> list[str]:
    ends = f"[{row['lead_across_low']:+.3f}, {row['lead_across_high']:+.3f}]"
    return [ends * (row["lead_of"] > 1), f"{row['lead_wins']} of {row['lead_of']}"]


def _status(results: Results, method: str) -> str:
    return str(next(iter(select(unfinished(results), method=method)["status"]), "undefined"))


def rankings(results: Results) -> list[Table]:
    boards = (
        ("leaderboard", "leaderboard", "Ranked by AUROC", "auroc"),
        ("answering", "leaderboard_answering", "Ranked by the share accepted", "accepted"),
    )
    return [
        _ranking(results, board, *rest)
        for file, *rest in boards
        if len(board := results[file])
        if len(board := select(board, protocol=results.protocol) if "protocol" in board else board)
    ]


def _ranking(results: Results, board: pd.DataFrame, name: str, title: str, metric: str) -> Table:
    board = board[~board["method"].isin(unfinished(results)["method"])]
    is_ranked = board["mean_rank"].notna()
    header = ["Method", metric_title(metric), "Against the leader", "Mean rank", "Accuracy"]
    rows = []
    for place, row in enumerate(board.to_dict("records")):
        value, ranked = mean_with_interval(row, metric), pd.notna(row["mean_rank"])
        lead = difference(row, "over_leader") if ranked and "over_leader" in row else ""
        first = results.title(row["method"]) + " §" * (not ranked and not row["keeps_predictions"])
        more = [number(row["mean_rank"], ".1f"), number(row["accuracy"])]
        rows.append([first, Best(value) if ranked and not place else value, lead, *more])
    absent = [method for method in results.methods() if method not in set(board["method"])]
    rows += [[results.title(method), _status(results, method), "", "", ""] for method in absent]
    caption = f"Means over all datasets with {shots_title(results)}, and their paired intervals."
    notes = [OWN_ANSWERS] * any(row[0].endswith(" §") for row in rows)
    notes += reasons(results, unfinished(results))
    finding = ""
    if is_ranked.any():
        leader = board[is_ranked].iloc[0]
        finding = f"{results.title(leader['method'])} has the highest mean, {leader[metric]:.3f}."
    data = board.set_index("method").reindex([*board["method"], *absent]).reset_index()
    return Table(name, title, caption, header, rows, data, notes, finding)


def shots(results: Results) -> list[Table]:
    runs, counts = select(results["metrics"], subset=CLEAN), results.about.shots
    if len(counts) < 2:
        return []
    columns = [Column(shots_title(results, k).capitalize(), {"shots": k}) for k in counts]
    caption = "Means over all datasets. Within a seed, the fewer shots are among the more."
    metrics = _present(runs, ("auroc", "accepted"))
    return [mean_table(results, "shots", "By number of shots", caption, runs, columns, metrics)]


def backbones(results: Results) -> list[Table]:
    if len(names := dict.fromkeys(backbone for backbone, _ in results.cells)) < 2:
        return []
    runs, columns = at_main_shots(results), [Column(name, {"backbone": name}) for name in names]
    caption = f"Means over each backbone's datasets, with {shots_title(results)}."
    metrics = _present(runs, ("auroc", "accepted"))
    return [mean_table(results, "backbones", "By backbone", caption, runs, columns, metrics)]


def test_sets(results: Results) -> list[Column]:
    """None, unless there are others beside the clean one."""
    names = [*dict.fromkeys(results["metrics"].get("subset", []))]
    first = "All classes" if "unseen" in names else "Clean"
    return [Column(first if n == CLEAN else n, {"subset": n}) for n in names if len(names) > 1]


def shift(results: Results) -> list[Table]:
    if not (columns := test_sets(results)):
        return []
    runs = select(results["metrics"], shots=results.about.main_shots)
    caption = f"Means over the datasets that have the test set, with {shots_title(results)}."
    metrics = _present(runs, _UNDER_SHIFT)
    if AT_THRESHOLD[0] in runs:
        caption += (
            " The threshold accepts as much of the clean test set as it can at 5% errors, and is "
            "then left as it is. A method that sets its own threshold on the shots, such as the "
            "detector, keeps that one. The errors are those among all accepted images, and a dash "
            "means that none is accepted."
        )
    return [mean_table(results, "shift", "By test set", caption, runs, columns, metrics)]


def sweeps(results: Results) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Each method and setting that varies, with the settings of that method's variants."""
    variants = [method for method in results.about.methods if method.settings]
    for base in dict.fromkeys(method.base for method in variants):
        settings = pd.DataFrame({m.name: m.settings for m in variants if m.base == base}).T
        for key in settings:
            if settings[key].astype(str)[settings[key].notna()].nunique() > 1:
                yield base, key, settings


def ablation(results: Results) -> list[Table]:
    """For a method that runs with several settings, or with some beside its defaults."""
    bases = [method.base for method in results.about.methods]
    if not (varied := [base for base in dict.fromkeys(bases) if bases.count(base) > 1]):
        return []
    place = {m.name: (*varied, m.base).index(m.base) for m in results.about.methods}
    methods = {name: results.title(name) for name in sorted(place, key=place.__getitem__)}
    blocks = metric_blocks(at_main_shots(results), ["auroc", "accepted"])
    caption = f"{seeds_caption(results)} The other methods stand below, for comparison."
    title = f"Ablation of {listed(varied)}"
    return MethodTable(results, "ablation", title, caption, blocks, methods).tables()
