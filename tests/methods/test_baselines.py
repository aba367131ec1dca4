"""Each baseline against its formula, written the plain way."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import entropy, multivariate_normal, rankdata

from misd import MisdWarning, ranking_metrics
from misd.arrays import unit
from misd.kit.registry import make_method
from misd.method import checked_scores
from misd.methods.feature_clipping import GRID
from misd.methods.temperature import BOUNDS, fit_temperature
from tests.support.made_up import made_up_embeddings, task_of


def scores_of(name, embeddings, **settings):
    method = make_method(name, settings).fit(task_of(embeddings))
    return checked_scores(method, embeddings.test).score


FORMULAS = {
    "zero-shot": lambda z: softmax(z, 1).max(1),
    "max-logit": lambda z: z.max(1),
    "energy": lambda z: logsumexp(z, 1),
    "entropy": lambda z: -entropy(softmax(z, 1), axis=1),
    "logit-margin": lambda z: np.diff(np.sort(z))[:, -1],
    "probability-margin": lambda z: np.diff(np.sort(softmax(z, 1)))[:, -1],
    "doctor": lambda z: (softmax(z, 1) ** 2).sum(1),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_score_without_a_fit_ranks_as_its_formula(embeddings, name):
    expected = FORMULAS[name](embeddings.test.logits)
    assert np.array_equal(rankdata(scores_of(name, embeddings)), rankdata(expected))


@pytest.mark.parametrize("name", FORMULAS)
def test_saturation_ties_no_scores(embeddings, name):
    assert len(set(scores_of(name, replace(embeddings, logit_scale=400)))) == 200


@pytest.mark.parametrize(("top", "shift"), [(2, 0), (0.2, 0), (200, 0), (2, 100)])
def test_temperature_on_a_worked_example(top, shift):
    logits = np.array([[top, 0.0]] * 4) + shift
    assert fit_temperature(logits, np.array([0, 0, 0, 1])) == pytest.approx(top / np.log(3))


@pytest.mark.parametrize(("labels", "bound"), [([1, 1, 1, 0], 1), ([0, 0, 0, 0], 0)])
def test_temperature_stops_at_a_bound_and_says_so(labels, bound):
    with pytest.warns(MisdWarning, match="stops at"):
        assert fit_temperature(np.array([[2.0, 0]] * 4), np.array(labels)) == BOUNDS[bound] > 0


def test_feature_clipping_finds_what_a_plain_search_finds(embeddings):
    task = task_of(embeddings)
    x, losses = task.shots.features.astype(float), {}
    for kappa in GRID[np.abs(x).max() > GRID]:
        z = (
            20
            * x.clip(-kappa, kappa)
            @ task.classifier.unit_text.T
            / np.linalg.norm(x, axis=1)[:, None]
        )
        if (z.argmax(1) == task.labels).mean() > 0.99 * task.correct.mean():
            losses[kappa] = (logsumexp(z, 1) - z[np.arange(len(z)), task.labels]).mean()
    assert make_method("feature-clipping").fit(task).kappa == min(losses, key=losses.get)


def test_trustvlm_adds_the_cosine_to_the_predicted_prototype(embeddings):
    task, test = task_of(embeddings), embeddings.test
    prototypes = unit([task.shots.features[task.labels == k].mean(0) for k in range(5)])
    expected = softmax(test.logits, 1).max(1) + (test.unit * prototypes[test.prediction]).sum(1)
    assert scores_of("trustvlm", embeddings) == pytest.approx(expected, rel=1e-5)


def test_icpe_agrees_with_scipy_and_scikit_learn(embeddings):
    from sklearn.decomposition import PCA

    task, test = task_of(embeddings), embeddings.test
    pca = PCA(6).fit(task.shots.features.astype(float))
    shots, x = pca.transform(task.shots.features), pca.transform(test.features)
    classes = [shots[task.labels == k] for k in range(5)]
    densities = [multivariate_normal(c.mean(0), np.cov(c.T)).logpdf(x) for c in classes]
    gaussian = softmax(densities, 0)[test.prediction, np.arange(len(x))]
    expected = (softmax(test.logits, 1).max(1) + gaussian) / 2
    assert scores_of("icpe", embeddings, components=6) == pytest.approx(expected, abs=1e-5)


def test_rel_u_is_its_closed_form(embeddings):
    task = task_of(embeddings)
    p, q = softmax(task.shots.logits, 1), softmax(embeddings.test.logits, 1)
    wrong, right = (
        np.mean([np.outer(r, r) for r in p[rows]], 0) for rows in (~task.correct, task.correct)
    )
    matrix = np.maximum(wrong - right, 0)
    np.fill_diagonal(matrix, 0)
    expected = -np.einsum("ni,ij,nj->n", q, matrix / np.linalg.norm(matrix), q)
    assert scores_of("rel-u", embeddings) == pytest.approx(expected)


def test_pnorm_is_never_worse_than_plain_confidence_on_the_shots(embeddings):
    task = task_of(embeddings)
    ours, plain = (
        ranking_metrics(checked_scores(make_method(name).fit(task), task.shots).score, task.correct)
        for name in ("max-logit-pnorm", "zero-shot")
    )
    assert ours["aurc"] <= plain["aurc"]


def test_dac_cools_only_unseen_classes_that_tuning_moved_away(embeddings):
    task = task_of(embeddings, protocol="open-vocabulary")
    seen, text = np.isin(range(5), task.labels), embeddings.text_features
    huddled = np.where(seen[:, None], text, text[seen].mean(0))
    gain = make_method("dac").fit(replace(task, untuned_text_features=huddled)).gain
    assert (gain[seen] == 1).all()
    assert (gain[~seen] < 1).all()


@pytest.mark.parametrize("name", ["vilu", "second-opinion"])
def test_a_learnt_detector_beats_plain_confidence(name):
    data = made_up_embeddings(pool=100, test=100)
    correct = data.test.prediction == data.test_labels
    method = make_method(name).fit(task_of(data, shots=100))
    ours = ranking_metrics(checked_scores(method, data.test).score, correct)["auroc"]
    assert ours > ranking_metrics(scores_of("zero-shot", data), correct)["auroc"] + 0.03
