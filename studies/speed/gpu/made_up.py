"""Full-size models with random weights, and made-up embeddings: all that timing needs."""

import json
from functools import cache
from itertools import cycle
from pathlib import Path

import numpy as np
import open_clip
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from misd.datasets.catalog import classes_of
from misd.datasets.table import ImageRow, ImageTable
from misd.embeddings import Embeddings
from misd.encoders.embedder import Embedder

ARCHITECTURES = {
    "siglip-b16": "ViT-B-16-SigLIP",
    "clip-b32": "ViT-B-32-quickgelu",
    "clip-l14": "ViT-L-14-quickgelu",
}
"""These are open_clip's names for the architectures."""
TUNED_ON = {"text-prompt": "cub", "visual-prompt": "eurosat"}
"""A text prompt's work grows with the number of classes, so it gets the dataset with the most."""


@cache
def embedder(name: str, scratch: Path) -> Embedder:
    folder = scratch / name
    folder.mkdir()
    _save_model(name, folder)
    return Embedder(str(folder))


def _save_model(name: str, folder: Path) -> None:
    if name == "siglip-b16":
        transformers.SiglipModel(transformers.SiglipConfig()).save_pretrained(folder)
        transformers.SiglipImageProcessor().save_pretrained(folder)
        words = Tokenizer(models.WordLevel({"<pad>": 0, "<unk>": 1, "the": 2, "and": 3}, "<unk>"))
        words.pre_tokenizer = pre_tokenizers.Whitespace()  # SigLIP's texts all take the same time
        fast = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>")
        fast.save_pretrained(folder)
    else:
        settings = open_clip.get_model_config(ARCHITECTURES[name])
        save_file(open_clip.CLIP(**settings).state_dict(), folder / "open_clip_model.safetensors")
        (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": settings}))


def cell(dataset: str, model: Embedder, files: list[Path]) -> tuple[ImageTable, Embeddings]:
    """Make up images and embeddings for the dataset's own classes, with 16 shots each."""
    names, random = classes_of(dataset).names, np.random.default_rng(0)
    labels, width = np.arange(len(names)).repeat(16), model.texts(["x"]).shape[1]
    pool = [
        ImageRow(str(file), names[label], read=file.read_bytes)
        for label, file in zip(labels, cycle(files))
    ]
    train, test, text = (
        random.normal(size=(rows, width)).astype(np.float32) for rows in (len(pool), 1, len(names))
    )
    base = Embeddings(train, labels, test, labels[:1], text, 100, 0, names, dataset, "random")
    return ImageTable(
        dataset, [*pool, pool[0]._replace(split="test")], {name: name for name in names}
    ), base
