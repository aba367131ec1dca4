"""Embed one dataset with one backbone."""

from dataclasses import replace

from misd.backbones.embed import embed
from misd.backbones.embedder import Embedder
from misd.data.image_set import ImageSet
from misd.pipeline.layout import Layout
from misd.pipeline.stage import Plan, run_stage


def main(plan: Plan, layout: Layout) -> None:
    encoder = plan["encoder"]
    embedder = Embedder(encoder["model"], encoder["weights"], encoder["precision"])
    second = (
        Embedder("dinov2-small", None, encoder["precision"]) if plan["second_encoder"] else None
    )
    images = ImageSet.load(layout.images(plan["dataset"]))
    embeddings = embed(images, embedder, [plan["template"]], second)
    replace(embeddings, backbone=encoder["backbone"]).save(layout.embeddings(plan["cell"]))


if __name__ == "__main__":
    run_stage(main)
