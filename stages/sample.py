"""Draw each seed's order of the pool, from which every shot count takes its rows.

Also draw, from the other cells, the foreign images that join each test set.
"""

from misd.benchmark.foreign import from_other_cells, save_foreign
from misd.benchmark.protocols import draw_ranks
from misd.embeddings import Embeddings
from misd.errors import MisdError
from misd.pipeline.artifacts import save_ranks
from misd.pipeline.layout import Layout
from misd.pipeline.stage import Plan, run_stage


def main(plan: Plan, layout: Layout) -> None:
    owners: dict[tuple[str, str], str] = {}
    for cell in plan["cells"]:
        embeddings = Embeddings.load(layout.embeddings(cell))
        if (other := owners.setdefault((embeddings.backbone, embeddings.dataset), cell)) != cell:
            raise MisdError(f"{cell} and {other} name the same backbone and dataset; rename one")
        save_ranks(layout.shots(cell), draw_ranks(embeddings, plan["seeds"]))
        if plan["foreign"]:
            cells = (Embeddings.load(layout.embeddings(each)) for each in plan["cells"])
            if foreign := from_other_cells(embeddings, cells):
                save_foreign(layout.foreign(cell), foreign)
            else:
                layout.foreign(cell).unlink(missing_ok=True)


if __name__ == "__main__":
    run_stage(main)
