"""Time embedding and prompt tuning on a GPU, and write the table into docs/performance.md.

The models have random weights, so nothing is downloaded.
"""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from misd.runtime import hardware
from misd.runtime.parallel import worker_count
from studies import tables
from studies.speed.gpu import made_up, table
from studies.speed.gpu.embedding import embedding_row
from studies.speed.gpu.table import Row
from studies.speed.gpu.tuning import tuning_row
from studies.speed.inputs import photographs

_FILES = 12_000


def measure(scratch: Path, files: list[Path]) -> Iterator[Row]:
    models = {name: made_up.embedder(name, scratch) for name in made_up.ARCHITECTURES}
    for name, model in models.items():
        yield embedding_row(name, model, files)
    for kind in made_up.TUNED_ON:
        for name, model in models.items():
            yield tuning_row(kind, name, model, files)


def main() -> None:
    if hardware.best_device() != "cuda":
        sys.exit("error: this study needs a CUDA GPU; `python -m studies.speed` times a CPU")
    logging.disable(logging.WARNING)  # open_clip warns that the weights are random.
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["MISD_CACHE"] = scratch
        for row in measure(Path(scratch), photographs(Path(scratch), _FILES)):
            print(row, flush=True)
            rows.append(row)
    gpu = hardware.describe("cuda")
    table.keep(rows, f"one {gpu} with {worker_count()} cores and PyTorch {torch.__version__}")
    tables.update(tables.SPEED_PAGE)


if __name__ == "__main__":
    main()
