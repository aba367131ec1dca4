"""Every stage of the `paper` graph, in DVC's order, on stand-in data and models."""

import runpy
import sys
from pathlib import Path

import pandas as pd
import pytest

from misd.learning import lmn_settings
from tests.support import models
from tests.support.made_up import hub_folder
from tests.support.project import SMALL, TUNING, Project
from tests.support.stand_in_catalog import stand_in_catalog

WORDS = "main ablation open_vocabulary lambda beta shots backbones prompt_tuning published claims "
WORDS += "leaderboard reliability per_class label_smoothing risk_coverage thresholds report"


@pytest.mark.slow
def test_the_whole_paper_graph_runs(tmp_path, monkeypatch, misd):
    from misd.datasets.catalog import classes_of

    project = Project(tmp_path)
    monkeypatch.chdir(tmp_path)
    params, copies = project.params, Path("local_copies")
    paper = params["profiles"]["paper"]
    paper["prompt_tuning"] |= TUNING
    paper["backbones"]["clip-b32"] = {"model": str(models.tiny_open_clip(copies / "b32"))}
    paper["backbones"]["clip-l14"] = {"model": str(models.tiny_open_clip(copies / "l14", 1))}
    models.tiny_siglip(copies / "siglip-b16"), models.tiny_dinov2(copies / "dinov2-small")
    params["methods"]["vilu"]["settings"] = {"steps": 2}
    brief = SMALL | {"shots": [4, 16], "main_shots": 16, "seeds": 1}
    project.set(profile="paper", profiles={"paper": paper}, methods=params["methods"], **brief)
    for table in lmn_settings.RELEASED.values():
        for name, settings in table.items():
            monkeypatch.setitem(table, name, settings._replace(epochs=3))
    sizes = {"train": 24, "test": 20}
    entries = {n: {"classes": n, "sizes": sizes, "hub": {"repo": "a/b"}} for n in paper["datasets"]}

    with stand_in_catalog(tmp_path / "catalog", entries):
        for name in entries:
            hub_folder(copies / name, sizes, classes_of(name).names)
        for stage in project.stages():
            assert all(Path(dependency.fs_path).exists() for dependency in stage.deps), stage.name
            monkeypatch.setattr(sys, "argv", stage.cmd.split()[1:])
            runpy.run_path(sys.argv[0], run_name="__main__")
            assert all(Path(output.fs_path).exists() for output in stage.outs), stage.name

    metrics = pd.read_csv("results/paper/metrics.csv")
    assert set(metrics["status"]) == {"ok"}
    assert len(metrics.groupby(["backbone", "dataset", "method"])) == 18 * len(params["methods"])
    assert "not run" not in set(pd.read_csv("results/paper/published.csv")["verdict"])
    names = " ".join(path.name for path in Path("paper_tables/paper").rglob("*"))
    assert [word for word in WORDS.split() if word not in names] == []
    assert misd("compare", "results/paper", "--exact").returncode == 1
