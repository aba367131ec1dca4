"""Fit detectors on the prompt-tuned bases."""

from functools import partial
from itertools import chain, islice, product

from misd.benchmark.runs import Run, save_runs
from misd.embeddings import Embeddings
from misd.experiments.tuned_bases import runs_on_base
from misd.pipeline.layout import Layout
from misd.pipeline.stage import Plan, keep_folder, run_stage
from misd.runtime.parallel import run_all
from misd.tuning.budget import KINDS


def runs_of(layout: Layout, shots: int, cell: str, kind: str, seed: int) -> list[Run]:
    dataset = Embeddings.load(layout.embeddings(cell)).dataset
    return runs_on_base(Embeddings.load(layout.tuned(cell, kind, seed)), dataset, kind, shots, seed)


def main(plan: Plan, layout: Layout) -> None:
    keep_folder(layout.experiment_scores("prompt_tuning", "any"))
    job = partial(runs_of, layout.absolute(), plan["shots"])
    bases = list(product(KINDS, range(plan["seeds"])))
    results = run_all([partial(job, cell, *base) for cell in plan["cells"] for base in bases])
    for cell in plan["cells"]:
        runs = chain.from_iterable(islice(results, len(bases)))
        save_runs(layout.experiment_scores("prompt_tuning", cell), list(runs))


if __name__ == "__main__":
    run_stage(main)
