"""Sweep the LMN's lambda and beta, under both fusions."""

from functools import partial

from misd.experiments.sensitivity import sweep
from misd.pipeline.artifacts import fit_cells
from misd.pipeline.layout import Layout
from misd.pipeline.stage import Plan, run_stage


def main(plan: Plan, layout: Layout) -> None:
    fit = partial(sweep, shots=plan["shots"], lambdas=plan["lambdas"], betas=plan["betas"])
    fit_cells(fit, plan, layout, partial(layout.experiment_scores, "sensitivity"), "sensitivity")


if __name__ == "__main__":
    run_stage(main)
