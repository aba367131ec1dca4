"""The installed versions of the libraries that results depend on."""

from functools import cache
from importlib.metadata import distributions

_NAMES = ("numpy", "scipy", "torch", "transformers", "open_clip_torch")


@cache
def libraries(*more: str) -> dict[str, str]:
    return {name: found.version for name in (*more, *_NAMES) for found in distributions(name=name)}
