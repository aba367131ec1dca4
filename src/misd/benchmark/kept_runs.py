"""The finished runs of `misd benchmark`, kept in its folder for a later call.

A run is used again if the data, the method's settings, its file and the files that it imports are
as they were.
"""

import hashlib
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from misd.benchmark import fitting
from misd.benchmark.resampling import Cell
from misd.benchmark.runs import FORMAT_VERSION, Run, load_runs, save_runs
from misd.benchmark.shifts import Shift
from misd.benchmark.specs import MethodSpec
from misd.classifier import Images
from misd.embeddings import Embeddings
from misd.errors import MisdError
from misd.kit.imports import reachable
from misd.kit.registry import source_of
from misd.storage.archive import read_archive
from misd.storage.checksums import sha256_of
from misd.views import TEXT_ENCODER, views_in

FOLDER = "kept_runs"
_ROWS_A_BLOCK = 256


def run_file(out: Path, cell: Cell, method: str, protocol: str, shots: int, seed: int) -> Path:
    return (
        out
        / FOLDER
        / _folder_name(*cell[::-1])
        / _folder_name(method)
        / f"{protocol}-{shots}-{seed}.npz"
    )


class KeptRuns:
    """Of one method on one dataset, which the results call `dataset`."""

    def __init__(
        self,
        out: Path,
        dataset: str,
        spec: MethodSpec,
        data: Embeddings,
        foreign: Images | None,
        shifts: Sequence[Shift],
    ) -> None:
        self.file = partial(run_file, out, (data.backbone, dataset), spec.name)
        code = code_digest(spec)
        self.inputs = code and code + data_digest(data, foreign, shifts, spec.sees)

    def find(self, protocol: str, shots: int, seed: int) -> Run | None:
        if self.inputs is None:
            return None
        path = self.file(protocol, shots, seed)
        with suppress(MisdError):  # it is missing or damaged
            if self.inputs == str(read_archive(path, FORMAT_VERSION, ["inputs"]).get("inputs")):
                return load_runs(path)[0]
        return None

    def keep(self, run: Run) -> None:
        """A run without scores is tried again next time."""
        if run.outcome is not None:
            notes = {"inputs": self.inputs} if self.inputs else {}
            save_runs(self.file(run.protocol, run.shots, run.seed), [run], **notes)


def code_digest(spec: MethodSpec) -> str | None:
    """Of its code and settings. A class or an object may not be what its file says, so has none."""
    kind = spec.kind
    if not isinstance(spec.use, str) or not (source := source_of(kind)):
        return None
    code = sorted(map(sha256_of, reachable(Path(fitting.__file__), source)))
    return hashlib.sha256(repr([code, kind.__qualname__, spec.settings]).encode()).hexdigest()


def data_digest(
    data: Embeddings, foreign: Images | None, shifts: Sequence[Shift], sees: tuple[str, ...]
) -> str:
    """Of what this method can reach, so that a view for another one costs it nothing."""
    whole = replace(data, views={}, train_second_features=None, test_second_features=None)
    arrays = whole.arrays()
    if TEXT_ENCODER not in sees:
        del arrays["provenance"]
    digest = hashlib.sha256(" ".join(arrays).encode())
    _update(digest, arrays.values())
    if foreign is not None:
        _update(digest, [a for a in (foreign.features, foreign.own_logits) if a is not None])
    for name, images, labels in shifts:
        _update(
            digest, [a for a in (name, images.features, images.own_logits, labels) if a is not None]
        )
    for images in filter(None, (data.train, data.test, foreign, *(s.images for s in shifts))):
        for view in filter(images.has_view, views_in(sees)):
            starts = range(0, len(images), _ROWS_A_BLOCK)
            _update(digest, (images[at : at + _ROWS_A_BLOCK].view(view) for at in starts))
    return digest.hexdigest()


def _update(digest: "hashlib._Hash", arrays: Iterable[object]) -> None:
    for array in map(np.ascontiguousarray, arrays):
        digest.update(f"{array.dtype} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)


def _folder_name(*names: str) -> str:
    """A folder's name for any text. The hash keeps apart those that look alike."""
    readable = re.sub(r"[^A-Za-z0-9]+", "-", "-".join(names))[:60].strip("-")
    return f"{readable}-{hashlib.sha256(ascii(names).encode()).hexdigest()[:8]}".lstrip("-")
