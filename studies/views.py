"""Agreement under augmentation, on real CLIP beside its rivals: a finding of docs/methods.md."""

import argparse
import json
from dataclasses import replace
from pathlib import Path

from misd import run_benchmark
from misd.datasets.catalog.download import download
from misd.datasets.table import ImageTable
from misd.encoders.embed import embed
from misd.encoders.embedder import Embedder
from misd.kit.registry import find_method
from misd.views import needs_model
from studies.common import HERE

METHODS = ["zero-shot", "tta-agreement", "lmn", "linear-probe"]
_POOL, _TEST_IMAGES, _SEEDS = 300, 600, 3


def eurosat_sample() -> ImageTable:
    """Return a small sample, since each image passes through the model six times."""
    whole = download("eurosat", "git").with_pool(_POOL)
    return replace(whole.with_test_images(_TEST_IMAGES), name="eurosat-sample")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=HERE.parent / "artifacts/views")
    parser.add_argument("--out", type=Path, default=HERE / "results")
    given = parser.parse_args()
    views = needs_model([each for name in METHODS for each in find_method(name).sees])
    data = embed(eurosat_sample(), Embedder("clip-b32", precision="fp32"), views=views)
    runs = run_benchmark(data, given.work, methods=METHODS, seeds=_SEEDS, report=False)
    given.out.mkdir(parents=True, exist_ok=True)
    runs.to_csv(given.out / "views.csv", index=False, float_format="%.6g")
    (given.out / "views.json").write_text(json.dumps(data.provenance, indent=2) + "\n")
