"""Bootstrap the leaderboard, the published numbers and the paper's claims."""

from misd.benchmark.resampling import Bootstrap
from misd.embeddings import Embeddings
from misd.experiments.claims import claims_table
from misd.experiments.leaderboard import intervals_table, leaderboard_table
from misd.experiments.published import published_table
from misd.files import write_csv
from misd.pipeline.artifacts import experiment_runs, fitted_runs
from misd.pipeline.layout import Layout
from misd.pipeline.stage import Plan, run_stage


def main(plan: Plan, layout: Layout) -> None:
    runs = fitted_runs(plan, layout)
    runs += experiment_runs("sensitivity", plan["cells"], layout)
    runs += experiment_runs("prompt_tuning", plan["tuned"], layout)
    bootstrap = Bootstrap(runs, plan["shots"], plan["resamples"])
    cells = (Embeddings.load(layout.embeddings(cell)) for cell in plan["cells"])
    prompts = {(cell.backbone, cell.dataset): cell.provenance.get("prompt") for cell in cells}
    write_csv(layout.results / "claims.csv", claims_table(bootstrap, runs))
    write_csv(layout.results / "published.csv", published_table(bootstrap, prompts))
    write_csv(layout.results / "intervals.csv", intervals_table(bootstrap, plan["methods"]))
    write_csv(layout.results / "leaderboard.csv", leaderboard_table(bootstrap, plan["methods"]))


if __name__ == "__main__":
    run_stage(main)
