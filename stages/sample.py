"""Draw each seed's order of the pool, from which every shot count takes its rows."""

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


if __name__ == "__main__":
    run_stage(main)
