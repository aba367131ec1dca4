"""Bring one dataset, check it, and keep its test set and its pool."""

from pathlib import Path

from misd.data.catalog import catalog
from misd.data.download import download
from misd.data.own_data import read_image_set
from misd.files import local_copy
from misd.pipeline.layout import Layout
from misd.pipeline.stage import Plan, run_stage


def main(plan: Plan, layout: Layout) -> None:
    name, path = plan["dataset"], plan["path"]
    if name in catalog():
        images = download(name, plan["source"], Path(path) if path else None)
        pool = plan["pool"] or catalog()[name].pool
    else:
        images, pool = read_image_set(path or local_copy(name) or name, name), plan["pool"]
    images.with_pool(pool).save(layout.images(name))


if __name__ == "__main__":
    run_stage(main)
