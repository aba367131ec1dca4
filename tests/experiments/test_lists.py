"""A new protocol or analysis is an entry in one list, which every front then reads."""

import sys

import pytest

from tests.support.project import Project

PROTOCOL = """    "first-half": Rules("halved", "Half of each", None, lambda n, _: np.full(n, 0.5)),
    "benchmark-templates": Rules("""
ANALYSIS = """    Analysis(("counts",), lambda s: [pd.DataFrame({"n": [7]})], title="Count"),
    Analysis(("timings","""


@pytest.mark.slow
def test_the_pipeline_the_command_and_the_report_take_them_up(embeddings, tmp_path):
    project = Project(tmp_path)
    for file, entry in (
        ("benchmark/protocols.py", PROTOCOL),
        ("experiments/analyses.py", ANALYSIS),
    ):
        path, before = tmp_path / "src/misd" / file, entry.splitlines()[1]
        path.write_text(path.read_text().replace(before, entry))
    embeddings.save(tmp_path / "local_copies/own.npz")
    skipped = ["sensitivity", "midpoint", "label_smoothing"]
    profiles = {"own": {"embeddings": {"own": {}}, "skip": skipped}}
    project.set(profile="own", profiles=profiles, methods={"doctor": {}}, seeds=1, resamples=20)
    project.repro()
    options = "--methods doctor --seeds 1 --protocol first-half --out alone"
    project.run(f"{sys.executable} -m misd benchmark local_copies/own.npz {options}")
    for results, report in (("results/own", "paper_tables/own"), ("alone", "alone")):
        assert ",first-half,100," in (tmp_path / results / "halved.csv").read_text()
        text = (tmp_path / report / "report.md").read_text()
        assert ("Half of each" in text, "<b>Count.</b> 1 row." in text) == (True, True)
