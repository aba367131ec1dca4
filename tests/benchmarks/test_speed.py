"""Each kind of work beside its peer. They assert that the answers agree, and never a time."""

import os

import numpy as np
import open_clip
import pytest
import torch
import transformers
from PIL import Image
from sklearn.metrics import roc_auc_score

from misd import Embeddings, ranking_metrics
from misd.arrays import log_odds, unit
from misd.backbones import hardware
from misd.backbones.embedder import Embedder
from misd.data.download import download
from misd.data.images import decode
from misd.learning.lmn_settings import DEFAULT
from misd.methods.lmn import Lmn
from misd.metrics.bootstrap import resample_counts, resampled_metrics
from misd.pipeline.estimate import matrix_product_rate
from misd.registry import make_method
from tests.reference_lmn import fit_reference
from tests.support.made_up import made_up_embeddings, task_of
from tests.support.reference_metrics import scikit_metrics

IMAGES = int(os.environ.get("MISD_BENCHMARK_IMAGES", "1000"))


def scores(count):
    random = np.random.default_rng(0)
    correct = random.random(count) < 0.7
    return random.normal(size=count) + correct, correct


def test_ranking_metrics_on_a_million_scores(beside):
    rows = scores(1_000_000)
    found = beside(lambda: ranking_metrics(*rows), {"sklearn": lambda: scikit_metrics(*rows)}, 2)
    assert found["ours"] == pytest.approx(found["sklearn"])


def test_a_thousand_resamples_of_ten_thousand_scores(beside):
    score, correct = scores(10_000)

    def loop():
        random = np.random.default_rng(0)
        draws = (random.integers(10_000, size=10_000) for _ in range(1000))
        return [roc_auc_score(correct[rows], score[rows]) for rows in draws]

    def ours():
        return resampled_metrics(score, correct, resample_counts(10_000, 1000, 0), ["auroc"])

    found = beside(ours, {"sklearn": loop}, 2)
    assert found["ours"]["auroc"][1:] == pytest.approx(found["sklearn"])


@pytest.fixture
def dtd(real_data):
    data = Embeddings.load(real_data / "embeddings" / "siglip-b16_dtd-part.npz")
    fit_reference(task_of(data), DEFAULT._replace(epochs=1))  # PyTorch imports much on first use
    return data


@pytest.mark.parametrize("fits", [1, 16])
def test_lmn_fits(beside, dtd, fits):
    task, test = task_of(dtd), dtd.test
    grid = [
        {"lam": lam, "beta": beta}
        for lam in (0.05, 0.02, 0.15, 0.5)
        for beta in (0.6, 0.4, 0.5, 0.8)
    ]
    found = beside(
        lambda: Lmn(per_dataset=False).fit_stack(task, grid[:fits])[0].scores(test).tau,
        {"loop": lambda: fit_reference(task, DEFAULT).tau(test)},
        rounds=2,
        loop=fits,
    )
    ours, theirs = (
        roc_auc_score(
            test.prediction == dtd.test_labels,
            log_odds(tau[:, None] * test.logits, test.prediction),
        )
        for tau in found.values()
    )
    assert ours == pytest.approx(theirs, abs=0.02)


def test_second_opinion_at_200_classes(beside):
    task = task_of(made_up_embeddings(200, 16, 1, 768, noise=6))
    found = beside(
        lambda: make_method("second-opinion").fit(task), {"lmn": lambda: Lmn().fit(task)}, 1
    )
    assert np.isfinite(found["ours"].mixture.weights).all()


@pytest.mark.parametrize("precision", ["bf16", "int16"])
def test_embedding_jpeg_files(beside, siglip, tmp_path, precision):
    if precision == "bf16" and not hardware.cpu_has_bf16():
        pytest.skip("this CPU has no bf16")
    digits = download("mnist-mini")
    files = [tmp_path / f"{row}.jpg" for row in range(IMAGES)]
    for row, file in enumerate(files):
        image = decode(next(digits.train.read([row % len(digits.train)])))
        image.resize((400 + row // len(digits.train), 300)).save(file)
    embedder = Embedder(precision=precision)
    embedder.encode({b"": files[0].read_bytes()})
    model = transformers.AutoModel.from_pretrained(siglip.weights.path)
    processor = transformers.AutoImageProcessor.from_pretrained(siglip.weights.path)
    batches = [files[start : start + 8] for start in range(0, IMAGES, 8)]

    def ours():
        chunks = ({str(file).encode(): file.read_bytes() for file in batch} for batch in batches)
        return np.stack([vector for chunk in chunks for vector in embedder.encode(chunk).values()])

    @torch.inference_mode()
    def as_it_comes():
        inputs = (processor([*map(Image.open, batch)], return_tensors="pt") for batch in batches)
        return torch.cat([model.get_image_features(**pixels).pooler_output for pixels in inputs])

    # The same architecture with random weights, which take the same time.
    other, _, transform = open_clip.create_model_and_transforms("ViT-B-16-SigLIP")

    @torch.inference_mode()
    @torch.autocast("cpu", enabled=hardware.cpu_has_bf16())
    def through_open_clip():
        for batch in batches:
            other.eval().encode_image(torch.stack([transform(Image.open(f)) for f in batch]))

    found = beside(ours, {"transformers": as_it_comes, "open_clip": through_open_clip}, 1)
    cosine = (unit(found["ours"]) * unit(found["transformers"].numpy())).sum(1).min()
    limit = 35 * IMAGES / matrix_product_rate("cpu", precision)
    print(f"lowest cosine to fp32: {cosine:.7f}; a bare matrix product would take {limit:.1f} s")
    assert cosine >= 0.999
