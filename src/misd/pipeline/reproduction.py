"""Whether a run gave the committed numbers. `./run` ends with this module."""

import io
import subprocess
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from misd.benchmark.evaluation import PROTOCOLS_OF_TABLE
from misd.benchmark.results import Results, read_table
from misd.metrics.names import METRIC_TITLES
from misd.pipeline.layout import Layout
from misd.pipeline.params import load_params
from misd.runtime.messages import plain_messages

TOLERANCE = 0.002
_TABLES = (*PROTOCOLS_OF_TABLE, "prompt_tuning", "sensitivity")
_METRICS = ("auroc", "accuracy", "aupr_success", "aurc", "augrc")
_MEAN_OF = ["method", "dataset", "backbone", "shots", "protocol", "subset"]


def gaps(ours: pd.DataFrame, theirs: pd.DataFrame, metrics: Sequence[str]) -> pd.Series:
    """Between the means over seeds that both have. A value that only one defines is 1 away."""
    a, b = (runs.groupby(_MEAN_OF)[list(metrics)].mean() for runs in (ours, theirs))
    a, b = a.align(b, join="inner")
    return (a - b).abs().mask(a.isna() != b.isna(), 1).stack().dropna()


def _committed(path: Path) -> pd.DataFrame:
    git = subprocess.run(["git", "show", f"HEAD:./{path.as_posix()}"], capture_output=True)
    return read_table(io.BytesIO(git.stdout))


def verdict_on(folder: Path) -> str:
    results = Results.load(folder)
    committed = [runs for name in _TABLES if len(runs := _committed(folder / f"{name}.csv"))]
    if not committed:
        return f"No numbers are committed in {folder}, so there are none to reproduce."
    ours, theirs = pd.concat(results[name] for name in _TABLES), pd.concat(committed)
    found = gaps(ours, theirs, _METRICS)
    if found.empty:
        return "This run shares no method and dataset with the committed numbers."
    said = "Reproduced" if found.max() <= TOLERANCE else "Did not reproduce"
    said += f" the committed numbers to {TOLERANCE}: of {len(found):,} means over seeds, "
    said += f"the largest gap is {found.max():.4f}"
    if found.max():
        method, dataset, backbone, shots, protocol, _, metric = found.idxmax()
        said += f" ({METRIC_TITLES[metric]} of {method} on {backbone}-{dataset}, {shots} shots, "
        said += f"{protocol})"
    if beyond := (found > TOLERANCE).sum():
        said += f". Gaps beyond that: {beyond:,}; docs/pipeline.md says what another CPU moves"
    for text, a, b in (("Not committed", ours, theirs), ("Committed, but not run", theirs, ours)):
        names = {name for key in ("method", "dataset") for name in set(a[key]) - set(b[key])}
        said += f". {text}: {', '.join(sorted(names))}" * bool(names)
    return f"{said}."


if __name__ == "__main__":
    with plain_messages():
        layout = Layout(load_params(Path("params.yaml")).profile)
        print(f"The report is {layout.paper_tables / 'report.html'}.")
        print(verdict_on(layout.results))
