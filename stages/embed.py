"""Give each cell its embeddings: shipped, ready-made, the user's own file, or from pixels."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path

from misd.backbones.embed import embed
from misd.backbones.embedder import Embedder
from misd.backbones.together import fill_caches
from misd.datasets import shipped
from misd.datasets.catalog import ready_made_cells
from misd.datasets.ready_made import ready_made
from misd.embeddings import Embeddings
from misd.inputs.image_set import ImageSet
from misd.pipeline.layout import Layout
from misd.pipeline.stage import Plan, run_stage
from misd.pipeline.stamps import stale


def embeddings_of(cell: str, wanted: Plan, layout: Layout) -> Embeddings:
    if wanted["origin"] == "file":
        if cell in ready_made_cells():
            return ready_made(*ready_made_cells()[cell], wanted["path"] and Path(wanted["path"]))
        return Embeddings.load(wanted["path"])
    encoder, template = wanted["encoder"], wanted["template"]
    if wanted["origin"] == "shipped":
        data = Embeddings.load(shipped.cell_file(cell))
        if not wanted["second_encoder"]:
            data = replace(data, train_second_features=None, test_second_features=None)
        if template == data.provenance["prompt"]:
            return data
        text = Embedder(encoder["model"], None, "fp32").classes(data.class_names, [template])
        return replace(data, text_features=text, provenance=data.provenance | {"prompt": template})
    embedder = Embedder(encoder["model"], encoder["weights"], encoder["precision"])
    second = (
        Embedder("dinov2-small", None, encoder["precision"]) if wanted["second_encoder"] else None
    )
    images = ImageSet.load(layout.images(wanted["dataset"]))
    data = embed(images, embedder, [template], second, wanted.get("views", ()))
    return replace(data, backbone=encoder["backbone"])


def decode_once(cells: Iterable[Plan], layout: Layout) -> None:
    """Take each dataset through all its models at once. Its cells then read the cache."""
    models, load = defaultdict[str, list[Embedder]](list), cache(Embedder)
    for wanted in (cell for cell in cells if cell["origin"] == "pixels"):
        encoder = wanted["encoder"]
        own = [(encoder["model"], encoder["weights"])]
        own += [("dinov2-small", None)] * wanted["second_encoder"]
        models[wanted["dataset"]] += [load(*model, encoder["precision"]) for model in own]
    for dataset, embedders in models.items():
        images = ImageSet.load(layout.images(dataset))
        count = len(images.train) + len(images.test)
        fill_caches(embedders, chain(images.train, images.test), count, dataset)


def main(plan: Plan, layout: Layout) -> None:
    def images(cell: str) -> list[Path]:
        wanted = plan["cells"][cell]
        return [layout.images(wanted["dataset"])] if wanted["origin"] == "pixels" else []

    stamps = stale(layout.embeddings, plan["cells"], images)
    decode_once((plan["cells"][cell] for cell in stamps), layout)
    for cell, stamp in stamps.items():
        embeddings_of(cell, plan["cells"][cell], layout).save(stamp.output)
        stamp.write()


if __name__ == "__main__":
    run_stage(main)
