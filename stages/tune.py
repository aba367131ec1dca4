"""Tune text and visual prompts, and DOR, through the encoder."""

from itertools import product

from misd.backbones.embedder import Embedder
from misd.data.image_set import ImageSet
from misd.embeddings import Embeddings
from misd.files import write_json
from misd.pipeline.artifacts import load_ranks
from misd.pipeline.layout import Layout
from misd.pipeline.stage import Plan, run_stage
from misd.pipeline.stamps import Stamp
from misd.tuning.budget import KINDS, Budget


def main(plan: Plan, layout: Layout) -> None:
    write_json(
        layout.artifacts / "tuned" / "cells.json", list(plan["cells"])
    )  # never an empty folder
    for cell, source in plan["cells"].items():
        from misd.tuning.tune import Tuner  # imports torch, so only where there is work

        encoder = source["encoder"]
        embedder = Embedder(encoder["model"], encoder["weights"], encoder["precision"])
        images = ImageSet.load(layout.images(source["dataset"]))
        inputs = (layout.embeddings(cell), layout.shots(cell))
        base, ranks = Embeddings.load(inputs[0]), load_ranks(inputs[1])
        for seed, kind in product(range(plan["seeds"]), KINDS):
            stamp = Stamp(layout.tuned(cell, kind, seed), plan | {"cells": source}, inputs)
            if not stamp.is_fresh():
                tuner = Tuner(embedder, images, base, Budget(**plan["budget"]), seed)
                tuner.tune(kind, ranks[seed], plan["shots"]).save(stamp.output)
                stamp.write()


if __name__ == "__main__":
    run_stage(main)
