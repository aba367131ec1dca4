from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import binomtest, norm
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, log_loss

from misd import MisdError, calibration_metrics, fit_recalibration, ranking_metrics
from misd.metrics.calibration import (
    Reliability,
    binary_nll,
    ece,
    per_class,
    reliability,
    smooth_ece,
)


def overconfident(count=2000, seed=0):
    random = np.random.default_rng(seed)
    confidence = random.random(count)
    return confidence, random.random(count) < confidence**2


@pytest.mark.parametrize(("binning", "strategy"), [("width", "uniform"), ("mass", "quantile")])
def test_bins_agree_with_scikit_learn(binning, strategy):
    confidence, correct = overconfident()
    accuracy, mean = calibration_curve(correct, confidence, n_bins=10, strategy=strategy)
    diagram = reliability(confidence, correct, 10, binning)
    assert diagram.accuracy == pytest.approx(accuracy)
    assert diagram.confidence == pytest.approx(mean)
    gap = diagram.count @ np.abs(accuracy - mean) / 2000
    assert ece(confidence, correct, 10, binning) == pytest.approx(gap)


def test_the_summary_agrees_with_scikit_learn_and_states_its_bins():
    confidence, _ = overconfident()
    correct = np.random.default_rng(1).random(2000) < 0.5
    assert calibration_metrics(confidence, correct, 7) == pytest.approx(
        {
            "ece": ece(confidence, correct, 7, "width"),
            "ece_equal_mass": ece(confidence, correct, 7, "mass"),
            "ece_bins": 7,
            "smooth_ece": smooth_ece(confidence, correct),
            "brier": brier_score_loss(correct, confidence),
            "binary_nll": log_loss(correct, confidence),
            "signed_gap": confidence.mean() - correct.mean(),
        }
    )


def test_the_ends_of_the_scale_fall_in_the_end_bins():
    assert ece([0.96, 1], [1, 0], 10) == pytest.approx(0.48)
    assert ece([0], [0], 10) == 0
    assert ece([0.2, 1], [1, 0], 1) == pytest.approx(0.1)


def test_a_certain_mistake_has_a_finite_loss():
    assert binary_nll([1], [0]) == pytest.approx(15 * np.log(10))


def test_wilson_intervals_agree_with_scipy():
    diagram = reliability(*overconfident(200), bins=5)
    rows = zip(diagram.count, diagram.accuracy, *diagram.wilson_interval(), strict=True)
    for count, accuracy, *limits in rows:
        expected = binomtest(round(count * accuracy), count).proportion_ci(method="wilson")
        assert limits == pytest.approx(list(expected), abs=1e-4)


def test_smooth_ece_is_its_own_bandwidth_under_a_direct_kernel_sum():
    random = np.random.default_rng(0)
    confidence, correct = np.r_[0, 1, random.random(298)], random.random(300) < 0.5
    width, grid = smooth_ece(confidence, correct), (np.arange(1000)[:, None] + 0.5) / 1000
    mirrors = (confidence, -confidence, 2 - confidence)
    kernel = sum(norm.pdf(grid, centres, width) for centres in mirrors)
    assert np.abs(kernel @ (correct - confidence) / 300).mean() == pytest.approx(width, abs=2e-4)


@given(st.lists(st.tuples(st.floats(0, 1), st.booleans()), min_size=1, max_size=30), st.randoms())
def test_row_order_changes_no_bit(rows, random):
    shuffled = random.sample(rows, len(rows))
    first, second = (calibration_metrics(*zip(*r, strict=True)) for r in (rows, shuffled))
    assert first == second


