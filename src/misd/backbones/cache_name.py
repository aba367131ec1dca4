"""Which cache a vector belongs in: one for each model, precision and version of the encoder."""

from pathlib import Path

from misd.code_digest import PACKAGE, files_digest
from misd.files import cache_dir

# An edit to any of these starts a new cache.
_SHAPES_THE_VECTORS = (
    "data/images.py",
    "backbones/encoder.py",
    "backbones/open_clip_encoder.py",
    "backbones/transformers_encoder.py",
    "backbones/pooling.py",
    "backbones/layers.py",
    "backbones/int16.py",
    "backbones/int16.c",
)
# Unless it is listed here as giving the same bytes as a released one, whose cache is hours of work.
_SAME_VECTORS_AS = {"eed93ef6e0c4c3de": "7637ac55e9863b0e"}


def cache_file(weights_digest: str, precision: str) -> Path:
    files = [*_SHAPES_THE_VECTORS, *(["backbones/bf16.py"] if precision == "bf16" else [])]
    code = files_digest(PACKAGE / file for file in files)
    name = f"{weights_digest[:24]}-{precision}-{_SAME_VECTORS_AS.get(code, code)}.sqlite"
    return cache_dir() / "embeddings" / name
