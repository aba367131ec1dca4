"""The nouns that DOR holds at their zero-shot embeddings."""

import gzip
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from misd.arrays import Floats, unit
from misd.data.names import PLAIN_TEMPLATE
from misd.encoders.embedder import Embedder
from misd.encoders.prompt_tuning.budget import Budget


def all_nouns() -> list[str]:
    listed = gzip.decompress(Path(__file__).with_name("wordnet_nouns.txt.gz").read_bytes())
    return listed.decode().split()


def nearest_nouns(
    embedder: Embedder, direction: Floats, class_names: Sequence[str], budget: Budget
) -> tuple[list[str], Floats]:
    """Those nearest to the direction, and their embeddings. No class is one."""
    nouns = sorted(set(all_nouns()) - set(class_names))
    drawn = np.random.RandomState(0).permutation(len(nouns))[: budget.nouns_searched]
    vectors = embedder.classes([nouns[index] for index in drawn], [PLAIN_TEMPLATE])
    nearest = np.argsort(-(unit(vectors) @ direction))[: budget.nouns_kept]
    return [nouns[index] for index in drawn[nearest]], vectors[nearest]
