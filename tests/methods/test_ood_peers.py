import numpy as np
import pytest
from sklearn.covariance import LedoitWolf
from sklearn.neighbors import NearestNeighbors

from misd.arrays import sigmoid
from misd.classifier import Classifier
from misd.kit.registry import make_method
from tests.support.made_up import task_of


def test_mcm_on_a_worked_example_ignores_the_logit_scale():
    images = Classifier(np.eye(3), 100).see(np.array([[3.0, 4, 0]]))
    expected = np.exp(0.8) / (np.exp(0.6) + np.exp(0.8) + 1)
    assert sigmoid(make_method("mcm").score(images)) == pytest.approx([expected])


@pytest.mark.parametrize("k", [1, 5])
def test_knn_distance_is_scikit_learns(embeddings, k):
    task = task_of(embeddings)
    distance = NearestNeighbors().fit(task.shots.unit).kneighbors(embeddings.test.unit, k)[0]
    score = make_method("knn-distance", {"k": k}).fit(task).score(embeddings.test)
    assert score == pytest.approx(-distance[:, -1])


@pytest.mark.parametrize("shots", [3, 16])
def test_mahalanobis_is_scikit_learns_with_fewer_or_more_shots_than_dimensions(embeddings, shots):
    task = task_of(embeddings, shots)
    x = task.shots.features.astype(float)
    means = np.stack([x[task.labels == k].mean(0) for k in range(5)])
    spread = LedoitWolf(assume_centered=True).fit(x - means[task.labels])
    nearest = np.min([spread.mahalanobis(embeddings.test_features - m) for m in means], 0)
    assert make_method("mahalanobis").fit(task).score(embeddings.test) == pytest.approx(-nearest)
