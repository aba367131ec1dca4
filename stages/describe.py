"""Record the grid, its provenance, the fit times and a summary for dvc metrics."""

from misd.benchmark.evaluation import headline, metrics_table, timings_table
from misd.embeddings import Embeddings
from misd.experiments.held_out import main_runs
from misd.files import write_csv, write_json
from misd.pipeline.artifacts import fitted_runs
from misd.pipeline.layout import Layout
from misd.pipeline.stage import Plan, run_stage
from misd.pipeline.stamps import libraries_behind
from misd.results import About, CellInfo


def main(plan: Plan, layout: Layout) -> None:
    cells = [CellInfo.of(Embeddings.load(layout.embeddings(cell))) for cell in plan["cells"]]
    libraries = libraries_behind(
        layout.scores(m, c) for m in plan["methods"] for c in plan["cells"]
    )
    About(profile=layout.profile, cells=cells, libraries=libraries, **plan["about"]).save(
        layout.results
    )
    runs = main_runs(fitted_runs(plan, layout), plan["shots"])
    write_csv(layout.results / "timings.csv", timings_table(runs))
    write_json(layout.results / "auroc.json", headline(metrics_table(runs), plan["shots"]))


if __name__ == "__main__":
    run_stage(main)
