"""Choose guaranteed thresholds on one half of each test set, and try them on the other."""

from misd.experiments.held_out import main_runs
from misd.experiments.thresholds import risk_coverage_table, thresholds_table
from misd.files import write_csv
from misd.pipeline.artifacts import fitted_runs
from misd.pipeline.layout import Layout
from misd.pipeline.stage import Plan, run_stage


def main(plan: Plan, layout: Layout) -> None:
    runs = main_runs(fitted_runs(plan, layout), plan["shots"])
    table = thresholds_table(runs, plan["targets"], plan["delta"])
    write_csv(layout.results / "thresholds.csv", table)
    write_csv(layout.results / "risk_coverage.csv", risk_coverage_table(runs))


if __name__ == "__main__":
    run_stage(main)
