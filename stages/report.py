"""Write the report as one HTML page and as Markdown."""

from misd.pipeline.layout import Layout
from misd.pipeline.stage import Plan, run_stage
from misd.report.page import write_report
from misd.results import Results


def main(_plan: Plan, layout: Layout) -> None:
    write_report(Results.load(layout.results), layout.paper_tables)


if __name__ == "__main__":
    run_stage(main)
