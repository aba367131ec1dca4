"""Files that released versions wrote. Never rewrite one: add a folder for a new version."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from misd import Embeddings
from misd.benchmark.evaluation import metrics_table
from misd.benchmark.results import Results
from misd.benchmark.runs import load_runs
from misd.datasets.table import ImageTable
from misd.paper.pipeline.artifacts import load_ranks
from tests.support.figures import unrendered_figures
from tests.support.reports import write_report

V1, V2, V3, V4 = (Path(__file__).with_name(name) for name in ("v1", "v2", "v3", "v4"))


def test_embeddings():
    data = Embeddings.load(V1 / "embeddings.npz")
    assert (data.dataset, data.class_names) == ("made-up", ["ant", "bee", "cat"])
    with np.load(V1 / "embeddings.npz") as raw:
        assert np.array_equal(data.test_features, raw["test_features"])


def test_results_scores_and_shots(tmp_path):
    results = Results.load(shutil.copytree(V1 / "results", tmp_path / "results"))
    write_report(results.folder, tmp_path)
    measured = metrics_table(load_runs(V1 / "scores.npz"))["auroc"].item()
    assert measured == pytest.approx(results["metrics"]["auroc"].item(), abs=1e-6)
    assert f"{measured:.3f}" in (tmp_path / "tables/main.md").read_text()
    assert load_ranks(V1 / "shots.npz").shape == (1, 24)


@pytest.mark.parametrize("name", ["text", "some-labels", "no-labels", "logits", "features"])
def test_embeddings_of_version_2(name):
    arrays = Embeddings.load(V2 / f"{name}.npz").arrays()
    with np.load(V2 / f"{name}.npz") as raw:
        assert all(np.array_equal(arrays[key], raw[key]) for key in raw if key != "format_version")


@pytest.fixture
def old_results(tmp_path):
    """The `default` profile's results, and a folder of `misd benchmark` with its kept runs."""
    shutil.unpack_archive(V2 / "results.tar.xz", tmp_path)
    return tmp_path


@unrendered_figures()
def test_a_profiles_results_give_a_report_with_the_rows_that_they_quoted(old_results, misd):
    folder = old_results / "pipeline"
    assert misd("report", folder).returncode == 0
    main, claims = (pd.read_csv(folder / f"tables/{name}.csv") for name in ("main", "claims"))
    quoted = pd.read_csv(folder / "quoted/metrics.csv").query("method == 'vilu'")
    shown = main.query("method == 'vilu' and metric == 'auroc'")
    assert shown["mean"].mean() == pytest.approx(quoted["auroc"].mean(), abs=1e-5)
    assert "quoted from the results named local" in (folder / "tables/main.md").read_text("utf-8")
    stored = pd.read_csv(folder / "claims.csv").drop_duplicates("claim")
    assert claims["verdict"].tolist() == stored["verdict"].tolist()
    assert misd("compare", folder, "--tolerance", 1).returncode == 0


def test_a_benchmarks_folder_opens_and_a_profiles_is_not_overwritten(old_results, misd, refusal):
    assert "bootstrap" in misd("versus", old_results / "benchmark", "lmn", "zero-shot").stdout
    again = ["benchmark", V2 / "text.npz", "--methods", "zero-shot", "--no-report", "--out"]
    assert misd(*again, old_results / "benchmark").returncode == 0
    assert "is not from misd benchmark" in refusal(*again, old_results / "pipeline")


def test_a_benchmarks_folder_with_per_image_scores(tmp_path, misd):
    shutil.unpack_archive(V3 / "results.tar.xz", tmp_path)
    folder = tmp_path / "benchmark"
    assert "bootstrap" in misd("versus", folder, "second-opinion", "zero-shot").stdout
    assert Results.load(folder).about.names() == ["zero-shot", "second-opinion"]


@unrendered_figures()
@pytest.mark.parametrize(
    ("kind", "method"),
    [
        ("pipeline", "lmn-as-released"),
        ("leaderboard", "second-opinion"),
        ("shifted", "lmn(beta=0.3)"),
    ],
)
@pytest.mark.parametrize("release", [V3, V4], ids=["0.2.0", "0.3.0"])
def test_a_releases_results_give_their_report(release, kind, method, tmp_path, misd):
    shutil.unpack_archive(release / "reports.tar.xz", tmp_path)
    folder = tmp_path / kind
    assert misd("report", folder).returncode == 0
    results = Results.load(folder)
    runs = results["metrics"].query(f"method == '{method}' and subset == 'all'")
    runs = runs[
        (runs["shots"] == results.about.main_shots) & (runs["backbone"] == results.cells[0][0])
    ]
    assert f"{runs['auroc'].mean():.3f}" in (folder / "report.md").read_text("utf-8")
    assert misd("versus", folder, method, "zero-shot").returncode == 0


def test_downloaded_images():
    images = ImageTable.load(V1 / "images")
    assert [*images.classes.values()] == ["blue", "green", "red"]
    assert [image[:4] for image in images.test.files()] == [b"\x89PNG"] * 3


@unrendered_figures()
@pytest.mark.parametrize("has_pages", [True, False])
def test_a_benchmark_sets_aside_all_the_results_of_the_first_release(old_results, misd, has_pages):
    folder = old_results / "benchmark"
    names = ["leaderboard.csv", "tables/psi.md", "tables/psi.tex", "tables/main.tex"]
    names += ["figures/summary.png", "figures/summary.pdf"]
    names += ["report.md", "report.html"] if has_pages else []
    for name in (*names, "tables/mine.tex"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(f"Misclassification detection: the earlier {name}")
    names += ["provenance.json", *(path.name for path in folder.glob("*.csv"))]
    before = {name: (folder / name).read_bytes() for name in names}
    done = misd("benchmark", V2 / "text.npz", "--methods", "zero-shot", "--out", folder)
    assert done.returncode == 0, done.stderr
    assert {name: (folder / "earlier_report_1" / name).read_bytes() for name in names} == before
    assert (folder / "tables/mine.tex").exists()
    assert misd("report", folder).returncode == 0


@unrendered_figures()
def test_a_report_sets_aside_the_whole_earlier_one_and_leaves_its_results(old_results, misd):
    folder, names = old_results / "benchmark", ["report.md", "tables/psi.md", "tables/psi.tex"]
    (folder / "tables").mkdir()
    for name in names:
        (folder / name).write_text(f"Misclassification detection: the earlier {name}")
    assert misd("report", folder).returncode == 0
    aside = folder / "earlier_report_1"
    assert sorted(aside.rglob("*.*")) == [aside / name for name in names]
