"""The LMN's factor tau on right and on wrong predictions."""

from misd.experiments.held_out import main_runs
from misd.experiments.tau import tau_table
from misd.files import write_csv
from misd.pipeline.artifacts import fitted_runs
from misd.pipeline.layout import Layout
from misd.pipeline.stage import Plan, run_stage


def main(plan: Plan, layout: Layout) -> None:
    runs = main_runs(fitted_runs(plan, layout), plan["shots"])
    write_csv(layout.results / "tau.csv", tau_table(runs))


if __name__ == "__main__":
    run_stage(main)
