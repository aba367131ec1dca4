"""The declared version of each costly stage. Such a stage reruns when its version changes, and
never because its code was moved or tidied.

tests/pipeline/test_behaviour.py holds each version to what it gives on fixed inputs. Raise one
when those outputs change on purpose.
"""

from functools import cache
from importlib.metadata import distributions

VERSIONS = {"download": 1, "embed": 1, "tune": 1}


@cache
def libraries() -> dict[str, str]:
    """The installed versions of those that results depend on."""
    names = ("misd-bench", "numpy", "scipy", "torch", "transformers", "open_clip_torch")
    return {name: found.version for name in names for found in distributions(name=name)}
