"""The embeddings that come with the repository."""

import subprocess
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from hatchling.builders.wheel import WheelBuilder

from misd import Detector, Embeddings, MisdError
from misd.arrays import unit
from misd.datasets import shipped as shipping
from misd.datasets.catalog import catalog
from misd.tuning.budget import KINDS
from tests.support.made_up import made_up_embeddings
from tests.support.project import ROOT

DATASETS = ["dtd-part", "eurosat", "mnist", "flowers102", "cub-crops"]


def test_rounding_keeps_each_direction_and_length(tmp_path):
    data = made_up_embeddings(width=768)
    lengths = np.geomspace(0.01, 100, len(data.test))[:, None]
    data = replace(data, test_features=data.test_features * lengths)
    shipping.save(tmp_path / "e.npz", data)
    before, after = data.test_features, Embeddings.load(tmp_path / "e.npz").test_features
    assert (unit(before) * unit(after)).sum(1).min() >= 0.9999
    assert np.linalg.norm(after, axis=1) == pytest.approx(np.linalg.norm(before, axis=1), rel=1e-5)


def test_a_file_that_lacks_a_part_is_refused(embeddings, tmp_path):
    shipping.save(path := tmp_path / "e.npz", embeddings)
    with np.load(path) as file:
        arrays = {name: file[name] for name in file if name != "test_features_step"}
    np.savez(path, **arrays)
    with pytest.raises(MisdError, match="parts of test_features"):
        Embeddings.load(path)


@pytest.mark.parametrize("dataset", DATASETS)
def test_each_file_has_the_whole_test_set_and_says_what_made_it(shipped, dataset):
    data = shipped(dataset)
    assert len(data.test) == catalog()[dataset].sizes["test"]
    assert data.provenance["weights"].startswith("google/siglip-base-patch16-224@")
    assert data.provenance["precision"] in ("fp32", "int16")
    assert {"source", "images_sha256", "code", "versions"} <= data.provenance.keys()
    assert (data.test_second_features is not None) == (dataset == "dtd-part")


@pytest.mark.parametrize("kind", KINDS)
def test_only_a_visual_prompt_brings_image_vectors_of_its_own(shipped, kind):
    plain, file = shipped("eurosat"), shipping.tuned_file("siglip-b16-eurosat", kind, 0)
    base, is_text = shipping.load_tuned(file, plain), kind != "visual-prompt"
    assert np.array_equal(base.test_features, plain.test_features) == is_text
    assert (file.stat().st_size < 50_000) == is_text
    assert np.allclose(base.text_features, plain.text_features, atol=0.01) != is_text


def test_predict_reads_a_shipped_file(shipped, misd, tmp_path):
    Detector(method="zero-shot").fit_embeddings(shipped("dtd-part")).save(tmp_path / "d")
    file = shipping.cell_file("siglip-b16-dtd-part")
    assert "704 images" in misd("predict", tmp_path / "d", file, "--out", tmp_path / "p.csv").stdout


def test_they_fit_their_allowance_and_stay_out_of_the_wheel(tmp_path):
    names = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True).split("\0")
    sizes = {name: (ROOT / name).stat().st_size for name in names if (ROOT / name).is_file()}
    assert sum(size for name, size in sizes.items() if name.startswith("embeddings/")) <= 35e6
    assert sum(sizes.values()) < 50e6
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        assert not [name for name in archive.namelist() if name.endswith(".npz")]
        assert "misd/report/report.html.j2" in archive.namelist()


def test_an_installation_without_them_says_where_they_are(refusal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shipping, "_BESIDE_THE_SOURCE", tmp_path / "site-packages")
    assert "folder embeddings/ of misd's git repository" in refusal("reembed")


@pytest.mark.slow
def test_the_class_vectors_are_real_siglips(siglip, shipped):
    data = shipped("eurosat")
    again = siglip.classes(data.class_names, [data.provenance["prompt"]])
    assert (unit(again) * data.classifier.unit_text).sum(1).min() >= 0.9999


@pytest.mark.slow
def test_a_sample_made_again_from_pixels_agrees(siglip, real_data, misd, monkeypatch):
    monkeypatch.setenv("MISD_LOCAL_COPIES", str(real_data / "images"))
    done = misd("reembed", "siglip-b16-mnist", "--sample", 3)
    assert (done.returncode, "Every untuned vector" in done.stdout) == (0, True)
