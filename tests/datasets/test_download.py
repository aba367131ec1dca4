import csv
import gzip
import subprocess

import numpy as np
import pytest

from misd import Embeddings, MisdError
from misd.checksums import blob_id
from misd.data import coop_features, git_source
from misd.data.catalog import catalog, classes_of, manifest_path
from misd.data.download import download
from tests.support.made_up import hub_folder
from tests.support.stand_in_catalog import stand_in_catalog

SIZES = {"train": 8, "test": 4}


@pytest.fixture
def small_dtd(tmp_path):
    entry = {"classes": "dtd", "sizes": SIZES, "hub": {"repo": "owner/dtd"}}
    with stand_in_catalog(tmp_path / "catalog", {"dtd": entry}):
        yield classes_of("dtd").names


def test_classes_are_matched_by_name(small_dtd, tmp_path):
    upper = [name.upper() for name in small_dtd]
    images = download("dtd", path=hub_folder(tmp_path / "copy", SIZES, upper, upper[::-1]))
    assert images.train.labels.tolist() == [0, 1, 2, 3] * 2


@pytest.mark.parametrize(
    ("sizes", "rename", "cause"),
    [
        ({"train": 8, "test": 5}, list, "the test split has 5 images, expected 4"),
        (SIZES, lambda names: names[:3], "3 classes, expected 4"),
        (SIZES, lambda names: ["zebra", *names[1:]], "'zebra' is not one of"),
    ],
)
def test_another_dataset_is_refused(small_dtd, tmp_path, sizes, rename, cause):
    with pytest.raises(MisdError, match=cause):
        download("dtd", path=hub_folder(tmp_path / "copy", sizes, rename(small_dtd)))


def test_a_git_source_is_read_at_its_commit_and_checked(folders, tmp_path, monkeypatch):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=folders, text=True)

    git("init", "-q"), git("add", "."), git("commit", "-qm", "images")
    source = {"repo": "colours", "revision": git("rev-parse", "HEAD").strip()}
    files = [path.read_bytes() for path in sorted(folders.glob("*/*.png"))[:12]]
    monkeypatch.setattr(git_source, "HOST", tmp_path.as_uri())
    entries = {"own": {"classes": "dtd", "sizes": SIZES, "git": source}}

    def list_files():
        manifest_path("own").parent.mkdir(exist_ok=True)
        rows = [("train" if i < 8 else "test", blob_id(f), i % 4) for i, f in enumerate(files)]
        with gzip.open(manifest_path("own"), "wt", newline="") as manifest:
            csv.writer(manifest).writerows([("split", "blob", "label"), *rows])

    with stand_in_catalog(tmp_path / "catalog", entries):
        list_files()
        assert list(download("own").test) == files[8:]
        files[9] += b"altered"
        list_files()
        with pytest.raises(MisdError, match="lacks file"):
            list(download("own").test)


def test_the_manifests_have_the_catalogs_sizes():
    for name, entry in catalog().items():
        if entry.git:
            assert {k: len(v) for k, v in git_source.read_manifest(name).items()} == entry.sizes


def test_mnist_mini_is_balanced_and_keeps_its_test_images_apart():
    images = download("mnist-mini").with_pool(None)
    assert np.bincount(images.train.labels).tolist() == [64] * 10
    assert np.bincount(images.test.labels).tolist() == [30] * 10


def test_other_embeddings_do_not_pass_as_dtd_coop(embeddings_file):
    with pytest.raises(MisdError, match="does not hold the embeddings of dtd-coop"):
        coop_features.download(embeddings_file)


def test_a_copy_of_dtd_coop_is_recognised(real_data):
    copy = real_data / "embeddings" / "clip-b32_dtd.npz"
    found = coop_features.download(copy)
    assert np.array_equal(found.test_features, Embeddings.load(copy).test_features)
