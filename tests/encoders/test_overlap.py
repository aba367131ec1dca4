"""A GPU's way from files to vectors, with the CPU standing in for the GPU."""

import io
import os
import signal
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from PIL import Image, ImageCms
from sklearn.datasets import load_sample_images

from misd import MisdError, MisdWarning
from misd.data.images import decode
from misd.encoders import decoders, decoding, gpu_jpeg, overlap
from misd.encoders.decoder_processes import DecoderProcesses
from misd.encoders.embedder import Embedder
from misd.encoders.resizing import Resizing
from misd.runtime import hardware
from tests.support import models

PHOTO = Image.fromarray(load_sample_images().images[0])
CLIP = Resizing(224, 224, 224, "bicubic", "open_clip")


def file(image, kind="JPEG", **options):
    image.save(out := io.BytesIO(), kind, **options)
    return out.getvalue()


def plain_files(count):
    return [file(PHOTO.crop((i, 100, i + 40 + i % 7, 150 - i % 5))) for i in range(count)]


def odd_files():
    small, turned = PHOTO.resize((50, 40)), Image.Exif()
    turned[274] = 6
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return [
        file(small, "PNG"),
        file(small.convert("CMYK")),
        file(small, exif=turned),
        file(small, icc_profile=profile),
        file(small)[:-300],
        b"",
    ]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    kinds = ("siglip", "open_clip", "clip", "dinov2")
    return {kind: getattr(models, f"tiny_{kind}")(tmp_path_factory.mktemp(kind)) for kind in kinds}


@pytest.fixture
def make(folders, tmp_path, monkeypatch):
    monkeypatch.setenv("MISD_CACHE", str(tmp_path))
    monkeypatch.setenv("MISD_JOBS", "2")
    monkeypatch.setattr(overlap, "_CHUNK", 32)

    def embedder(kind="siglip", way="ahead", cache=True):
        monkeypatch.setattr(hardware, "best_decoding", lambda _: way)
        return Embedder(str(folders[kind]), precision="fp32", cache=cache)

    return embedder


@pytest.fixture
def nvjpeg(monkeypatch):
    """Gives the files that reached it."""
    given = []

    def decode_all(files, _device):
        given.extend(files)
        return [torch.tensor(np.array(decode(each))).permute(2, 0, 1) for each in files]

    monkeypatch.setattr(gpu_jpeg, "_nvjpeg", decode_all)
    return given


def assert_alike(found, expected, tolerance):
    for ours, usual in zip(found, expected, strict=True):
        if isinstance(usual, MisdError):
            assert isinstance(ours, MisdError)
            assert str(ours) == str(usual)
        else:
            assert np.linalg.norm(ours - usual) <= tolerance * np.linalg.norm(usual)


@pytest.mark.parametrize("way", ["ahead", "on the GPU"])
@pytest.mark.parametrize("kind", ["siglip", "open_clip", "clip", "dinov2"])
def test_rows_keep_their_order_and_odd_files_take_the_usual_path(make, nvjpeg, kind, way):
    plain, odd = plain_files(70), [*odd_files(), PHOTO.resize((30, 20)), MisdError("gone")]
    pictures = [*plain[:30], *odd, *plain[30:], plain[0]]
    usual = list(make(kind, "beside the model", cache=False).stream(pictures))
    embedder = make(kind, way)
    found = list(embedder.stream(pictures))
    assert embedder.recipe() is not None
    assert_alike(found, usual, 0.02)
    assert_alike(found[30:38], usual[30:38], 1e-5)
    assert set(nvjpeg) == (set(plain) if way == "on the GPU" else set())
    again = make(kind, way)
    assert_alike(again.stream(plain), [*found[:30], *found[38:-1]], 1e-5)
    assert "encoder" not in vars(again)


def test_the_resizings_are_within_a_level_of_pillows():
    exact = CLIP.exactly(PHOTO).astype(int)
    on_device = CLIP.on_device(torch.tensor(np.array(PHOTO)).permute(2, 0, 1)).numpy()
    for other in (CLIP.quickly(PHOTO), on_device):
        assert np.abs(other - exact).max() <= 2
        assert (other != exact).mean() < 0.01
    enlarged = PHOTO.resize((64, 64))
    assert np.array_equal(CLIP.quickly(enlarged), CLIP.exactly(enlarged))


