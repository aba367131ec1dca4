"""Batches on several threads: the same results, and nothing of the caller's left changed."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image

from misd import MisdError
from misd.backbones import embedder as embedder_module
from misd.backbones.batches import encode_pictures, usable_cores
from misd.backbones.embedder import Embedder
from tests.support.made_up import noise_images


class Recorder:
    """An encoder whose vector is the image's first pixel, and which notes who ran each batch."""

    def __init__(self, device="cpu", together=1):
        self.device, self.batches, self.all_here = device, [], threading.Barrier(together)

    def preprocess(self, image):
        return torch.tensor(image.getpixel((0, 0)), dtype=torch.float32)

    def encode_images(self, pixels):
        self.all_here.wait(30)
        self.batches.append((len(pixels), threading.get_ident(), torch.get_num_threads()))
        return pixels


def numbered(count):
    return [Image.new("RGB", (1, 1), (row, 0, 0)) for row in range(count)]


@pytest.mark.parametrize(("batches", "workers", "threads"), [(8, 4, 1), (2, 2, 2), (1, 1, 4)])
def test_four_cores_are_all_used_at_once_and_none_twice(batches, workers, threads):
    encoder = Recorder(together=workers)
    encode_pictures(encoder, numbered(3 * batches), 3, cores=4)
    assert len({worker for _, worker, _ in encoder.batches}) == workers
    assert {count for _, _, count in encoder.batches} == {threads}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_results_keep_their_order_around_unreadable_pictures(device):
    pictures = numbered(20)
    pictures[3:7] = [b"", b"no image", MisdError("unreadable"), b""]
    results = encode_pictures(Recorder(device), pictures, 2, cores=3)
    found = [None if isinstance(result, MisdError) else result[0] for result in results]
    assert found == [0, 1, 2, None, None, None, None, *range(7, 20)]


def test_a_gpu_gets_one_batch_at_a_time_while_later_ones_are_decoded():
    encoder, last_decoded = Recorder("cuda"), threading.Event()
    preprocess, encode = encoder.preprocess, encoder.encode_images

    def note_the_last(image):
        if image.getpixel((0, 0))[0] == 11:
            last_decoded.set()
        return preprocess(image)

    def wait_for_the_last(pixels):
        assert last_decoded.wait(30)
        return encode(pixels)

    encoder.preprocess, encoder.encode_images = note_the_last, wait_for_the_last
    encode_pictures(encoder, numbered(12), 4, cores=2)
    assert [batch[:2] for batch in encoder.batches] == [(4, threading.get_ident())] * 3


def test_the_vectors_do_not_depend_on_the_number_of_cores(tiny_siglip):
    embedder, files = Embedder(str(tiny_siglip)), noise_images(70)
    one, three = (embedder.encode(dict(zip(files, files, strict=True)), n) for n in (1, 3))
    assert np.array_equal(list(one.values()), list(three.values()))


def test_the_callers_threads_and_warning_filters_are_as_before():
    threads, filters = torch.get_num_threads(), list(warnings.filters)
    encode_pictures(Recorder(), noise_images(200), 2, cores=4)
    encode_pictures(Recorder(), numbered(1), 2, cores=threads + 1)
    with ThreadPoolExecutor(1) as later:
        assert later.submit(torch.get_num_threads).result() == threads
    assert (torch.get_num_threads(), warnings.filters) == (threads, filters)


@pytest.mark.parametrize(("jobs", "threads", "cores"), [("2", 8, 2), ("8", 3, 3)])
def test_the_lower_of_the_two_limits_holds(jobs, threads, cores, monkeypatch):
    monkeypatch.setenv("MISD_JOBS", jobs)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    assert usable_cores() == cores


@pytest.mark.parametrize(("limit", "read"), [(1 << 30, 128), (1, 32)])
def test_a_stream_reads_ahead_by_cores_and_within_memory(tiny_siglip, monkeypatch, limit, read):
    monkeypatch.setenv("MISD_JOBS", "4")
    monkeypatch.setattr("misd.backbones.hardware.best_device", lambda: "cpu")
    monkeypatch.setattr(embedder_module, "_CHUNK_BYTES", limit)
    files = iter(noise_images(200))
    next(Embedder(str(tiny_siglip)).stream(files))
    assert 200 - len(list(files)) == read
