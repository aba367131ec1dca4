"""`misd benchmark` with foreign images, and on data with no classifier."""

import shutil
from dataclasses import replace

import pandas as pd

QUICKLY = ["--seeds", 1, "--shots", 4, "--no-report"]


def test_without_a_classifier_the_default_methods_answer(misd, embeddings, tmp_path):
    replace(embeddings, text_features=None, logit_scale=None).save(file := tmp_path / "e.npz")
    assert misd("benchmark", file, *QUICKLY, "--out", tmp_path).returncode == 0
    assert pd.read_csv(tmp_path / "metrics.csv")["status"].tolist() == ["ok"] * 3
    done = misd("benchmark", file, *QUICKLY, "--methods", "lmn", "--out", tmp_path)
    assert (done.returncode, "lmn: not applicable: it needs" in done.stdout) == (0, True)


def test_foreign_images_from_a_folder(misd, refusal, tiny_siglip, folders, tmp_path):
    foreign = shutil.copytree(folders / "red", tmp_path / "foreign")
    options = [*QUICKLY, "--backbone", tiny_siglip, "--methods", "mcm", "--out", tmp_path / "out"]
    assert "ood_auroc" in misd("benchmark", folders, *options, "--foreign", foreign).stdout
    [run] = pd.read_csv(tmp_path / "out/metrics.csv").itertuples()
    assert (run.protocol, round(run.unknown_share, 1)) == ("foreign-images", 0.2)
    assert "no such file" in refusal("benchmark", folders, *options, "--foreign", foreign / "x")
    assert "an .npz file too" in refusal("benchmark", "e.npz", *options, "--foreign", foreign)
