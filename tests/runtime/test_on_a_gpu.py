"""What only a real CUDA GPU can show. The models have their full size, and random weights."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from misd.arrays import unit
from misd.encoders.embedder import Embedder
from misd.encoders.views import PatchEmbedder
from misd.runtime import hardware
from studies.speed.gpu import made_up
from studies.speed.inputs import photographs
from tests.support.project import ROOT

pytestmark = pytest.mark.skipif(
    not torch.cuda.is_available(), reason="needs a CUDA GPU and MISD_TEST_GPU=1"
)

_FIT_AND_ASK = """
import torch
from misd.kit.registry import make_method
from tests.support.made_up import made_up_embeddings, task_of

data = made_up_embeddings()
for name in ("vilu", "vilu-augmented", "lmn", "lmn-as-described"):
    brief = {"steps": 2} if name.startswith("vilu") else {"epochs": 2}
    make_method(name, brief).fit(task_of(data)).score(data.test)
print(torch.cuda.is_initialized())
"""


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("gpu")


@pytest.fixture(scope="module")
def files(scratch):
    """There are more than in two batches, so that workers decode them."""
    return [path.read_bytes() for path in photographs(scratch, 600)]


def test_the_gpu_is_chosen_only_if_the_build_has_kernels_for_it(monkeypatch):
    assert hardware.best_device() == "cuda"
    major, _ = torch.cuda.get_device_capability()
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: [f"sm_{major - 1}0"])
    assert hardware.best_device() == "cpu"


def test_training_on_the_cpu_does_not_start_cuda():
    assert subprocess.check_output([sys.executable, "-c", _FIT_AND_ASK], cwd=ROOT) == b"False\n"


@pytest.mark.parametrize("name", made_up.ARCHITECTURES)
def test_the_gpu_gives_the_vectors_of_the_cpu(name, scratch, files, monkeypatch):
    folder, rows = made_up.embedder(name, scratch).backbone, [0, 255, 256, 599]
    on_gpu = Embedder(folder, cache=False, inner=True).images(files, len(files), "photographs")
    monkeypatch.setattr(hardware, "best_device", lambda: "cpu")
    few = [files[row] for row in rows]
    on_cpu = Embedder(folder, cache=False, inner=True).images(few, len(few), "photographs")
    cosines = unit(on_gpu[rows]) @ unit(on_cpu).T
    assert cosines.diagonal().min() > 0.9999
    assert cosines.argmax(1).tolist() == [0, 1, 2, 3]


def test_a_full_batch_of_patches_fits_flash_attention(scratch, files):
    """With ViT-L/14, 256 images are 65,792 rows of attention."""
    patches = PatchEmbedder(made_up.embedder("clip-l14", scratch))
    batch = patches.encode(dict(enumerate(files[:256])))
    [alone] = patches.encode({0: files[255]}).values()
    assert patches.batch_size == 256
    np.testing.assert_allclose(batch[255], alone, atol=0.02 * np.abs(alone).max())
