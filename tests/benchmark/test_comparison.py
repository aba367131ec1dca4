"""The one comparison: its intervals, its outcomes, and that every front gives the same."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from misd import run_benchmark
from misd.benchmark.about import About, CellInfo, MethodInfo
from misd.benchmark.comparison import Estimate, compare, compare_by, mean_over_datasets
from misd.benchmark.confidence_tables import halves
from misd.benchmark.estimates import ERRORS, Arm, from_rows, from_runs, means_by
from misd.benchmark.evaluation import metrics_table
from misd.benchmark.measuring import Measurements
from misd.benchmark.rankings import benchmark_tables
from misd.benchmark.runs import Outcome, Run
from tests.support.figures import unrendered_figures
from tests.support.made_up import made_up_embeddings
from tests.support.made_up_runs import CELL, run_with


def auroc_of(runs, resamples=300):
    found = from_runs(runs, lambda _: ["auroc"], resamples)
    return {arm.method: cells for (arm, _), cells in found.items()}


def simulated(random, seeds, datasets, spread):
    """Return whether the interval holds the true difference of two methods' AUROC.

    Each method adds its own noise to shared scores, and each seed moves the first one's separation.
    """
    rows, runs = np.arange(300), []
    right = rows % 3 > 0
    for dataset in range(datasets):
        shared, mine, theirs = random.normal(size=(3, len(rows))) / 2**0.5
        for seed in range(seeds):
            cases = (("a", mine, random.normal(1.2, spread)), ("b", theirs, 1))
            for name, own, separation in cases:
                outcome = Outcome(rows, shared + own + separation * right, rows, right)
                runs.append(
                    Run(f"set-{dataset}", "model", name, 16, seed, "standard", 300, outcome)
                )
    found = auroc_of(runs, 200)
    gap = compare(found["a"], found["b"]).mean
    truth = stats.norm.cdf(1.2 / (2 + spread**2) ** 0.5) - stats.norm.cdf(1 / 2**0.5)
    return gap.low <= truth <= gap.high


@pytest.mark.parametrize(
    ("seeds", "datasets", "spread"),
    [(3, 1, 0.6), (5, 1, 0.6), (3, 1, 0.25), (5, 1, 0), (3, 3, 0.6)],
)
def test_the_interval_covers_the_truth_95_times_in_100(seeds, datasets, spread):
    random = np.random.default_rng(0)
    covered = np.mean([simulated(random, seeds, datasets, spread) for _ in range(400)])
    assert 0.925 <= covered <= 0.995  # 400 trials have a standard error of 0.011


def test_pairing_narrows_the_interval_and_seeds_widen_it():
    runs = [run_with("a", 1), run_with("b", 1.05), run_with("c", 0.5), run_with("c", 1.5, seed=1)]
    found = auroc_of(runs)
    alone, seeded = (np.ptp(found[name][CELL].interval()) for name in "ac")
    paired = compare(found["b"], found["a"]).mean
    assert alone == pytest.approx(2 * 1.96 * 0.0106, rel=0.2)  # Hanley and McNeil's error
    assert 10 * (paired.high - paired.low) < alone < seeded / 3


def test_without_scores_the_interval_is_students_over_seeds():
    runs = [run_with("a", 1 + seed / 10, seed) for seed in range(4)]
    table = metrics_table(runs)
    estimate = from_rows(table, ["auroc"])[Arm("a", shots=16), "auroc"][CELL]
    expected = stats.ttest_1samp(table["auroc"], 0).confidence_interval()
    assert estimate.interval() == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("seeds", "lower_is_better", "margin", "outcome"),
    [
        ([1, 1.1, 1.2], False, 0, "ahead"),
        ([1, 1.1, 1.2], True, 0, "behind"),
        ([1, 1.1, 1.2], False, 1, "a tie"),
        ([1, 1.1, 1.2], True, 2, "ahead"),
        ([0, 0, 0], False, 0, "a tie"),
    ],
)
def test_the_whole_interval_decides(seeds, lower_is_better, margin, outcome):
    mine = {CELL: Estimate(np.mean(seeds), np.array(seeds), np.empty(0))}
    found = compare(mine, {CELL: Estimate.exact(0)}, lower_is_better, margin)
    assert (found.mean.outcome, found.by_dataset["dtd"].outcome) == (outcome, outcome)


def test_the_interval_across_datasets_is_students_and_backbones_count_once():
    gains = {("x", "a"): 0.1, ("y", "a"): 0.3, ("x", "b"): -0.05, ("x", "c"): 0.4}
    mine = {cell: Estimate.exact(gain) for cell, gain in gains.items()}
    found = compare(mine, dict.fromkeys(gains, Estimate.exact(0))).row()
    expected = stats.ttest_1samp([0.2, -0.05, 0.4], 0).confidence_interval()
    assert (found["across_low"], found["across_high"]) == pytest.approx(tuple(expected))
    assert found["difference"] == mean_over_datasets(mine).value == pytest.approx(0.55 / 3)
    assert [found[key] for key in ("wins", "of", "lost_on")] == [2, 3, "b"]
    assert (found["outcome"], found["across_outcome"]) == ("ahead", "a tie")


def test_errors_at_a_threshold_count_as_often_as_images_are_accepted():
    rows = pd.DataFrame(
        [("a", 0, 0.1, 0.5), ("a", 1, np.nan, 0), ("b", 0, 0.4, 0.1), ("b", 1, 0.2, 0.4)],
        columns=["dataset", "seed", ERRORS, "accepted_at_threshold"],
    ).assign(backbone="x", method="m")
    assert means_by(rows, "method", ERRORS)["m"] == pytest.approx(0.05 + 0.04 + 0.08)


def tables_of(runs, added=()):
    names = dict.fromkeys(run.method for run in runs)
    methods = [
        MethodInfo(name=m, title=m, group="added" if m in added else "peer", sees=[]) for m in names
    ]
    sizes = {"classes": 2, "pool_images": 1, "test_images": 2000}
    cell = CellInfo(backbone=CELL[0], dataset=CELL[1], provenance={}, **sizes)
    counts = {"shots": [16], "main_shots": 16, "seeds": 1, "resamples": 50}
    about = About(name="", cells=[cell], methods=methods, **counts)
    estimates = from_runs(runs, lambda _: ["auroc", "accepted"], 50)
    return benchmark_tables(estimates, metrics_table(runs), about)


def test_a_method_that_changes_predictions_is_not_ranked_by_auroc():
    runs = [run_with("a", 1), run_with("b", 2), replace(run_with("c", 3), keeps_predictions=False)]
    board = tables_of(runs)["rankings"].query("metric == 'auroc'")
    assert board["method"].tolist() == ["b", "a", "c"]
    assert board["mean_rank"].tolist() == pytest.approx([1, 2, np.nan], nan_ok=True)


def test_a_method_is_not_ranked_on_the_seeds_that_it_survived():
    failed = replace(run_with("b", 2, seed=1), outcome=None, status="failed")
    assert set(tables_of([run_with("a", 1), run_with("b", 2), failed])["rankings"]["method"]) == {
        "a"
    }


def test_the_users_method_stands_beside_the_strongest_other_even_where_it_loses():
    runs = [run_with(*case) for case in (("mine", 2), ("linear-probe", 1), ("icpe", 3))]
    table = tables_of(runs, ["mine"])["head_to_head"].set_index("rival")
    assert table["strongest"].to_dict() == {"linear-probe": False, "icpe": True}
    assert table["outcome"].to_dict() == {"linear-probe": "ahead", "icpe": "behind"}


def test_every_method_and_seed_has_the_same_two_halves():
    (fitting, judging), (again, _) = halves(run_with("a", 1)), halves(run_with("b", 2, seed=3))
    assert np.array_equal(fitting.row, again.row)
    assert sorted([*fitting.row, *judging.row]) == list(range(2000))


def test_measurements_survive_their_file(tmp_path):
    runs = [run_with("=a", 1 + seed, seed) for seed in range(2)]
    before = Measurements(
        {"metrics": metrics_table(runs)}, from_runs(runs, lambda _: ["auroc"], 20)
    )
    before.save(tmp_path / "m.npz")
    after, key = Measurements.load(tmp_path / "m.npz"), (Arm("=a", shots=16), "auroc")
    assert after.estimates[key][CELL].interval() == before.estimates[key][CELL].interval()
    assert after.tables["metrics"]["auroc"].tolist() == pytest.approx(
        [*before.tables["metrics"]["auroc"]]
    )


@unrendered_figures()
def test_the_terminal_the_report_and_versus_agree(tmp_path, misd):
    for seed in range(3):
        data = made_up_embeddings(seed=seed, dataset=f"set-{seed}", test=30 + 20 * seed)
        data.save(tmp_path / f"{seed}.npz")
    noisy = replace(data, test_features=data.test_features[::-1], dataset="noisy")
    noisy.save(tmp_path / "noisy.npz")
    files, out = sorted(tmp_path.glob("?.npz")), tmp_path / "out"
    options = ["--methods", "gda,shot-classifier,zero-shot", "--shifted", tmp_path / "noisy.npz"]
    said = misd("benchmark", *files, *options, "--seeds", 3, "--out", out).stdout
    errors = pd.read_csv(out / "tables/shift.csv").query(
        f"metric == '{ERRORS}' and subset == 'noisy'"
    )
    for row in errors.itertuples():
        [line] = [x for x in said.splitlines() if x.split()[:3] == [row.method, "16", "noisy"]]
        assert line.split()[-2] == f"{row.mean:.3f}"
    pair = pd.read_csv(out / "head_to_head.csv").query("rival == 'zero-shot'").iloc[0]
    versus = " ".join(misd("versus", out, "gda", "zero-shot").stdout.split())
    assert f"{pair['difference']:+.3f} [{pair['low']:+.3f}, {pair['high']:+.3f}]" in versus
    sentence = f"wins on {pair['wins']} of 3 datasets"
    assert sentence in versus and sentence in (out / "report.md").read_text("utf-8")


def test_each_row_says_whether_the_method_keeps_the_predictions():
    easy = made_up_embeddings()
    runs = run_benchmark(easy, methods=["gda", "gda-classifier"], seeds=1)
    assert runs["keeps_predictions"].tolist() == [True, False]


def test_one_seed_without_scores_decides_nothing():
    mine, theirs = ({CELL: Estimate(value, np.array([value]), np.empty(0))} for value in (0.9, 0.8))
    assert compare(mine, theirs).mean.outcome == "a tie"


def gains_by_seed(*datasets):
    mine = {
        ("x", f"set-{at}"): Estimate(np.mean(seeds), np.array(seeds), np.empty(0))
        for at, seeds in enumerate(datasets)
    }
    return mine, dict.fromkeys(mine, Estimate.exact(0))


def test_datasets_that_agree_by_luck_do_not_turn_a_tie_into_a_lead():
    found = compare(*gains_by_seed([-0.01, 0.002, 0.014], [-0.012, 0.002, 0.0161]))
    assert found.across == found.mean and found.mean.outcome == "a tie"
    assert compare(*gains_by_seed([0.1], [0.1001])).across.outcome == "a tie"


def test_a_difference_of_shares_stays_within_one():
    sides = gains_by_seed([0.0, 0.3], [0.5, 0.9])
    shares, losses = compare_by("accepted", *sides), compare_by("nll", *sides)
    for gap in (shares.mean, shares.across, *shares.by_dataset.values()):
        assert (gap.low, gap.high) == (-1, 1)
    assert losses.across.high > 1
