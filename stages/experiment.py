"""Run one experiment: the function that its plan names, on each seed of each cell."""

from functools import partial
from pkgutil import resolve_name

from misd.pipeline.artifacts import fit_cells
from misd.pipeline.layout import Layout
from misd.pipeline.stage import Plan, run_stage


def main(plan: Plan, layout: Layout) -> None:
    fit = partial(resolve_name(plan["function"]), **plan["settings"])
    fit_cells(fit, plan, layout, partial(layout.experiment_scores, plan["name"]), plan["name"])


if __name__ == "__main__":
    run_stage(main)
