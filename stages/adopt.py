"""Take an embeddings file made elsewhere, in place of download and embed."""

from pathlib import Path

from misd.data import coop_features
from misd.embeddings import Embeddings
from misd.files import local_copy
from misd.pipeline.layout import Layout
from misd.pipeline.stage import Plan, run_stage


def main(plan: Plan, layout: Layout) -> None:
    cell = plan["cell"]
    path = Path(plan["path"]) if plan["path"] else local_copy(cell)
    if cell == f"{coop_features.BACKBONE}-{coop_features.NAME}":
        embeddings = coop_features.download(path or local_copy(coop_features.NAME))
    else:
        embeddings = Embeddings.load(path or f"local_copies/{cell}.npz")
    embeddings.save(layout.embeddings(cell))


if __name__ == "__main__":
    run_stage(main)