def test_the_worst_class_comes_first_though_the_aggregate_hides_it():
    rows = per_class([0.9, 0.7, 0.1, 0.5], [1, 0, 1, 1], [4, 4, 7, 7])
    assert rows == [
        pytest.approx(
            {"class": 7, "count": 2, "confidence": 0.3, "accuracy": 1, "signed_gap": -0.7}
        ),
        pytest.approx(
            {"class": 4, "count": 2, "confidence": 0.8, "accuracy": 0.5, "signed_gap": 0.3}
        ),
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([1.2], [1]), "from 0 to 1"),
        (([-0.1], [1]), "from 0 to 1"),
        (([1], [1], 0), "bins is 0"),
        (([1], [1], 5, "size"), "unknown binning 'size'; choose from: width, mass"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    with pytest.raises(MisdError, match=cause):
        ece(*arguments)


def test_recalibration_mends_the_ece_and_keeps_the_ranking():
    (score, correct), (new, new_correct) = overconfident(4000), overconfident(20_000, 1)
    probability = fit_recalibration(100 * score - 7, correct)(100 * new - 7)
    assert ece(new, new_correct) > 0.15
    assert ece(probability, new_correct) < 0.02
    assert ranking_metrics(probability, new_correct) == ranking_metrics(new, new_correct)


def test_recalibration_follows_a_curve_that_no_sigmoid_fits():
    random = np.random.default_rng(0)
    score, grid = random.uniform(-3, 3, 20_000), np.linspace(-2.5, 2.5, 11)

    def truth(x):
        return expit(np.where(x < 0, 0.1 * x, 1.5 * x))

    curve = fit_recalibration(score, random.random(len(score)) < truth(score))
    assert curve(grid) == pytest.approx(truth(grid), abs=0.03)


def test_with_few_rows_recalibration_is_platt_scaling():
    score, correct = overconfident(40)
    low, centre, high = np.percentile(score, [25, 50, 75])
    x = np.arcsinh((score - centre) / (high - low))[:, None]
    right, wrong = correct.sum(), (~correct).sum()
    target = np.where(correct, (right + 1) / (right + 2), 1 / (wrong + 2))
    platt = LogisticRegression(C=1e9, tol=1e-9)
    platt.fit(np.r_[x, x], [1] * 40 + [0] * 40, np.r_[target, 1 - target])
    expected = platt.predict_proba(x)[:, 1]
    assert fit_recalibration(score, correct)(score) == pytest.approx(expected, abs=1e-3)


@given(st.lists(st.tuples(st.integers(-9, 9), st.booleans()), min_size=1, max_size=80))
def test_recalibration_rises_strictly_on_any_rows(rows):
    curve = fit_recalibration(*zip(*rows, strict=True))
    assert (np.diff(curve.log_odds(np.linspace(-20, 20, 41))) > 0).all()
    assert np.array_equal(curve.weights, fit_recalibration(*zip(*rows[::-1], strict=True)).weights)


def test_recalibration_refuses_infinite_scores():
    with pytest.raises(MisdError, match="finite"):
        fit_recalibration([0, np.inf], [0, 1])


def test_wilson_intervals_hold_the_accuracy_despite_rounding():
    counts = np.arange(1, 200)
    for accuracy in (0.0, 1.0):
        low, high = Reliability(counts, counts / 200, np.full(199, accuracy)).wilson_interval()
        assert ((low >= 0) & (low <= accuracy) & (accuracy <= high) & (high <= 1)).all()


def test_equal_mass_edges_are_confidences_themselves():
    assert reliability([0.1, 0.2, 0.3, 0.4, 0.5], [1] * 5, 4, "mass").count.tolist() == [2, 1, 1, 1]
    assert reliability([0.1, 0.2, 0.3, 0.4, 0.5], [1] * 5, 3, "mass").count.tolist() == [2, 2, 1]


def test_recalibration_minimises_its_stated_loss():
    score, correct = overconfident(200)
    curve, right = fit_recalibration(score, correct), correct.sum()
    x = np.arcsinh((score - np.median(score)) / np.ptp(np.percentile(score, [25, 75])))
    assert curve.knots == pytest.approx(np.quantile(x, [0.25, 0.5, 0.75]), abs=1e-4)
    edges = pairwise([-np.inf, *curve.knots, np.inf])
    pieces = np.column_stack([np.ones(200), *(x.clip(*ends) for ends in edges)])
    target = np.where(correct, (right + 1) / (right + 2), 1 / (202 - right))

    def loss(weights):
        z = pieces @ weights
        return (np.logaddexp(0, z) - target * z).sum() + 0.015 * (np.diff(weights[1:]) ** 2).sum()

    assert curve.weights == pytest.approx(minimize(loss, np.ones(5)).x, abs=2e-3)
