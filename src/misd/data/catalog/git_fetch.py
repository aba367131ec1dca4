"""Bring files of one commit of a public git repository into a bare clone, and no others."""

import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock

from misd.errors import one_line
from misd.runtime.messages import progress, say

_BLOBS_A_FETCH = 1000


def git_command(clone: Path, *arguments: str) -> list[str]:
    """With --git-dir, since `safe.bareRepository` may keep git from finding a bare clone."""
    git_dir = clone / ".git" if (clone / ".git").exists() else clone
    return ["git", "--git-dir", str(git_dir), *arguments]


def fetch_into(clone: Path, url: str, revision: str, blobs: Iterable[str] | None) -> None:
    """A killed run loses one batch of files. Without `blobs`, it takes all of the commit's."""

    def git(*arguments: str, given: Iterable[str] = ()) -> str:
        # The address is not stored, so that git never fetches a missing file on its own.
        options = [f"remote.origin.url={url}", "core.askPass=true", "gc.auto=0"]
        options += ["maintenance.auto=false", "fetch.negotiationAlgorithm=noop"]
        done = subprocess.run(
            git_command(clone, *(part for each in options for part in ("-c", each)), *arguments),
            input="".join(f"{line}\n" for line in given).encode(),
            capture_output=True,
            env=os.environ | {"GIT_TERMINAL_PROMPT": "0"},
            check=False,
        )
        if done.returncode:
            raise ConnectionError(one_line(Exception(done.stderr.decode(errors="replace"))))
        return done.stdout.decode(errors="replace")

    clone.mkdir(parents=True, exist_ok=True)
    with FileLock(clone / "misd-at-work"):
        _clear_leftovers(clone)
        git("init", "--bare", "--object-format=sha1")
        fetch = ("fetch", "--no-tags", "--no-write-fetch-head", "--filter=blob:none")
        pinned = f"refs/pinned/{revision}"
        if not git("for-each-ref", pinned):
            git(*fetch, "--depth=1", "origin", f"{revision}:{pinned}")
        entries = [line.split() for line in git("ls-tree", "-r", pinned).splitlines()]
        listed = {entry[2] for entry in entries if entry[1] == "blob"}
        held = git("cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split()
        missing = sorted(listed.intersection(listed if blobs is None else blobs).difference(held))
        with progress(len(missing), url, "files") as bar:
            if missing:
                say(f"fetching {len(missing):,} file(s) from {url}")
            for start in range(0, len(missing), _BLOBS_A_FETCH):
                git(*fetch, "--stdin", "origin", given=(batch := missing[start:][:_BLOBS_A_FETCH]))
                bar.update(len(batch))


def _clear_leftovers(clone: Path) -> None:
    """Those of a git that was killed, and a clone that was started in SHA-256."""
    for file in (*clone.rglob("*.lock"), *clone.glob("objects/pack/tmp_*")):
        file.unlink()
    if (config := clone / "config").is_file() and b"sha256" in config.read_bytes():
        config.unlink()
