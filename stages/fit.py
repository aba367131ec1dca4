"""Fit one method on every backbone and dataset, and score the test images."""

from functools import partial

from misd.benchmark.fitting import Entrant, fit_seed
from misd.pipeline.artifacts import fit_cells
from misd.pipeline.layout import Layout
from misd.pipeline.stage import Plan, run_stage


def main(plan: Plan, layout: Layout) -> None:
    entrant = Entrant(**plan["entrant"])
    fit = partial(fit_seed, entrant, schedule=plan["schedule"])
    fit_cells(fit, plan, layout, partial(layout.scores, entrant.name), entrant.name)


if __name__ == "__main__":
    run_stage(main)
