"""What a lower precision does to the embeddings and to the metrics."""

import os
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

from misd import run_benchmark
from misd.backbones.embed import embed
from misd.backbones.embedder import Embedder
from misd.datasets.download import download
from misd.runtime import hardware
from tests.support.bf16 import emulated_bf16

DATASET = os.environ.get("MISD_BENCHMARK_DATASET", "mnist-mini")
SHOTS = 4
METHODS = ["zero-shot", "lmn", "second-opinion"]


@pytest.fixture(scope="module")
def images(image_count):
    whole = download(DATASET, "git")
    order = np.random.default_rng(0).permutation(len(whole.test))
    of_classes = (np.flatnonzero(whole.train.labels == c) for c in range(len(whole.class_names)))
    return replace(
        whole,
        name=f"{DATASET}-sample",
        train=whole.train.take(row for rows in of_classes for row in rows[:SHOTS]),
        test=whole.test.take(np.sort(order[:image_count])),
    )


@pytest.mark.parametrize("precision", ["int16", "bf16"])
def test_drift_from_fp32(benchmark, siglip, images, precision, monkeypatch, tmp_path):
    full = embed(images, Embedder(precision="fp32"))
    emulate = precision == "bf16" and siglip.device == "cpu" and not hardware.cpu_has_bf16()
    if emulate:  # keep the emulation's vectors apart from those of real runs
        monkeypatch.setenv("MISD_CACHE", str(tmp_path))
    with emulated_bf16() if emulate else nullcontext():
        low = benchmark.pedantic(embed, [images, Embedder(precision=precision)])

    cosines = (full.test.unit * low.test.unit).sum(1)
    changed = (full.test.prediction != low.test.prediction).sum()
    print(f"\n{precision}{', emulated' * emulate}, on {len(cosines)} images of {DATASET}")
    print(f"cosine: mean {cosines.mean():.7f}, lowest {cosines.min():.7f}; {changed} changed")
    tables = (run_benchmark(data, methods=METHODS, shots=[SHOTS]) for data in (full, low))
    before, after = (table.groupby("method")["auroc"].mean() for table in tables)
    for method in METHODS:
        print(f"AUROC of {method}: {after[method]:.4f} against {before[method]:.4f} in fp32")
    assert cosines.min() >= 0.999
    if len(cosines) >= 2000:  # among a few hundred, one changed prediction moves it further
        assert (after - before).abs().max() <= 0.002
