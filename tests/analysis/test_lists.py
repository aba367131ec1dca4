"""A new protocol or analysis is an entry in one list, which every front then reads."""

import sys

import pytest

from tests.support.project import Project

PROTOCOL = """    "first-half": Rules("halved", "Half of each", None, lambda n, _: np.full(n, 0.5)),
    "benchmark-templates": Rules("""
ANALYSIS = """    Analysis(("counts",), lambda s: [pd.DataFrame({"n": [7]})], title="Count"),
    Analysis(("timings","""


@pytest.mark.slow
def test_the_leaderboard_the_benchmark_and_the_report_take_them_up(embeddings, tmp_path):
    project = Project(tmp_path)
    for file, entry in (
        ("benchmark/protocols.py", PROTOCOL),
        ("experiments/analyses.py", ANALYSIS),
    ):
        path, before = tmp_path / "src/misd" / file, entry.splitlines()[1]
        path.write_text(path.read_text().replace(before, entry))
    embeddings.save(tmp_path / "own.npz")
    (tmp_path / "leaderboard").mkdir()
    grid = "embeddings: [own.npz]\nmethods: {doctor: {}}\n"
    grid += "shots: [16]\nmain_shots: 16\nseeds: 1\nresamples: 20"
    (tmp_path / "leaderboard/grid.yaml").write_text(grid)
    project.run(f"{sys.executable} -m misd leaderboard")
    options = "--methods doctor --seeds 1 --protocol first-half --out alone"
    project.run(f"{sys.executable} -m misd benchmark own.npz {options}")
    for folder in ("leaderboard", "alone"):
        assert ",first-half,100," in (tmp_path / folder / "halved.csv").read_text()
        text = (tmp_path / folder / "report.md").read_text()
        assert ("Half of each" in text, "<b>Count.</b> 1 row." in text) == (True, True)
