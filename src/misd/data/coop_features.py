"""dtd-coop: OpenAI CLIP ViT-B/32 embeddings of DTD that two public repositories hold."""

import hashlib
import io
from pathlib import Path
from typing import Any

import numpy as np

from misd.arrays import unit
from misd.data import git_source
from misd.data.catalog import Repository, classes_of
from misd.data.download import unreachable
from misd.embeddings import Embeddings
from misd.errors import MisdError

NAME, BACKBONE = "dtd-coop", "clip-b32"
_BLOBS = {
    Repository(repo="bunnieslala/IMAS", revision="34a935ae31b4fab1a628d85cc76cab2100d362b2"): {
        "train_features": "5bb0f14c93f870db159222334547f7ddd4d519ff",
        "train_labels": "8c74f07bf690f3e151fbe616299b781bc251e3f3",
        "test_features": "4cb74f6dfffbc032f31d94cae852433ead847921",
        "test_labels": "9d2de4cda815b33b3073bad409b76e727bb0fe29",
    },
    Repository(
        repo="CaoAnda/ENMP-LoRAMerging", revision="c8c1aa4b48870a5f72ce7218e52fa99adfcd58ca"
    ): {"text_features": "0ecdfb157dbf56fdf161c903c2c3d073c97e77db"},
}
_SHA256 = "cb5cb33e89abc429a529092b07cfb7733cf8cc14d9394d4a13c209aa1e9fd5aa"
SOURCE = " and ".join(f"github.com/{source.repo}@{source.revision}" for source in _BLOBS)


def download(copy: Path | None = None) -> Embeddings:
    """`copy` is an embeddings file with the same content."""
    arrays = _fetch() if copy is None else vars(Embeddings.load(copy))
    wanted: dict[str, Any] = {name: arrays[name] for blobs in _BLOBS.values() for name in blobs}
    if digest(wanted) != _SHA256:
        raise MisdError(f"{copy or SOURCE} does not hold the embeddings of {NAME}")
    return Embeddings(
        **wanted,
        logit_scale=100,
        class_names=classes_of(NAME).names,
        dataset=NAME,
        backbone=BACKBONE,
        benchmark_text_features=wanted["text_features"],
        provenance={"source": SOURCE, "precision": "fp16", "prompt": "8 benchmark templates"},
    )


def digest(arrays: dict[str, np.ndarray]) -> str:
    """Of the labels and the features' signs, which rounding in a copy does not change."""
    parts = (np.signbit(a) if a.ndim == 2 else a.astype("<i8") for a in arrays.values())
    return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()


def _fetch() -> dict[str, np.ndarray]:
    import torch

    arrays = {}
    for source, blobs in _BLOBS.items():
        try:
            clone = git_source.fetch(source)
        except OSError as error:
            raise unreachable(NAME, f"github.com/{source.repo}", error, ".npz") from error
        for name, content in zip(blobs, git_source.read_blobs(clone, blobs.values()), strict=True):
            tensor = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
            array = tensor.detach().numpy()
            is_matrix = name.endswith("features")
            arrays[name] = unit(array).astype(np.float32).astype(np.float16) if is_matrix else array
    return arrays
