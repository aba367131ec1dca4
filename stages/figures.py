"""Draw every figure as PDF and PNG."""

from misd.pipeline.layout import Layout
from misd.pipeline.stage import Plan, run_stage
from misd.report.figures import write_figures
from misd.results import Results


def main(_plan: Plan, layout: Layout) -> None:
    write_figures(Results.load(layout.results), layout.paper_tables)


if __name__ == "__main__":
    run_stage(main)
