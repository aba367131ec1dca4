"""Which rows and methods of the results a table or figure is about."""

from collections.abc import Iterable

import pandas as pd

from misd.analysis.published import PAPER_SHOTS
from misd.benchmark.protocols import PROTOCOLS
from misd.benchmark.results import Results


def select(table: pd.DataFrame, /, **wanted: object) -> pd.DataFrame:
    for column, value in wanted.items():
        table = table[table[column] == value] if len(table) else table
    return table


def at_main_shots(results: Results, table: str = "metrics", subset: str = "all") -> pd.DataFrame:
    runs = select(results[table], shots=results.about.main_shots, subset=subset)
    # `misd benchmark` puts the runs of any protocol in metrics.csv too.
    return select(runs, protocol="standard") if table == "metrics" else runs


def comparable_numbers(results: Results, table: str) -> pd.DataFrame:
    """The rows of one published table, unless the main tables have another number of shots."""
    numbers = select(results["published"], table=table)
    return numbers if results.about.main_shots == PAPER_SHOTS else numbers[:0]


def runs_under(results: Results, protocol: str, suffix: str) -> pd.DataFrame:
    runs = select(at_main_shots(results, PROTOCOLS[protocol].table), protocol=protocol)
    datasets = [dataset for _, dataset in results.about.cells_where(confirmation=bool(suffix))]
    return runs[runs["dataset"].isin(datasets)] if len(runs) else runs


def board_of(results: Results, protocol: str = "standard", suffix: str = "") -> pd.DataFrame:
    """The auditors, best first."""
    return select(results[f"leaderboard{suffix}"], protocol=protocol, keeps_predictions=True)


def method_titles(results: Results, methods: Iterable[str]) -> dict[str, str]:
    """Those of the methods that are in the grid, with their titles."""
    return {method: results.title(method) for method in methods if method in results.methods()}


def auditors(results: Results) -> list[str]:
    """The methods that keep the model's predictions."""
    own = select(results["leaderboard"], keeps_predictions=False).get("method", [])
    return [method for method in results.methods() if method not in set(own)]


def answerers(results: Results) -> list[str]:
    """The methods that give answers of their own, and the model to compare them with."""
    keeping = set(auditors(results)) - {"zero-shot"}
    return [method for method in results.methods() if method not in keeping]