def test_a_model_with_other_preprocessing_keeps_its_own(make):
    embedder, usual = make(), make(way="beside the model", cache=False)
    for each in (embedder, usual):
        each.encoder.preprocess = lambda image, real=each.encoder.preprocess: real(image).flip(2)
    assert embedder.recipe() is None
    assert_alike(embedder.stream(plain_files(40)), usual.stream(plain_files(40)), 1e-5)


def test_files_that_the_gpu_cannot_decode_go_to_the_cores(make, monkeypatch):
    def fail(*_):
        raise RuntimeError("nvjpeg failed")

    monkeypatch.setattr(gpu_jpeg, "_nvjpeg", fail)
    with pytest.warns(MisdWarning, match="nvjpeg failed"):
        found = list(make(way="on the GPU").stream(plain_files(5)))
    assert_alike(found, make().stream(plain_files(5)), 1e-5)


def test_the_gpus_decoder_is_opt_in_and_has_a_cache_of_its_own(make, monkeypatch):
    real = hardware.best_decoding
    assert (real("cpu"), real("cuda")) == ("beside the model", "ahead")
    monkeypatch.setenv("MISD_GPU_DECODING", "1")
    assert [*map(real, ("cpu", "mps", "cuda"))] == ["beside the model", "ahead", "on the GPU"]
    assert make(way="on the GPU").cache.path != make().cache.path


def test_a_cpu_never_gets_the_vectors_of_the_faster_resizing(make):
    files = plain_files(5)
    list(make("open_clip").stream(files))
    usual = make("open_clip", "beside the model")
    list(usual.stream(files))
    assert usual.images_encoded == 5


def test_short_of_memory_the_batch_halves(make):
    embedder, sizes = make(), []
    real = embedder.encoder.encode_images

    def encode(pixels):
        sizes.append(len(pixels))
        if len(pixels) > 2:
            raise torch.OutOfMemoryError
        return real(pixels)

    embedder.encoder.encode_images = encode
    assert_alike(embedder.stream(plain_files(8)), make(cache=False).stream(plain_files(8)), 1e-5)
    assert sizes == [8, 4, 2, 2, 2, 2]


def test_a_stream_reads_few_chunks_ahead_and_caches_what_it_has_given(make):
    files = iter(everything := plain_files(400))
    stream = make().stream(files)
    next(stream)
    stream.close()
    assert 400 - len(list(files)) == 5 * 32
    resumed = make()
    list(resumed.stream(everything[:64]))
    assert resumed.images_encoded == 32


def test_only_a_long_job_starts_processes(make, monkeypatch):
    started = []
    monkeypatch.setattr(DecoderProcesses, "_start", lambda _, count: started.append(count))
    monkeypatch.setattr(decoders, "_WORTH_PROCESSES", 64)
    list(make(cache=False).stream(plain_files(64)))
    assert not started
    assert len(list(make(cache=False).stream(plain_files(100)))) == 100
    assert started == [2]


def test_processes_give_the_threads_bytes_and_may_die():
    files = [*plain_files(3), *odd_files()]
    theirs, ours = ({CLIP: np.zeros((len(files), 224, 224, 3), np.uint8)} for _ in range(2))
    failed = [row for row, each in enumerate(files) if decoding.decode_row(ours, row, each)]
    processes = DecoderProcesses(1)
    assert len(processes.decode(theirs, files)) == len(files)  # nothing waits for them
    while processes._starting:
        time.sleep(0.05)
        processes.enlist()
    assert processes.decode(theirs, files) == failed == [7, 8]
    assert np.array_equal(theirs[CLIP][:7], ours[CLIP][:7])
    first = psutil.Process(processes._first.pid)
    os.kill(first.children()[0].pid, signal.SIGKILL)
    assert len(processes.decode(theirs, files)) == len(files)
    processes.close()
    assert not first.is_running()


def test_an_unwritable_cache_is_named_and_work_goes_on(make, tmp_path):
    embedder = make()
    (blocked := Path(tmp_path, "file")).touch()
    embedder.cache.path = blocked / "cache.sqlite"
    with pytest.warns(MisdWarning, match="MISD_CACHE"):
        assert len(embedder.images(plain_files(3), 3, "set")) == 3
