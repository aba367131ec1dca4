"""Train heads with smoothed labels."""

from functools import partial

from misd.experiments.label_smoothing import fit_heads
from misd.pipeline.artifacts import fit_cells
from misd.pipeline.layout import Layout
from misd.pipeline.stage import Plan, run_stage


def main(plan: Plan, layout: Layout) -> None:
    fit = partial(fit_heads, shots=plan["shots"], epsilons=plan["epsilons"])
    fit_cells(fit, plan, layout, partial(layout.experiment_scores, "label_smoothing"), "heads")


if __name__ == "__main__":
    run_stage(main)
