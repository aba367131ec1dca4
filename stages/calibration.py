"""Measure each method's calibration, as it is and recalibrated."""

from misd.embeddings import Embeddings
from misd.experiments.calibration import calibration_tables
from misd.experiments.held_out import main_runs
from misd.files import write_csv
from misd.pipeline.artifacts import fitted_runs
from misd.pipeline.layout import Layout
from misd.pipeline.stage import Plan, run_stage


def main(plan: Plan, layout: Layout) -> None:
    cells = (Embeddings.load(layout.embeddings(cell)) for cell in plan["cells"])
    class_names = {(cell.backbone, cell.dataset): cell.class_names for cell in cells}
    runs = main_runs(fitted_runs(plan, layout), plan["shots"])
    for name, table in calibration_tables(runs, class_names, plan["bins"]).items():
        write_csv(layout.results / f"{name}.csv", table)


if __name__ == "__main__":
    run_stage(main)
