from dataclasses import replace

import numpy as np
import pytest

from misd.benchmark.resampling import Arm, Bootstrap
from misd.benchmark.runs import Outcome, Run
from misd.experiments.claims import claims_table
from misd.experiments.held_out import halves
from misd.experiments.leaderboard import leaderboard_table
from misd.experiments.midpoint import midpoint_for
from misd.experiments.published import published_table
from misd.experiments.verdicts import Check, verdict
from misd.inputs.names import PLAIN_TEMPLATE
from misd.metrics.bootstrap import interval

CELL = ("clip-b32", "dtd")


def run_with(method, separation, seed=0, cell=CELL):
    """Normal scores `separation` apart, which gives an AUROC of Phi(separation / sqrt 2)."""
    rows, noise = np.arange(2000), np.random.default_rng(0).normal(size=2000)
    outcome = Outcome(rows, noise + separation * (rows % 2), rows, rows % 2 == 1, tau=noise)
    return Run(cell[1], cell[0], method, 16, seed, "standard", 2000, outcome)


@pytest.mark.parametrize(
    ("low", "high", "outcome"),
    [(1, 2, "holds"), (-1, 2, "inconclusive"), (-2, 0, "fails"), (np.nan, np.nan, "not run")],
)
def test_a_check_is_decided_by_its_whole_interval(low, high, outcome):
    assert Check("gain", [], np.linspace(low, high, 99), above=0).row()["outcome"] == outcome


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        ("holds,holds", "holds"),
        ("holds,not run", "holds where run"),
        ("holds,fails", "partly holds"),
        ("inconclusive,fails", "fails"),
        ("not run", "not run"),
    ],
)
def test_a_claims_verdict(outcomes, expected):
    assert verdict(outcomes.split(",")) == expected


@pytest.mark.parametrize(("separation", "expected"), [(1.5, "holds"), (0.5, "fails")])
def test_a_claim_follows_the_evidence(separation, expected):
    runs = [run_with("zero-shot", 1), run_with("lmn", separation)]
    verdicts = claims_table(Bootstrap(runs, 16, 50), runs).groupby("claim")["verdict"].first()
    assert (len(verdicts), verdicts[1], verdicts[2]) == (11, expected, "not run")


def test_pairing_narrows_the_interval_and_seeds_widen_it():
    def width(draws):
        return interval(draws)["high"] - interval(draws)["low"]

    runs = [run_with("a", 1), run_with("b", 1.05), run_with("c", 0.5), run_with("c", 1.5, seed=1)]
    a, b, c = (Bootstrap(runs, 16, 300).draws(CELL, Arm(name), "auroc") for name in "abc")
    assert width(a) == pytest.approx(2 * 1.96 * 0.0106, rel=0.2)  # Hanley and McNeil's error
    assert 10 * width(b - a) < width(a) < width(c) / 3


@pytest.mark.parametrize(
    ("cell", "separation", "expected"),
    [
        (CELL, 1.2, "reproduced"),
        (CELL, 2, "differs"),
        (("clip-b32", "dtd-coop"), 1.2, "near setting"),
        (("siglip-b16", "dtd"), 1.2, "not run"),
    ],
)
def test_the_published_auroc_of_0_802(cell, separation, expected):
    bootstrap = Bootstrap([run_with("lmn", separation, cell=cell)], 16, 200)
    table = published_table(bootstrap, {cell: PLAIN_TEMPLATE})
    wanted = "table == 'main' and dataset == 'dtd' and method == 'lmn' and metric == 'auroc'"
    assert table.query(wanted)[["published", "verdict"]].values.tolist() == [[0.802, expected]]


def test_a_method_that_changes_predictions_is_not_ranked():
    runs = [run_with("a", 1), run_with("b", 2), replace(run_with("c", 3), keeps_predictions=False)]
    board = leaderboard_table(Bootstrap(runs, 16, 20), "abc")
    assert board["method"].tolist() == ["b", "a", "c"]
    assert board["mean_rank"].tolist() == pytest.approx([1, 2, np.nan], nan_ok=True)


def test_every_method_and_seed_has_the_same_two_halves():
    (fitting, judging), (again, _) = halves(run_with("a", 1)), halves(run_with("b", 2, seed=3))
    assert np.array_equal(fitting.row, again.row)
    assert sorted([*fitting.row, *judging.row]) == list(range(2000))


def test_at_the_midpoint_accepting_costs_as_much_as_a_review():
    assert 20 * (1 - midpoint_for(20)) == pytest.approx(1)


def test_a_loss_is_no_gain_to_have_a_share_of():
    runs = [run_with("zero-shot", 2), run_with("lmn", 1), run_with("fpc-only", 0.5)]
    checks = claims_table(Bootstrap(runs, 16, 50), runs).query("claim == 4")
    assert checks["outcome"].iloc[0] == "fails"


def test_a_method_is_not_ranked_on_the_seeds_that_it_survived():
    failed = replace(run_with("b", 2, seed=1), outcome=None, status="failed")
    board = leaderboard_table(Bootstrap([run_with("a", 1), run_with("b", 2), failed], 16, 20), "ab")
    assert board["method"].tolist() == ["a"]
