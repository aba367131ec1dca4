"""Bring each dataset whose pixels are needed, check it, and keep its test set and its pool."""

from pathlib import Path

from misd.datasets.catalog import catalog
from misd.datasets.download import download
from misd.inputs.image_set import ImageSet
from misd.inputs.own_data import read_image_set
from misd.pipeline.layout import Layout
from misd.pipeline.stage import Plan, run_stage
from misd.pipeline.stamps import stale
from misd.storage.files import local_copy


def images_of(name: str, wanted: Plan) -> ImageSet:
    path, pool = wanted["path"], wanted["pool"]
    if name not in catalog():
        return read_image_set(path or local_copy(name) or name, name).with_pool(pool)
    images = download(name, wanted["source"], Path(path) if path else None)
    return images.with_pool(pool or catalog()[name].pool)


def main(plan: Plan, layout: Layout) -> None:
    for name, stamp in stale(layout.images, plan["datasets"]).items():
        images_of(name, plan["datasets"][name]).save(stamp.output)
        stamp.write()


if __name__ == "__main__":
    run_stage(main)
