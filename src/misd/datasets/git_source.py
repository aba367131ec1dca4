"""Read files from a public git repository by blob id, which is also their checksum."""

import csv
import gzip
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from misd.datasets.catalog import Repository, manifest_path
from misd.errors import MisdError, one_line
from misd.inputs.image_set import Split
from misd.storage.checksums import blob_id
from misd.storage.files import cache_dir

HOST = "https://github.com"


def is_clone(folder: Path) -> bool:
    return (folder / ".git").exists() or (folder / "objects").is_dir()


def fetch(source: Repository) -> Path:
    """Bring the one pinned commit into the cache."""
    clone = cache_dir() / "git" / source.repo.replace("/", "--")
    clone.mkdir(parents=True, exist_ok=True)
    pinned = f"refs/pinned/{source.revision}"

    def git(*arguments: str) -> subprocess.CompletedProcess[str]:
        command = ["git", "-c", "core.askPass=true", "--git-dir", str(clone), *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    git("init", "--bare")
    if git("show-ref", "--verify", pinned).returncode:
        done = git("fetch", "--depth=1", f"{HOST}/{source.repo}", f"{source.revision}:{pinned}")
        if done.returncode:
            raise ConnectionError(one_line(Exception(done.stderr)))
    return clone


def read_blobs(clone: Path, blob_ids: Iterable[str]) -> Iterator[bytes]:
    command = ["git", "-C", str(clone), "cat-file", "--batch"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as git:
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
