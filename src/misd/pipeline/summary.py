"""A few small files of mean AUROC, which is what `dvc metrics` and `dvc plots` show."""

import pandas as pd

from misd.benchmark.evaluation import headline, mean_over_datasets
from misd.benchmark.results import Results
from misd.storage.files import write_csv, write_json

_CURVES = ["zero-shot", "lmn", "second-opinion"]  # dvc.yaml names them


def write_summary(results: Results) -> None:
    folder, shots = results.folder / "summary", results.about.main_shots
    write_json(results.folder / "auroc.json", headline(results["metrics"], shots))
    runs = _ranked_cells(results, "metrics")
    means = mean_over_datasets(runs[runs["shots"] == shots], ["method"], ["auroc"]).dropna()
    write_json(folder / "auroc.json", means["auroc"].round(4).to_dict())
    write_csv(folder / "by_method.csv", means.round(4).reset_index())
    write_csv(folder / "by_shots.csv", _curves(runs, "shots", "method", _CURVES))
    sweep = _ranked_cells(results, "sensitivity")
    for parameter in ("lambda", "beta"):
        own = sweep[sweep["parameter"] == parameter] if len(sweep) else sweep
        write_csv(
            folder / f"by_{parameter}.csv", _curves(own, "value", "fusion", ["sum", "product"])
        )


def _ranked_cells(results: Results, table: str) -> pd.DataFrame:
    """The rows of the cells that the leaderboard is about."""
    runs = results[table]
    datasets = [dataset for _, dataset in results.about.cells_where(confirmation=False)]
    return runs[runs["dataset"].isin(datasets)] if len(runs) else runs


def _curves(runs: pd.DataFrame, x: str, line: str, lines: list[str]) -> pd.DataFrame:
    if runs.empty:
        return pd.DataFrame(columns=[x, *lines])
    means = mean_over_datasets(runs, [x, line], ["auroc"])["auroc"].unstack().sort_index()
    return means.reindex(columns=lines).round(4).reset_index()
