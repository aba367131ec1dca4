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
from misd.encoders import embedder as embedder_module
from misd.encoders.embedder import Embedder
from misd.encoders.preprocessing import Resizing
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
    monkeypatch.setattr(embedder_module, "_CHUNK_AHEAD", 32)

    def embedder(kind="siglip", ahead=True, cache=True):
        monkeypatch.setattr(hardware, "decodes_ahead", lambda _: ahead)
        return Embedder(str(folders[kind]), precision="fp32", cache=cache)

    return embedder


def assert_alike(found, expected, tolerance):
    for ours, usual in zip(found, expected, strict=True):
        if isinstance(usual, MisdError):
            assert isinstance(ours, MisdError)
            assert str(ours) == str(usual)
        else:
            assert np.linalg.norm(ours - usual) <= tolerance * np.linalg.norm(usual)


@pytest.mark.parametrize("kind", ["siglip", "open_clip", "clip", "dinov2"])
def test_rows_keep_their_order_and_odd_files_take_the_usual_path(make, kind):
    plain, odd = plain_files(70), [*odd_files(), PHOTO.resize((30, 20)), MisdError("gone")]
    pictures = [*plain[:30], *odd, *plain[30:], plain[0]]
    usual = list(make(kind, ahead=False, cache=False).stream(pictures))
    embedder = make(kind)
    found = list(embedder.stream(pictures))
    assert embedder.encoder.preprocessing is not None
    assert_alike(found, usual, 0.02)
    assert_alike(found[30:38], usual[30:38], 1e-5)
    again = make(kind)
    assert_alike(again.stream(plain), [*found[:30], *found[38:-1]], 1e-5)
    assert "encoder" not in vars(again)


def test_the_resizings_are_within_a_level_of_pillows():
    exact = CLIP.exactly(PHOTO).astype(int)
    assert np.abs(CLIP.quickly(PHOTO) - exact).max() <= 2
    assert (CLIP.quickly(PHOTO) != exact).mean() < 0.01
    enlarged = PHOTO.resize((64, 64))
    assert np.array_equal(CLIP.quickly(enlarged), CLIP.exactly(enlarged))


def test_a_model_with_other_preprocessing_keeps_its_own(make):
    embedder, usual = make(), make(ahead=False, cache=False)
    for each in (embedder, usual):
        each.encoder.preprocess = lambda image, real=each.encoder.preprocess: real(image).flip(2)
    assert embedder.encoder.preprocessing is None
    assert_alike(embedder.stream(plain_files(40)), usual.stream(plain_files(40)), 1e-5)


def test_a_cpu_never_gets_the_vectors_of_the_faster_resizing(make):
    files = plain_files(5)
    list(make("open_clip").stream(files))
    usual = make("open_clip", ahead=False)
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
    files = iter(everything := plain_files(500) * 2)
    stream = make().stream(files)
    next(stream)
    stream.close()
    assert 1000 - len(list(files)) < 700
    resumed = make()
    list(resumed.stream(everything[:64]))
    assert resumed.images_encoded == 32


def workers():
    return [
        child
        for child in psutil.Process().children()
        if child.cmdline() == psutil.Process().cmdline()
    ]


@pytest.mark.parametrize(("count", "started"), [(31, 0), (700, 2)])
def test_only_a_long_job_has_workers_and_they_end_with_it(make, count, started):
    before = torch.get_rng_state()
    stream = make(cache=False).stream(plain_files(7) * 100 if started else plain_files(count))
    next(stream)
    assert len(workers()) == started
    assert len(list(stream)) == count - 1
    assert not workers()
    assert torch.equal(torch.get_rng_state(), before)


def test_a_worker_that_is_killed_ends_in_one_line(make):
    def files():
        yield from plain_files(7) * 100
        os.kill(workers()[0].pid, signal.SIGKILL)
        yield from plain_files(7) * 200

    with pytest.raises(MisdError, match="decoding stopped"):
        list(make(cache=False).stream(files()))


def test_a_worker_that_dies_while_the_caller_is_busy_ends_in_the_same_line(make):
    stream = make(cache=False).stream(plain_files(7) * 300)
    next(stream)
    with pytest.raises(MisdError, match="decoding stopped"):
        os.kill(workers()[0].pid, signal.SIGKILL)
        time.sleep(60)  # The signal ends this at once.
    stream.close()


def test_an_unwritable_cache_is_named_and_work_goes_on(make, tmp_path):
    embedder = make()
    (blocked := Path(tmp_path, "file")).touch()
    embedder.cache.path = blocked / "cache.sqlite"
    with pytest.warns(MisdWarning, match="MISD_CACHE"):
        assert len(embedder.images(plain_files(3), 3, "set")) == 3
