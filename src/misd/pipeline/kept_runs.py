"""The finished runs of `misd benchmark`, kept in its folder for a later call.

A run is used again if the data, the method's code and all that the code imports of misd and of its
own folder are as they were.
"""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from misd.benchmark import fitting
from misd.benchmark.resampling import Cell
from misd.benchmark.runs import Run, load_runs, save_runs
from misd.classifier import Images
from misd.embeddings import Embeddings
from misd.kit.registry import source_of
from misd.method import Method
from misd.pipeline.code_digest import code_behind, code_digest
from misd.pipeline.stamps import Stamp
from misd.views import TEXT_ENCODER, views_in

FOLDER = "kept_runs"
_ROWS_A_BLOCK = 256


def run_file(out: Path, cell: Cell, method: str, protocol: str, shots: int, seed: int) -> Path:
    return out / FOLDER / _plain(*cell[::-1]) / _plain(method) / f"{protocol}-{shots}-{seed}.npz"


class KeptRuns:
    """Of one method on one dataset, which the results call `cell`."""

    def __init__(
        self,
        out: Path,
        cell: Cell,
        name: str,
        kind: type[Method],
        data: Embeddings,
        foreign: Images | None,
    ) -> None:
        self.out, self.cell, self.name = out, cell, name
        source = source_of(kind)
        code = source and code_digest(Path(fitting.__file__), source, *code_behind(kind.sees))
        self.causes = code and [code, kind.__qualname__, _data_digest(data, foreign, kind.sees)]

    def find(self, protocol: str, shots: int, seed: int) -> Run | None:
        stamp = self._stamp(protocol, shots, seed)
        return load_runs(stamp.output)[0] if self.causes and stamp.is_fresh() else None

    def keep(self, run: Run) -> None:
        """A run without scores is tried again next time."""
        if run.outcome is not None:
            save_runs((stamp := self._stamp(run.protocol, run.shots, run.seed)).output, [run])
            stamp.write()

    def _stamp(self, protocol: str, shots: int, seed: int) -> Stamp:
        return Stamp(
            run_file(self.out, self.cell, self.name, protocol, shots, seed), self.causes, ()
        )


def _data_digest(data: Embeddings, foreign: Images | None, sees: tuple[str, ...]) -> str:
    """Of what this method can reach, so that a view for another one costs it nothing."""
    whole = replace(data, views={}, train_second_features=None, test_second_features=None)
    arrays = whole.arrays()
    if TEXT_ENCODER not in sees:
        del arrays["provenance"]
    digest = hashlib.sha256(" ".join(arrays).encode())
    _update(digest, arrays.values())
    if foreign is not None:
        _update(digest, [a for a in (foreign.features, foreign.own_logits) if a is not None])
    for images in filter(None, (data.train, data.test, foreign)):
        for view in filter(images.has_view, views_in(sees)):
            starts = range(0, len(images), _ROWS_A_BLOCK)
            _update(digest, (images[at : at + _ROWS_A_BLOCK].view(view) for at in starts))
    return digest.hexdigest()


def _update(digest: "hashlib._Hash", arrays: Iterable[object]) -> None:
    for array in map(np.ascontiguousarray, arrays):
        digest.update(f"{array.dtype} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)


def _plain(*names: str) -> str:
    """A folder's name for any text. The hash keeps apart those that look alike."""
    readable = re.sub(r"[^A-Za-z0-9]+", "-", "-".join(names))[:60].strip("-")
    return f"{readable}-{hashlib.sha256(ascii(names).encode()).hexdigest()[:8]}".lstrip("-")
