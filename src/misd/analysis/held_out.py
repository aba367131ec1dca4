"""The one split of each test set into a half that calibrates and a half that judges."""

from collections.abc import Iterable

from misd.benchmark.runs import Outcome, Run
from misd.data.sampling import validation_rows

SPLIT_SEED = 0


def main_runs(runs: Iterable[Run], shots: int) -> list[Run]:
    """The runs with scores at the main shot count, under the standard protocol."""
    return [r for r in runs if r.outcome and r.shots == shots and r.protocol == "standard"]


def halves(run: Run) -> tuple[Outcome, Outcome]:
    """Calibration rows, then evaluation rows: the same for every method and seed."""
    assert run.outcome is not None
    calibrating = validation_rows(run.test_size, SPLIT_SEED, 0.5)[run.outcome.row]
    return run.outcome[calibrating], run.outcome[~calibrating]
