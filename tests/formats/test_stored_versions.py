"""Files that released versions wrote. Never rewrite one: add a folder for a new version."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from misd import Embeddings, MisdWarning
from misd.benchmark.evaluation import metrics_table
from misd.benchmark.results import Results
from misd.benchmark.runs import load_runs
from misd.inputs.image_set import ImageSet
from misd.pipeline.artifacts import load_ranks
from misd.pipeline.params import load_params
from misd.report.build import write_everything

V1 = Path(__file__).with_name("v1")


def test_embeddings():
    data = Embeddings.load(V1 / "embeddings.npz")
    assert (data.dataset, data.class_names) == ("made-up", ["ant", "bee", "cat"])
    with np.load(V1 / "embeddings.npz") as raw:
        assert np.array_equal(data.test_features, raw["test_features"])


def test_results_scores_and_shots(tmp_path):
    results = Results.load(shutil.copytree(V1 / "results", tmp_path / "results"))
    write_everything(results, tmp_path)
    measured = metrics_table(load_runs(V1 / "scores.npz"))["auroc"].item()
    assert measured == pytest.approx(results["metrics"]["auroc"].item(), abs=1e-6)
    assert f"{measured:.3f}" in (tmp_path / "tables/main.md").read_text()
    assert load_ranks(V1 / "shots.npz").shape == (1, 24)


def test_params_load_and_are_brought_up_to_date_with_a_copy_kept(tmp_path, misd):
    path = Path(shutil.copy(V1 / "params.yaml", tmp_path))
    with pytest.warns(MisdWarning, match="misd update-params"):
        earlier = load_params(path)
    assert (earlier.profile, list(earlier.profiles)) == ("quick", ["quick", "local", "paper"])
    assert misd("update-params", "--params", path).returncode == 0
    assert load_params(path) == earlier
    assert not {"&", "*"} & set(path.read_text())
    assert (tmp_path / "params.yaml.old").read_bytes() == (V1 / "params.yaml").read_bytes()


def test_downloaded_images():
    images = ImageSet.load(V1 / "images")
    assert images.prompt_names == ["blue", "green", "red"]
    assert [image[:4] for image in images.test] == [b"\x89PNG"] * 3
