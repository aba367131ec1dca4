"""Train heads with smoothed labels, and test what is said of them."""

from functools import partial

from misd.experiments.label_smoothing import fit_heads, smoothing_table
from misd.experiments.smoothing_statements import statements
from misd.files import write_csv
from misd.pipeline.artifacts import experiment_runs, fit_cells
from misd.pipeline.layout import Layout
from misd.pipeline.stage import Plan, run_stage


def main(plan: Plan, layout: Layout) -> None:
    fit = partial(fit_heads, shots=plan["shots"], epsilons=plan["epsilons"])
    fit_cells(fit, plan, layout, partial(layout.experiment_scores, "label_smoothing"), "heads")
    table = smoothing_table(experiment_runs("label_smoothing", plan["cells"], layout))
    write_csv(layout.results / "label_smoothing.csv", table)
    write_csv(layout.results / "label_smoothing_statements.csv", statements(table))


if __name__ == "__main__":
    run_stage(main)
