"""dtd-coop by name. `ready_made` takes any such cell of the catalog."""

from pathlib import Path

from misd.datasets.ready_made import digest as digest
from misd.datasets.ready_made import ready_made, source_of
from misd.embeddings import Embeddings

NAME, BACKBONE = "dtd-coop", "clip-b32"
SOURCE = source_of(BACKBONE, NAME)


def download(copy: Path | None = None) -> Embeddings:
    return ready_made(BACKBONE, NAME, copy)
