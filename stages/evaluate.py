"""Measure every run of some protocols."""

from misd.benchmark.evaluation import metrics_table
from misd.files import write_csv
from misd.pipeline.artifacts import fitted_runs
from misd.pipeline.layout import Layout
from misd.pipeline.stage import Plan, run_stage


def main(plan: Plan, layout: Layout) -> None:
    runs = [run for run in fitted_runs(plan, layout) if run.protocol in plan["protocols"]]
    write_csv(layout.results / f"{plan['table']}.csv", metrics_table(runs))


if __name__ == "__main__":
    run_stage(main)
