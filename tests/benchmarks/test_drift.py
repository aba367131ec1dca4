"""What a lower precision does to the embeddings and to the metrics."""

import os

import numpy as np
import pytest

from misd import Classifier, ranking_metrics
from misd.arrays import log_odds, unit
from misd.backbones.embedder import Embedder
from misd.data.download import download
from misd.data.names import PLAIN_TEMPLATE

IMAGES = int(os.environ.get("MISD_BENCHMARK_IMAGES", "300"))


@pytest.mark.parametrize("precision", ["bf16", "int16"])
def test_drift_from_fp32(benchmark, siglip, precision):
    digits = download("mnist-mini")
    test = digits.test.take(np.random.default_rng(0).permutation(len(digits.test))[:IMAGES])

    def measured(name):
        embedder = Embedder(precision=name)
        text = embedder.classes(digits.class_names, [PLAIN_TEMPLATE])
        classifier = Classifier(text, *embedder.logit_scale_and_bias())
        images = classifier.see(embedder.images(test, len(test), "mnist-mini"))
        score = log_odds(images.logits, images.prediction)
        return images, ranking_metrics(score, images.prediction == test.labels)["auroc"]

    (full, auroc), (low, low_auroc) = measured("fp32"), benchmark.pedantic(measured, [precision])
    cosine = (unit(full.features) * unit(low.features)).sum(1).min()
    changed = (full.prediction != low.prediction).sum()
    print(f"\n{precision}, {len(test)} images: lowest cosine {cosine:.6f}, {changed} changed")
    print(f"zero-shot AUROC {low_auroc:.5f} against {auroc:.5f} in fp32")
    assert cosine >= 0.999
