"""Write every table as Markdown, LaTeX and CSV."""

from misd.pipeline.layout import Layout
from misd.pipeline.stage import Plan, run_stage
from misd.report.tables import write_tables
from misd.results import Results


def main(_plan: Plan, layout: Layout) -> None:
    write_tables(Results.load(layout.results), layout.paper_tables)


if __name__ == "__main__":
    run_stage(main)
