"""How far one draw of the shots can move the LMN, and what JPEG does to MNIST.

The authors' code draws its shots once, and reads MNIST from image files of a format that we do not
know. These are the two explanations that docs/replication.md weighs for the gaps to the paper.
"""

import io
from dataclasses import replace

import pandas as pd

from misd import Embeddings, run_benchmark
from misd.data.catalog import catalog, shipped
from misd.data.catalog.download import download
from misd.data.image_set import Split, random_rows
from misd.data.images import decode
from misd.encoders.embed import embed
from misd.encoders.embedder import Embedder
from misd.storage.files import write_csv
from studies.common import HERE

DRAWS, POOL_IMAGES, TEST_IMAGES = 40, 400, 1000


def as_jpeg(split: Split, count: int) -> Split:
    """A sample of it, at Pillow's default quality of 75."""
    part, files = split.take(random_rows(len(split), count)), []
    for image in part:
        decode(image).convert("L").save(file := io.BytesIO(), "JPEG")
        files.append(file.getvalue())
    return Split.of(files, part.labels)


def cases() -> dict[str, Embeddings]:
    names = ("flowers102", "eurosat", "mnist")
    found = {name: Embeddings.load(shipped.cell_file(f"clip-b32-{name}")) for name in names}
    found["mnist, a sample"] = shipped.sample(found["mnist"], POOL_IMAGES, TEST_IMAGES)
    images = download("mnist").with_pool(catalog()["mnist"].pool)
    train, test = as_jpeg(images.train, POOL_IMAGES), as_jpeg(images.test, TEST_IMAGES)
    jpeg = embed(replace(images, train=train, test=test), Embedder("clip-b32", precision="fp32"))
    return found | {"mnist, that sample as JPEG": jpeg}


if __name__ == "__main__":
    runs = pd.concat(
        run_benchmark(data, methods=["zero-shot", "lmn-as-released"], seeds=DRAWS).assign(case=case)
        for case, data in cases().items()
    )
    columns = ["case", "dataset", "method", "seed", "accuracy", "auroc"]
    write_csv(HERE / "results/single_draws.csv", runs[columns])
