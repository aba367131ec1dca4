"""Every stage in DVC's order and in this process: from pixels, and from the shipped embeddings."""

import runpy
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

from misd.encoders.weights import BACKBONES, ModelSpec
from misd.learning import lmn_settings
from tests.support import models
from tests.support.docs import code_blocks
from tests.support.made_up import hub_folder
from tests.support.project import ROOT, SMALL, TUNING, Project
from tests.support.stand_in_catalog import stand_in_catalog

WORDS = "main ablation open_vocabulary lambda beta shots backbones prompt_tuning published claims "
WORDS += "reliability per_class label_smoothing risk_coverage thresholds report"


@pytest.fixture
def project(tmp_path, monkeypatch):
    """With brief training, since only the way through matters."""
    project = Project(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "stages")
    for table in lmn_settings.RELEASED.values():
        for name, settings in table.items():
            monkeypatch.setitem(table, name, settings._replace(epochs=3))
    methods = project.params["methods"]
    methods["vilu"]["settings"] = {"steps": 2}
    project.set(methods=methods, **SMALL | {"shots": [4, 16], "main_shots": 16, "seeds": 1})
    return project


def run_stages(project, monkeypatch):
    for stage in project.stages():
        assert all(Path(dependency.fs_path).exists() for dependency in stage.deps), stage.name
        monkeypatch.setattr(sys, "argv", stage.cmd.split()[1:])
        runpy.run_path(sys.argv[0], run_name="__main__")
        assert all(Path(output.fs_path).exists() for output in stage.outs), stage.name
    return pd.read_csv("results/metrics.csv")


@pytest.mark.slow
def test_the_papers_own_grid_from_pixels_on_stand_in_data(project, tmp_path, monkeypatch, misd):
    from misd.datasets.catalog import classes_of

    # A copy of a method's file would count as other code than the paper's.
    shutil.rmtree("src/misd/methods")
    Path("src/misd/methods").symlink_to(ROOT / "src/misd/methods")
    copies, datasets = Path("local_copies"), [*lmn_settings.RELEASED["standard"]]
    for seed, backbone in enumerate(("clip-b32", "clip-l14")):
        tiny = ModelSpec("transformers", str(models.tiny_open_clip(copies / backbone, seed)))
        monkeypatch.setitem(BACKBONES, backbone, tiny)
    models.tiny_siglip(copies / "siglip-b16")
    tuning = TUNING | {"backbone": "clip-b32", "datasets": datasets[:2]}
    project.set(shipped=False, source="hub", datasets=datasets, prompt_tuning=tuning)
    sizes = {"train": 24, "test": 20}
    entries = {n: {"classes": n, "sizes": sizes, "hub": {"repo": "a/b"}} for n in datasets}
    with stand_in_catalog(tmp_path / "catalog", entries):
        for name in entries:
            hub_folder(copies / name, sizes, classes_of(name).names)
        metrics = run_stages(project, monkeypatch)
    assert set(metrics["status"]) == {"ok"}
    methods = metrics.groupby(["backbone", "dataset"], sort=False)["method"].nunique()
    assert methods.tolist() == [len(project.params["methods"])] * 6 + [3] * 12
    assert "not run" not in set(pd.read_csv("results/published.csv")["verdict"])
    claims = pd.read_csv("results/claims.csv")
    # The authors' prompts fit no stand-in model, and the stand-in pools have too few images.
    assert set(claims.query("verdict == 'not run'")["claim"]) == {6}
    reasons = claims.query("claim != 6").groupby("claim")["reason"].last()
    assert reasons[1] == "some classes have fewer than 16 images to draw the shots from"
    assert reasons[2].startswith("vilu runs with other settings")
    assert "DOR was tuned with another value of epochs" in reasons[5]
    names = " ".join(path.name for path in Path("paper_tables").rglob("*"))
    assert [word for word in WORDS.split() if word not in names] == []
    assert misd("compare", "results", "--tolerance", 0.01).returncode == 1


@pytest.mark.slow
def test_a_trial_on_shipped_embeddings_says_what_it_left_out(project, monkeypatch):
    for name in ("clip-b32-eurosat.npz", "siglip-b16-eurosat.npz"):
        shutil.copy(ROOT / "embeddings" / name, "embeddings")
    shutil.copytree(ROOT / "embeddings/tuned", "embeddings/tuned", dirs_exist_ok=True)
    project.set(datasets=["eurosat"], test_images=200, pool_images=300)
    metrics = run_stages(project, monkeypatch)
    statuses = metrics.groupby("backbone")["status"].agg(set).to_dict()
    assert statuses == {"clip-b32": {"ok"}, "clip-l14": {"not run"}, "siglip-b16": {"ok"}}
    assert set(metrics["test_images"].dropna()) == {200}
    tuned = pd.read_csv("results/prompt_tuning.csv").query("subset == 'all'")
    sizes = tuned.groupby(tuned["protocol"].str.startswith("authors-"))["test_images"].agg(set)
    assert sizes.to_dict() == {False: {200}, True: {200 - 10 * 8}}  # less the shots
    report = Path("paper_tables/report.md").read_text("utf-8")
    assert "eurosat (200 images)" in report and "On a sample of eurosat, the published" in report
    assert "these embeddings are not shipped" in report


@pytest.mark.slow
def test_few_methods_at_other_shots_get_a_report_without_the_papers_columns(project, monkeypatch):
    for name in ("clip-b32-eurosat.npz", "siglip-b16-mnist.npz"):
        shutil.copy(ROOT / "embeddings" / name, "embeddings")
    methods = {"lmn": project.params["methods"]["lmn"] | {"settings": {"beta": 0.3}}}
    project.set(datasets=["eurosat", "mnist"], test_images=50, main_shots=4, methods=methods)
    run_stages(project, monkeypatch)
    main = Path("paper_tables/tables/main.md").read_text("utf-8")
    assert "<br>paper" not in main
    assert "| mnist | not run |" in main and "beta=0.3" in main


@pytest.mark.slow
def test_the_guides_quick_trial(project):
    shutil.copy(ROOT / "embeddings/clip-b32-eurosat.npz", "embeddings")
    project.run("git add --all && git commit -qm start")
    Path("params.yaml").write_text(mine := Path("params.yaml").read_text() + "# mine\n")
    project.run("set -e\n" + code_blocks("docs/pipeline.md")[1].replace("./run ", ""))
    assert Path("params.yaml").read_text() == mine and not Path("paper_tables").exists()
    assert set(pd.read_csv("quick/claims.csv")["verdict"]) <= {"not judged", "not run"}
    metrics = pd.read_csv("quick/metrics.csv")
    assert (set(metrics["status"]), set(metrics["test_images"])) == ({"ok"}, {500})
    assert Path("quick/report.html").exists()
