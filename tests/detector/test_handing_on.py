"""A detector's file names no image, and a page shows only the images of the fit."""

import json
import re
import shutil

import numpy as np
import pytest

from misd import Detector
from tests.support.made_up import colour_folders


@pytest.fixture
def labelled(misd, tiny_siglip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    colour_folders(tmp_path / "stream", 2, seed=1)
    folder = colour_folders(tmp_path / "patients/jane-doe")
    assert misd("fit", folder, "--backbone", tiny_siglip, "--out", "d").returncode == 0
    return folder


@pytest.fixture
def examples(misd, tmp_path):
    def shown(*more):
        assert misd("predict", "d", "stream", "--out", "p.html", *more).returncode == 0
        page = (tmp_path / "p.html").read_text("utf-8")
        return json.loads(re.search('id="data">(.*?)</script>', page)[1])["examples"]

    return shown


def test_the_file_holds_no_path_of_an_image(labelled):
    Detector.load("d").save("again")
    for name in ("d", "again"):
        with np.load(name) as arrays:
            texts = [str(array) for array in arrays.values() if array.dtype.kind in "US"]
        assert texts
        assert not re.search(r"jane-doe|\.png", "".join(texts))


def test_replaced_images_are_not_shown(labelled, examples, tmp_path):
    assert any("/red/" in path for path in examples())
    shutil.copytree(
        colour_folders(tmp_path / "new", seed=2) / "red", labelled / "red", dirs_exist_ok=True
    )
    assert {path.split("/")[-2] for path in examples()} == {"blue", "green"}


def test_on_another_machine_a_named_folder_is_searched(labelled, examples, tmp_path, monkeypatch):
    wanted = [path.replace(str(labelled), str(tmp_path / "moved")) for path in examples()]
    labelled.rename(tmp_path / "moved")
    (tmp_path / "p.html").unlink()
    monkeypatch.setenv("MISD_CACHE", str(tmp_path / "other cache"))
    assert examples() == []
    assert examples("--labelled", "moved") == wanted
    assert f"--out {tmp_path}/d-reviewed" in (tmp_path / "p.html").read_text("utf-8")
