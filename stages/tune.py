"""Give each cell its prompt-tuned bases: shipped, or tuned through the encoder."""

from itertools import product

from misd.backbones.embedder import Embedder
from misd.benchmark.protocols import draw_ranks
from misd.datasets import shipped
from misd.embeddings import Embeddings
from misd.inputs.image_set import ImageSet
from misd.pipeline.layout import Layout
from misd.pipeline.stage import Plan, keep_folder, run_stage
from misd.pipeline.stamps import Stamp
from misd.tuning.budget import KINDS, Budget


def tune_cell(cell: str, wanted: Plan, seeds: int, layout: Layout) -> None:
    base, embedder = Embeddings.load(layout.embeddings(cell)), None
    for seed, kind in product(range(seeds), KINDS):
        stamp = Stamp(layout.tuned(cell, kind, seed), wanted, [layout.embeddings(cell)])
        if stamp.is_fresh():
            continue
        if wanted["shipped"]:
            tuned = shipped.load_tuned(shipped.tuned_file(cell, kind, seed), base)
        else:
            from misd.tuning.tune import Tuner  # imports torch, so only where there is work

            encoder = wanted["encoder"]
            embedder = embedder or Embedder(
                encoder["model"], encoder["weights"], encoder["precision"]
            )
            images = ImageSet.load(layout.images(wanted["dataset"]))
            tuner = Tuner(embedder, images, base, Budget(**wanted["budget"]), seed)
            tuned = tuner.tune(kind, draw_ranks(base, seed + 1)[seed], wanted["shots"])
        tuned.save(stamp.output)
        stamp.write()


def main(plan: Plan, layout: Layout) -> None:
    keep_folder(layout.tuned("any", "any", 0))
    for cell, wanted in plan["cells"].items():
        tune_cell(cell, wanted, plan["seeds"], layout)


if __name__ == "__main__":
    run_stage(main)
