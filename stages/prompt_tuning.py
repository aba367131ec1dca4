"""Fit detectors on the prompt-tuned bases."""

from itertools import product

from misd.benchmark.runs import save_runs
from misd.embeddings import Embeddings
from misd.experiments.tuned_bases import runs_on_base
from misd.pipeline.layout import Layout
from misd.pipeline.stage import Plan, keep_folder, run_stage
from misd.tuning.budget import KINDS


def main(plan: Plan, layout: Layout) -> None:
    keep_folder(layout.experiment_scores("prompt_tuning", "any"))
    for cell in plan["cells"]:
        dataset, runs = Embeddings.load(layout.embeddings(cell)).dataset, []
        for kind, seed in product(KINDS, range(plan["seeds"])):
            base = Embeddings.load(layout.tuned(cell, kind, seed))
            runs += runs_on_base(base, dataset, kind, plan["shots"], seed)
        save_runs(layout.experiment_scores("prompt_tuning", cell), runs)


if __name__ == "__main__":
    run_stage(main)
