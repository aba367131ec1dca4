"""What a lower precision, or another resizing, does to the embeddings and to the metrics."""

import os
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import cosine_similarity, cross_entropy, normalize

from misd import run_benchmark
from misd.arrays import rows_by_value
from misd.datasets.catalog.download import download
from misd.datasets.images import decode
from misd.datasets.table import in_memory
from misd.encoders.embed import embed
from misd.encoders.embedder import Embedder
from misd.encoders.preprocessing import Resizing
from misd.encoders.prompt_tuning.prompts import TextPrompt, with_half_text
from misd.runtime import hardware
from tests.support.half_precision import emulated_half_precision
from tests.support.made_up import saved

DATASET = os.environ.get("MISD_BENCHMARK_DATASET", "mnist-mini")
PRECISION = os.environ.get("MISD_BENCHMARK_PRECISION", "fp32")
BACKBONE = os.environ.get("MISD_BENCHMARK_BACKBONE", "siglip-b16")
SHOTS = 4
METHODS = ["zero-shot", "lmn", "second-opinion"]


@pytest.fixture(scope="module")
def images(image_count):
    whole = download(DATASET, "git")
    order = np.random.default_rng(0).permutation(len(whole.test))
    of_classes = rows_by_value(whole.train.labels)
    pool = whole.train.take(row for rows in of_classes for row in rows[:SHOTS])
    rows = [*pool.rows, *whole.test.take(np.sort(order[:image_count])).rows]
    return replace(whole, name=f"{DATASET}-sample", rows=rows)


@pytest.mark.parametrize("precision", ["int16", "bf16", "fp16"])
def test_drift_from_fp32(benchmark, images, precision, monkeypatch, tmp_path):
    full = embed(images, Embedder(BACKBONE, precision="fp32"))
    is_native = precision == "int16" or (precision == "bf16" and hardware.cpu_has_bf16())
    emulate = hardware.best_device() == "cpu" and not is_native
    if emulate:  # keep the emulation's vectors apart from those of real runs
        monkeypatch.setenv("MISD_CACHE", str(tmp_path))
    with emulated_half_precision() if emulate else nullcontext():
        low = benchmark.pedantic(embed, [images, Embedder(BACKBONE, precision=precision)])

    cosines, moved = compare(f"{precision}{', emulated' * emulate}", full, low)
    assert cosines.min() >= 0.999
    if len(cosines) >= 2000:  # among a few hundred, one changed prediction moves it further
        assert moved <= 0.002


def test_drift_of_a_text_prompts_gradient(benchmark, shipped, siglip):
    """A GPU takes these steps in fp16."""
    data = shipped("eurosat")
    rows = np.random.default_rng(0).choice(len(data.train_labels), 32)
    images = torch.tensor(data.train.unit[rows]).float()
    labels = torch.tensor(data.train_labels[rows]).long()

    def gradient(encoder):
        prompt = TextPrompt(encoder, torch.Generator().manual_seed(0))
        logits = data.classifier.logit_scale * images @ normalize(prompt(data.class_names)).cpu().T
        cross_entropy(logits, labels).backward()
        return prompt.vectors.grad.flatten()

    full = gradient(siglip.encoder)
    with emulated_half_precision() if siglip.device == "cpu" else nullcontext():
        half = benchmark.pedantic(gradient, [with_half_text(siglip.encoder)])
    cosine = cosine_similarity(full, half, 0)
    print(f"\nThe gradient in fp16 has a cosine of {cosine:.4f} with that in fp32")
    assert cosine >= 0.999


AS_CLIP = Resizing(224, 224, 224, "bicubic", "open_clip")


def test_drift_from_pillows_resizing(benchmark, siglip, images):
    """SigLIP judges CLIP's resizing: at 224 pixels, its own changes nothing more."""

    def embedded(resize):
        files = (saved(Image.fromarray(resize(decode(file)))) for file in images.files())
        rows = (
            row._replace(read=in_memory(file)) for row, file in zip(images.rows, files, strict=True)
        )
        return embed(images.with_rows(rows), Embedder(precision=PRECISION))

    usual, other = embedded(AS_CLIP.exactly), benchmark.pedantic(embedded, [AS_CLIP.quickly])
    cosines, moved = compare("resized quickly", usual, other)
    assert cosines.min() >= 0.999
    assert moved <= 0.002


def compare(title, usual, other):
    """Each test image's cosine, and the largest change of an AUROC."""
    cosines = (usual.test.unit * other.test.unit).sum(1)
    changed = (usual.test.prediction != other.test.prediction).sum()
    print(f"\n{title}, on {len(cosines)} images of {DATASET}")
    print(f"cosine: mean {cosines.mean():.7f}, lowest {cosines.min():.7f}; {changed} changed")
    tables = (run_benchmark(data, methods=METHODS, shots=[SHOTS]) for data in (usual, other))
    before, after = (table.groupby("method")["auroc"].mean() for table in tables)
    for method in METHODS:
        print(f"AUROC of {method}: {after[method]:.4f} against {before[method]:.4f}")
    return cosines, (after - before).abs().max()
