"""Which cache a vector belongs in: one for each model, precision and version of the encoder."""

from pathlib import Path

from misd.files import cache_dir
from misd.versions import VERSIONS


def cache_file(weights_digest: str, precision: str) -> Path:
    # Users' caches of version 1 have these names.
    first = "53449b8b7269dce2" if precision == "bf16" else "7637ac55e9863b0e"
    version = first if VERSIONS["embed"] == 1 else f"v{VERSIONS['embed']}"
    return cache_dir() / "embeddings" / f"{weights_digest[:24]}-{precision}-{version}.sqlite"
