"""Move the midpoint of Psi with the costs, and measure what that saves."""

from functools import partial

from misd.experiments.midpoint import cost_table, fit_midpoints
from misd.files import write_csv
from misd.pipeline.artifacts import experiment_runs, fit_cells
from misd.pipeline.layout import Layout
from misd.pipeline.stage import Plan, run_stage


def main(plan: Plan, layout: Layout) -> None:
    fit = partial(fit_midpoints, shots=plan["shots"], cost_ratios=plan["cost_ratios"])
    fit_cells(fit, plan, layout, partial(layout.experiment_scores, "midpoint"), "midpoint")
    runs = experiment_runs("midpoint", plan["cells"], layout)
    write_csv(layout.results / "midpoint.csv", cost_table(runs, plan["cost_ratios"]))


if __name__ == "__main__":
    run_stage(main)
