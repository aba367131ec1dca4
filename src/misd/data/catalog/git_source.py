"""Read files from a public git repository by blob id, which is also their checksum."""

import csv
import gzip
import os
import subprocess
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from misd.data.catalog import Repository, manifest_path
from misd.data.catalog.git_fetch import fetch_into, git_command
from misd.data.image_set import Split
from misd.errors import MisdError
from misd.storage.checksums import blob_id
from misd.storage.files import cache_dir

HOST = "https://github.com"


def is_clone(folder: Path) -> bool:
    return (folder / ".git").exists() or (folder / "objects").is_dir()


def fetch(sources: Sequence[Repository], blob_ids: Collection[str] | None = None) -> Path:
    """Bring these files of the pinned commits, or all of them, into one clone in the cache."""
    clone = cache_dir() / "git" / sources[0].repo.replace("/", "--")
    for source in sources:
        fetch_into(clone, f"{HOST}/{source.repo}", str(source.revision), blob_ids)
    return clone


def read_blobs(clone: Path, blob_ids: Iterable[str]) -> Iterator[bytes]:
    # A clone from someone else may name any host, or program, to fetch its missing files from.
    offline = os.environ | {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}
    with subprocess.Popen(
        git_command(clone, "cat-file", "--batch"),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=offline,
    ) as git:
        assert git.stdin is not None and git.stdout is not None
        for wanted in blob_ids:
            git.stdin.write(f"{wanted}\n".encode())
            git.stdin.flush()
            header = git.stdout.readline().split()
            content = git.stdout.read(int(header[2]) + 1)[:-1] if len(header) == 3 else b""
            if blob_id(content) != wanted:
                raise MisdError(f"{clone} lacks file {wanted}; is it the right repository?")
            yield content


def read_manifest(dataset: str) -> dict[str, list[tuple[str, int]]]:
    """Each split's blob ids and labels."""
    splits: dict[str, list[tuple[str, int]]] = {}
    with gzip.open(manifest_path(dataset), "rt", encoding="ascii") as manifest:
        for row in csv.DictReader(manifest):
            splits.setdefault(row["split"], []).append((row["blob"], int(row["label"])))
    return splits


def read_splits(dataset: str, clone: Path) -> dict[str, Split]:
    def split(listed: list[tuple[str, int]]) -> Split:
        labels = np.array([label for _, label in listed])
        return Split(labels, lambda rows: read_blobs(clone, (listed[row][0] for row in rows)))

    return {name: split(listed) for name, listed in read_manifest(dataset).items()}
