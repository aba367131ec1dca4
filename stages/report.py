"""Write the tables, the figures and the report."""

from misd.benchmark.results import Results
from misd.pipeline.layout import Layout
from misd.pipeline.stage import Plan, run_stage
from misd.report.build import write_everything


def main(_plan: Plan, layout: Layout) -> None:
    write_everything(Results.load(layout.results), layout.paper_tables)


if __name__ == "__main__":
    run_stage(main)
