"""Move the midpoint of Psi with the costs."""

from functools import partial

from misd.experiments.midpoint import fit_midpoints
from misd.pipeline.artifacts import fit_cells
from misd.pipeline.layout import Layout
from misd.pipeline.stage import Plan, run_stage


def main(plan: Plan, layout: Layout) -> None:
    fit = partial(fit_midpoints, shots=plan["shots"], cost_ratios=plan["cost_ratios"])
    fit_cells(fit, plan, layout, partial(layout.experiment_scores, "midpoint"), "midpoint")


if __name__ == "__main__":
    run_stage(main)
