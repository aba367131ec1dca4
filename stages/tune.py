"""Give each cell its prompt-tuned bases: shipped, or tuned through the encoder."""

from collections.abc import Iterator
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


def bases_of(
    cell: str, wanted: Plan, missing: list[tuple[str, int]], layout: Layout
) -> Iterator[tuple[str, int, Embeddings]]:
    base = Embeddings.load(layout.embeddings(cell))
    if wanted["shipped"]:
        for kind, seed in missing:
            yield kind, seed, shipped.load_tuned(shipped.tuned_file(cell, kind, seed), base)
        return
    from misd.tuning.tune import Wanted, tune_all  # imports torch, so only where there is work

    encoder, budget = wanted["encoder"], Budget(**wanted["budget"])
    embedder = Embedder(encoder["model"], encoder["weights"], encoder["precision"])
    images = ImageSet.load(layout.images(wanted["dataset"]))
    ranks = draw_ranks(base, max(seed for _, seed in missing) + 1)
    bases = [Wanted(kind, seed, ranks[seed]) for kind, seed in missing]
    for each, tuned in tune_all(embedder, images, base, budget, bases, wanted["shots"]):
        yield each.kind, each.seed, tuned


def tune_cell(cell: str, wanted: Plan, seeds: int, layout: Layout) -> None:
    stamps = {
        (kind, seed): Stamp(layout.tuned(cell, kind, seed), wanted, [layout.embeddings(cell)])
        for kind, seed in product(KINDS, range(seeds))
    }
    if missing := [key for key, stamp in stamps.items() if not stamp.is_fresh()]:
        for kind, seed, tuned in bases_of(cell, wanted, missing, layout):
            tuned.save(stamps[kind, seed].output)
            stamps[kind, seed].write()


def main(plan: Plan, layout: Layout) -> None:
    keep_folder(layout.tuned("any", "any", 0))
    for cell, wanted in plan["cells"].items():
        tune_cell(cell, wanted, plan["seeds"], layout)


if __name__ == "__main__":
    run_stage(main)
