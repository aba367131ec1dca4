"""Fit and measure detectors on the prompt-tuned bases."""

from itertools import product

from misd.benchmark.evaluation import metrics_table
from misd.benchmark.runs import save_runs
from misd.embeddings import Embeddings
from misd.experiments.tuned_bases import runs_on_base
from misd.files import write_csv, write_json
from misd.pipeline.layout import Layout
from misd.pipeline.stage import Plan, run_stage
from misd.tuning.budget import KINDS


def main(plan: Plan, layout: Layout) -> None:
    folder = layout.experiment_scores("prompt_tuning", "").parent
    write_json(folder / "cells.json", plan["cells"])  # DVC warns of an empty folder
    everything = []
    for cell in plan["cells"]:
        dataset, runs = Embeddings.load(layout.embeddings(cell)).dataset, []
        for kind, seed in product(KINDS, range(plan["seeds"])):
            base = Embeddings.load(layout.tuned(cell, kind, seed))
            runs += runs_on_base(base, dataset, kind, plan["shots"], seed)
        save_runs(layout.experiment_scores("prompt_tuning", cell), runs)
        everything += runs
    write_csv(layout.results / "prompt_tuning.csv", metrics_table(everything))


if __name__ == "__main__":
    run_stage(main)
