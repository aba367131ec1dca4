"""A matrix of vectors in one byte a value, as the shipped embeddings hold it (docs/formats.md)."""

from collections.abc import Mapping

import numpy as np

from misd.arrays import Floats, unit
from misd.errors import MisdError

PARTS = ("codes", "low", "step", "factor")


def to_bytes(name: str, vectors: Floats) -> dict[str, np.ndarray]:
    """Each dimension of the directions gets 256 levels, and each row a factor for its length."""
    directions = unit(vectors)
    low = directions.min(0).astype(np.float32)
    step = np.maximum((directions.max(0) - low) / 255, 1e-12).astype(np.float32)
    codes = ((directions - low) / step).round().clip(0, 255).astype(np.uint8)
    factor = np.linalg.norm(vectors, axis=1) / np.linalg.norm(low + step * codes, axis=1)
    parts = (codes, low, step, factor.astype(np.float32))
    return {f"{name}_{part}": array for part, array in zip(PARTS, parts, strict=True)}


def from_bytes(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays, with the rounded ones restored. It sums nothing, so every CPU gives the same."""
    restored = dict(arrays)
    for name in [key.removesuffix("_codes") for key in arrays if _holds_codes(key, arrays)]:
        try:
            codes, low, step, factor = (restored.pop(f"{name}_{part}") for part in PARTS)
            restored[name] = (low + step * codes) * factor[:, None]
        except (KeyError, ValueError, IndexError, TypeError) as error:
            raise MisdError(f"the parts of {name} ({', '.join(PARTS)}) do not match") from error
    return restored


def _holds_codes(key: str, arrays: Mapping[str, np.ndarray]) -> bool:
    """A view may have any name, so it counts as rounded only with all its parts."""
    name, _, part = key.rpartition("_")
    has_all = all(f"{name}_{each}" in arrays for each in PARTS)
    return part == "codes" and (name.endswith("features") or has_all)
